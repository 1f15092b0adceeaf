//! As much of HTTP as the viewer needs: one request for each connection.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

const MAX_REQUEST_SIZE: u64 = 64 << 10;
const MAX_HEADERS: usize = 64;
const MAX_CONNECTIONS: usize = 128;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Request {
    pub method: String,
    pub path: String,
    pub body: Vec<u8>,
}

pub(super) struct Response {
    status: &'static str,
    headers: Vec<(&'static str, String)>,
    body: Arc<[u8]>,
}

impl Response {
    pub fn empty(status: &'static str) -> Self {
        Self { status, headers: Vec::new(), body: Arc::default() }
    }

    pub fn json(body: Arc<[u8]>) -> Self {
        Self { body, ..Self::empty("200 OK") }.with("Content-Type", "application/json; charset=utf-8")
    }

    pub fn with(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    fn head(&self) -> String {
        let headers: String =
            self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let fixed = "Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\nConnection: close\r\n";
        format!("HTTP/1.1 {}\r\n{headers}{fixed}Content-Length: {}\r\n\r\n", self.status, self.body.len())
    }
}

/// Never returns. Each connection gets a thread, since browsers open spare ones and leave them idle.
pub(super) fn serve(listener: &TcpListener, answer: impl Fn(&Request) -> Response + Sync) {
    let open = AtomicUsize::new(0);
    thread::scope(|scope| {
        loop {
            let has_room = open.load(Ordering::Relaxed) < MAX_CONNECTIONS;
            let Some((stream, _)) = has_room.then(|| listener.accept().ok()).flatten() else {
                thread::sleep(Duration::from_millis(50));
                continue;
            };
            open.fetch_add(1, Ordering::Relaxed);
            let handle = || {
                // A client that went away needs no answer.
                let _ = converse(stream, &answer);
                open.fetch_sub(1, Ordering::Relaxed);
            };
            if thread::Builder::new().spawn_scoped(scope, handle).is_err() {
                open.fetch_sub(1, Ordering::Relaxed);
            }
        }
    });
}

fn converse(mut stream: TcpStream, answer: impl Fn(&Request) -> Response) -> io::Result<()> {
    stream.set_read_timeout(Some(IDLE_TIMEOUT))?;
    stream.set_write_timeout(Some(IDLE_TIMEOUT))?;
    let request = read_request(&stream)?;
    let response = request.as_ref().map_or_else(|| Response::empty("400 Bad Request"), answer);
    stream.write_all(response.head().as_bytes())?;
    if request.is_some_and(|request| request.method != "HEAD") {
        stream.write_all(&response.body)?;
    }
    Ok(())
}

/// `None` if it is malformed, cut or too large.
fn read_request(stream: impl Read) -> io::Result<Option<Request>> {
    let mut stream = stream.take(MAX_REQUEST_SIZE);
    let mut received = Vec::new();
    loop {
        let mut chunk = [0; 4096];
        let length = stream.read(&mut chunk)?;
        received.extend_from_slice(&chunk[..length]);
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let head_size = match head.parse(&received) {
            Ok(httparse::Status::Complete(size)) => size,
            Ok(httparse::Status::Partial) if length > 0 => continue,
            _ => return Ok(None),
        };
        let (Some(method), Some(path), Some(body_size)) = (head.method, head.path, body_size(head.headers))
        else {
            return Ok(None);
        };
        let mut body = Vec::new();
        received[head_size..].chain(stream).take(body_size).read_to_end(&mut body)?;
        let is_whole = body.len() as u64 == body_size;
        return Ok(is_whole.then(|| Request { method: method.into(), path: path.into(), body }));
    }
}

fn body_size(headers: &[httparse::Header<'_>]) -> Option<u64> {
    let Some(header) = headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"))
    else {
        return Some(0);
    };
    str::from_utf8(header.value).ok()?.parse().ok().filter(|&size| size <= MAX_REQUEST_SIZE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_may_arrive_in_pieces() {
        let whole = b"POST /path HTTP/1.1\r\ncontent-LENGTH: 4\r\n\r\nbody";
        for split in 0..whole.len() {
            let request = read_request(whole[..split].chain(&whole[split..])).unwrap().unwrap();
            assert_eq!((&*request.method, &*request.path, &*request.body), ("POST", "/path", &b"body"[..]));
            assert!(read_request(&whole[..split]).unwrap().is_none(), "cut at {split}");
        }
    }

    #[test]
    fn an_endless_request_is_refused() {
        for start in ["GET /", "POST / HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n"] {
            assert!(read_request(start.as_bytes().chain(io::repeat(b'a'))).unwrap().is_none());
        }
    }
}

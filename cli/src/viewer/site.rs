//! What the server answers: the profile, and the source files that it names.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use forkprof_profile::firefox;
use nix::fcntl::OFlag;
use serde_json::{Value, json};

use super::VIEWER;
use super::http::{Request, Response};
use crate::failure::Failure;

const MAX_SOURCE_SIZE: u64 = 32 << 20;

pub(super) struct Site {
    /// Every path starts with this, so that other users and web pages cannot reach the site.
    prefix: String,
    /// The file's bytes, which stay the same if another recording replaces it.
    profile: Arc<[u8]>,
    sources: HashSet<Arc<str>>,
}

impl Site {
    pub fn new(path: &Path) -> Result<Self, Failure> {
        let cannot_read = || format!("cannot read {}", path.display());
        let mut file = open_regular(path).with_context(cannot_read).map_err(Failure::bad_input)?;
        let functions = firefox::read(path).map_err(Failure::bad_input)?.functions;
        let mut profile = Vec::new();
        file.read_to_end(&mut profile).with_context(cannot_read).map_err(Failure::bad_input)?;
        Ok(Self {
            prefix: secret_prefix().context("cannot read /dev/urandom").map_err(Failure::own)?,
            profile: profile.into(),
            sources: functions.into_iter().filter_map(|function| function.file).collect(),
        })
    }

    /// The viewer asks its "symbol server" for source files too.
    pub fn link(&self, address: SocketAddr) -> String {
        let base = format!("http://{address}{}", self.prefix).replace(':', "%3A").replace('/', "%2F");
        format!("{VIEWER}/from-url/{base}%2Fprofile.json/?symbolServer={base}")
    }

    pub fn answer(&self, request: &Request) -> Response {
        let Some(path) = self.without_prefix(&request.path) else { return Response::empty("404 Not Found") };
        let response = match (&*request.method, path) {
            ("OPTIONS", _) => Response::empty("204 No Content")
                .with("Access-Control-Allow-Methods", "GET, POST")
                .with("Access-Control-Allow-Headers", "*")
                .with("Access-Control-Allow-Private-Network", "true"),
            ("GET" | "HEAD", "/profile.json") if self.profile.starts_with(b"\x1f\x8b") => {
                Response::json(self.profile.clone()).with("Content-Encoding", "gzip")
            }
            ("GET" | "HEAD", "/profile.json") => Response::json(self.profile.clone()),
            ("POST", "/source/v1") => reply(self.source(&request.body)),
            ("POST", "/asm/v1") => reply(Err(anyhow::anyhow!("forkprof does not serve machine code"))),
            _ => Response::empty("404 Not Found"),
        };
        response.with("Access-Control-Allow-Origin", VIEWER)
    }

    fn without_prefix<'a>(&self, path: &'a str) -> Option<&'a str> {
        let (prefix, rest) = path.split_at_checked(self.prefix.len())?;
        // It takes as long however much of a guess is right.
        let difference = prefix.bytes().zip(self.prefix.bytes()).fold(0, |sum, (a, b)| sum | (a ^ b));
        rest.split('?').next().filter(|_| difference == 0)
    }

    fn source(&self, request: &[u8]) -> anyhow::Result<Value> {
        let request: Value = serde_json::from_slice(request).context("the request is not JSON")?;
        let path = request["file"].as_str().context("the request names no file")?;
        ensure!(self.sources.contains(path), "the profile does not name {path}");
        ensure!(path.starts_with('/'), "the debug information does not say which folder {path} is in");
        let cannot_read = || format!("cannot read {path}");
        let file = open_regular(path.as_ref()).with_context(cannot_read)?;
        let size = file.metadata().with_context(cannot_read)?.len();
        ensure!(size <= MAX_SOURCE_SIZE, "{path} is larger than {} MiB", MAX_SOURCE_SIZE >> 20);
        // Files in /proc state a size of 0, and so give nothing.
        let mut source = Vec::new();
        file.take(size).read_to_end(&mut source).with_context(cannot_read)?;
        Ok(json!({ "file": path, "source": String::from_utf8_lossy(&source) }))
    }
}

/// The viewer shows an error only if it comes with status 200.
fn reply(answer: anyhow::Result<Value>) -> Response {
    let body = answer.unwrap_or_else(|error| json!({ "error": format!("{error:#}") }));
    Response::json(body.to_string().into_bytes().into())
}

/// Opening a device can have effects, and opening a FIFO can block.
fn open_regular(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::options().read(true).custom_flags((OFlag::O_NONBLOCK | OFlag::O_NOCTTY).bits()).open(path)
}

fn secret_prefix() -> io::Result<String> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(format!("/{:032x}", u128::from_ne_bytes(bytes)))
}

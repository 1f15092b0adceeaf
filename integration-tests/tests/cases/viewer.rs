//! `forkprof load` serves the profile and its code, only to the viewer and only behind its token.

use std::io::{Read, Write};
use std::net::TcpStream;

use forkprof_integration_tests::{Lab, Running, has, wait_until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

const ALLOWS_VIEWER: &str = "Access-Control-Allow-Origin: https://profiler.firefox.com\r\n";

struct Server {
    process: Running,
    address: String,
    token: String,
}

impl Server {
    fn start(lab: &Lab) -> Self {
        Self::start_with(lab, "unset SSH_CONNECTION; exec forkprof load --no-open profile.json.gz")
    }

    fn start_with(lab: &Lab, line: &str) -> Self {
        let process = lab.start(line);
        wait_until("the link is printed", || {
            process.stderr().contains("symbolServer=") && process.stderr().ends_with('\n')
        });
        let link = process.stderr().replace("%3A", ":").replace("%2F", "/");
        let (address, token) =
            link.lines().nth(1).unwrap().rsplit_once("http://").unwrap().1.split_once('/').unwrap();
        assert!(address.starts_with("127.0.0.1:"), "{link}");
        Self { process, address: address.into(), token: token.into() }
    }

    /// Gives the response's head and body.
    fn ask(&self, method: &str, path: &str, body: &str) -> (String, Vec<u8>) {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let headers =
            format!("Host: {}\r\nConnection: close\r\nContent-Length: {}", self.address, body.len());
        stream.write_all(format!("{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n{body}").as_bytes()).unwrap();
        let mut head = Vec::new();
        stream.read_to_end(&mut head).unwrap();
        let body = head.split_off(head.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
        (String::from_utf8(head).unwrap(), body)
    }

    fn source(&self, file: &str) -> Value {
        let request = json!({ "file": file }).to_string();
        serde_json::from_slice(&self.ask("POST", &format!("/{}/source/v1", self.token), &request).1).unwrap()
    }
}

fn recorded() -> Lab {
    let lab = Lab::new();
    lab.ok("cp $FIXTURES/{spend.c,spend.h,calls.c} . && gcc -O2 -g -o spend spend.c");
    lab.record("-- ./spend 50");
    lab
}

#[test]
fn the_profile_is_served_only_behind_a_fresh_token() {
    let lab = recorded();
    let (mut server, other) = (Server::start(&lab), Server::start(&lab));
    let path = format!("/{}/profile.json", server.token);
    let (head, body) = server.ask("GET", &path, "");
    assert!(
        head.starts_with("HTTP/1.1 200") && head.contains(ALLOWS_VIEWER) && head.contains("gzip"),
        "{head}"
    );
    assert_eq!(body, std::fs::read(lab.path("profile.json.gz")).unwrap());
    let (preflight, _) = server.ask("OPTIONS", &path, "");
    assert!(preflight.starts_with("HTTP/1.1 204") && preflight.contains(ALLOWS_VIEWER), "{preflight}");
    for path in ["/profile.json".to_owned(), format!("/{}/profile.json", other.token)] {
        let (head, body) = server.ask("GET", &path, "");
        assert!(
            head.starts_with("HTTP/1.1 404") && !head.contains("Access-Control") && body.is_empty(),
            "{head}"
        );
    }
    server.process.signal(Signal::SIGINT);
    assert_eq!(server.process.finish().status, 0);
}

#[test]
fn only_the_sources_that_the_profile_names_are_served() {
    let lab = recorded();
    let server = Server::start(&lab);
    let named = lab.profile().frames_of("main").remove(0).file;
    assert_eq!(server.source(&named)["source"], lab.read("spend.c"));
    for file in [named.replace("spend.c", "calls.c"), format!("{named}/../calls.c"), "spend.c".into()] {
        let answer = server.source(&file);
        assert!(answer["source"].is_null() && answer["error"].as_str().unwrap().contains("does not name"));
    }
    lab.ok("rm spend.c; mkfifo spend.c");
    assert!(server.source(&named)["error"].as_str().unwrap().contains("not a regular file"));
}

#[test]
fn over_ssh_it_tells_the_tunnel_and_another_viewer_may_be_named() {
    let lab = recorded();
    let session = "USER=user SSH_CONNECTION='192.0.2.1 50000 192.0.2.2 2222'";
    let server = Server::start_with(
        &lab,
        &format!("{session} exec forkprof load -n --viewer http://Viewer.test:80/tools/"),
    );
    let (said, port) = (server.process.stderr(), server.address.split_once(':').unwrap().1);
    assert!(
        said.contains(&format!("\nssh -N -L {port}:127.0.0.1:{port} -p 2222 user@192.0.2.2\n")),
        "{said}"
    );
    assert!(
        said.contains("\nhttp://viewer.test/tools/from-url/") && said.contains("drop the file"),
        "{said}"
    );
    let (head, _) = server.ask("GET", &format!("/{}/profile.json", server.token), "");
    assert!(head.contains("Access-Control-Allow-Origin: http://viewer.test\r\n"), "{head}");
    lab.fails("forkprof load --viewer viewer.test", 2, "https://");
}

#[test]
fn the_viewer_shows_instructions_until_the_binary_changes() {
    if !has(&["profiler-cli"]) {
        return;
    }
    let lab = recorded();
    let server = Server::start(&lab);
    let viewer = || {
        let script = format!(
            "export PROFILER_CLI_SESSION_DIR=$PWD/.bin/viewer; trap 'profiler-cli stop --all >&2' EXIT
             for attempt in 1 2 3 4 5; do profiler-cli load profile.json.gz --symbol-server http://{}/{} >&2 && break; sleep 2; done
             work=$(profiler-cli thread functions --json --limit 1 | grep -oP -m1 '\"f-\\d+' | tr -d '\"')
             profiler-cli function annotate $work --mode asm --symbol-server http://{0}/{1}",
            server.address, server.token
        );
        lab.ok(&script).stdout
    };
    let shown = viewer();
    let code = lab.json("annotate --json --asm work");
    let rows = code["parts"][0]["rows"].as_array().unwrap();
    assert!(rows.iter().all(|row| shown.contains(row["text"].as_str().unwrap())), "{shown}");
    assert!(shown.lines().any(|line| line.contains("ms  ") && line.contains("0x")), "{shown}");
    lab.ok("gcc -O0 -g -o spend spend.c");
    assert!(viewer().contains("has changed"));
}

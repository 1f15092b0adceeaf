//! Separate debug files, local and from a server.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::time::Duration;

use super::lab::{INLINED, Lab, assert_finds};
use crate::debug_files::debuginfod::{Debuginfod, agent};
use crate::debug_files::is_same_build;
use crate::image::Image;
use crate::symbols::{NameSource, SymbolOptions, Symbolizer};

const BUILD_ID: &str = "-Wl,--build-id=0xabcdef0123456789";
const NO_BUILD_ID: &str = "-Wl,--build-id=none";

/// Builds `full`, and from it the stripped `app` and the debug file `debug`.
fn build(lab: &Lab, flags: &str) {
    lab.run(&format!(
        "rm -rf symbols .debug linked; gcc -g -O1 {flags} main.c -o full
        objcopy --only-keep-debug full debug; strip full -o app; mkdir symbols"
    ));
}

fn with_symbol_dir(lab: &Lab) -> Symbolizer {
    let options = SymbolOptions { symbol_dirs: vec![lab.path("symbols")], ..SymbolOptions::default() };
    Symbolizer::new(lab.image("app"), &options)
}

#[test]
fn a_debug_file_is_found_in_each_place() {
    let Some(lab) = Lab::with(&["objcopy", "strip"]) else { return };
    let link = "cp debug linked; objcopy --add-gnu-debuglink=linked app";
    for (flags, placing) in [
        (BUILD_ID, link.to_owned()),
        (NO_BUILD_ID, link.to_owned()),
        (NO_BUILD_ID, format!("{link}; mkdir .debug; mv linked .debug")),
        (NO_BUILD_ID, format!("{link}; mv linked symbols")),
        (NO_BUILD_ID, "cp full symbols/app".into()),
        (BUILD_ID, "cp debug symbols/app.debug".into()),
        (BUILD_ID, "install -D debug symbols/.build-id/ab/cdef0123456789.debug".into()),
        (BUILD_ID, "install -D debug symbols/abcdef0123456789/debuginfo".into()),
    ] {
        build(&lab, flags);
        lab.run(&placing);
        assert_finds(with_symbol_dir(&lab), lab.symbol("full", "host"), INLINED, &placing);
    }
}

#[test]
fn the_debug_file_of_another_build_is_never_used() {
    let Some(lab) = Lab::with(&["objcopy", "strip"]) else { return };
    for (ours, theirs) in [(BUILD_ID, "-O1 -Wl,--build-id=sha1"), (NO_BUILD_ID, "-O0"), (BUILD_ID, "-O0")] {
        build(&lab, ours);
        lab.run(&format!(
            "cp debug linked; objcopy --add-gnu-debuglink=linked app
            gcc -g {ours} {theirs} main.c -o linked; cp linked symbols/app"
        ));
        assert_finds(with_symbol_dir(&lab), lab.symbol("full", "host"), "", theirs);
        assert!(matches!(with_symbol_dir(&lab).source(), NameSource::WrongDebugFile(_)), "{theirs}");
    }
}

#[test]
fn mini_debug_info_adds_to_the_dynamic_symbols() {
    let Some(lab) = Lab::with(&["objcopy", "strip", "xz"]) else { return };
    build(&lab, "-rdynamic");
    lab.run(
        "objcopy -S --keep-symbol=host debug mini; xz mini; objcopy --add-section .gnu_debugdata=mini.xz app",
    );
    for name in ["host", "main"] {
        assert_finds(lab.symbolizer("app"), lab.symbol("full", name), name, "");
    }
}

/// Gives each request the next reply, and reports its first line. It leaves `None` unanswered.
fn server(replies: Vec<Option<Vec<u8>>>) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for reply in replies {
            let (stream, _) = listener.accept().unwrap();
            let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let _ = sender.send(lines.next().unwrap());
            lines.find(|line| line.is_empty() && reply.is_some());
            let _ = (&stream).write_all(&reply.unwrap_or_default());
        }
    });
    (url, requests)
}

fn reply(status: &str, body: &[u8]) -> Option<Vec<u8>> {
    let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    Some([head.as_bytes(), body].concat())
}

fn fetch(lab: &Lab, urls: &[String], timeout: Duration) -> (Option<Image>, Vec<String>) {
    let image = lab.image("app");
    let elf = image.elf().unwrap();
    let is_ours = |file: &Image| file.elf().is_some_and(|theirs| is_same_build(elf, theirs));
    let mut warnings = Vec::new();
    let mut servers = Debuginfod::new(urls, &mut warnings);
    (servers.fetch_into(&lab.path("symbols"), &agent(timeout), &elf.build_id, is_ours), warnings)
}

const PATIENT: Duration = Duration::from_secs(60);

#[test]
fn debuginfod_asks_each_server_in_turn_and_then_uses_its_cache() {
    let Some(lab) = Lab::with(&["objcopy", "strip"]) else { return };
    build(&lab, BUILD_ID);
    let (without, _) = server(vec![reply("404 Not Found", b"")]);
    let (with, requests) = server(vec![reply("200 OK", &lab.read("debug"))]);
    let urls = [without, with];
    for _ in 0..2 {
        let (file, warnings) = fetch(&lab, &urls, PATIENT);
        assert_eq!((file.is_some(), warnings), (true, Vec::new()));
    }
    assert_eq!(Vec::from_iter(requests), ["GET /buildid/abcdef0123456789/debuginfo HTTP/1.1"]);
    assert_eq!(lab.read("symbols/abcdef0123456789/debuginfo"), lab.read("debug"));
}

#[test]
fn debuginfod_keeps_no_wrong_or_cut_file() {
    let Some(lab) = Lab::with(&["objcopy", "strip"]) else { return };
    build(&lab, BUILD_ID);
    let cut = reply("200 OK", &lab.read("debug")).map(|whole| whole[..whole.len() - 1].to_vec());
    for (reply, warning) in [(reply("200 OK", b"<html>"), "not the debug file"), (cut, "gave up")] {
        let (file, warnings) = fetch(&lab, &[server(vec![reply]).0], PATIENT);
        assert!(file.is_none() && warnings[0].contains(warning), "{warnings:?}");
        assert_eq!(lab.run("find symbols -type f"), "");
    }
}

#[test]
fn debuginfod_waits_for_a_silent_server_only_once() {
    let Some(lab) = Lab::with(&["objcopy", "strip"]) else { return };
    build(&lab, BUILD_ID);
    let urls = [server(vec![None, reply("200 OK", &lab.read("debug"))]).0];
    let (file, warnings) = fetch(&lab, &urls, Duration::from_millis(100));
    assert!(file.is_none() && warnings[0].contains("timeout"), "{warnings:?}");
    let (file, warnings) = fetch(&lab, &urls, PATIENT);
    assert!(file.is_none() && warnings.is_empty());
}

#[test]
fn debuginfod_speaks_tls_to_an_https_server() {
    const HANDSHAKE: u8 = 22;
    let Some(lab) = Lab::with(&["objcopy", "strip"]) else { return };
    build(&lab, BUILD_ID);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let first_byte =
        std::thread::spawn(move || BufReader::new(listener.accept().unwrap().0).fill_buf().unwrap()[0]);
    let (file, warnings) = fetch(&lab, &[url], PATIENT);
    assert!(file.is_none() && warnings[0].contains("gave up"), "{warnings:?}");
    assert_eq!(first_byte.join().unwrap(), HANDSHAKE);
}

//! What the server answers: the profile, and the source files and machine code that it names.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use forkprof_binary::image::open_regular;
use forkprof_profile::firefox;
use forkprof_profile::model::{Library, Meta, Profile};
use serde_json::{Value, json};

use super::http::{Request, Response};
use crate::code::{Binary, read_source};
use crate::failure::Failure;

/// Where the Firefox Profiler is hosted. Only its pages may read the site.
#[derive(Clone)]
pub(super) struct Viewer {
    pub url: String,
    origin: String,
}

impl Viewer {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let problem = "expected an address such as https://profiler.example.org or http://localhost:4242";
        let url = text.parse::<http::Uri>().map_err(|_| problem)?;
        let (Some(scheme @ ("http" | "https")), Some(host)) = (url.scheme_str(), url.host()) else {
            return Err(problem);
        };
        // A browser leaves the usual port out of an origin.
        let port = url.port_u16().filter(|&port| port != if scheme == "http" { 80 } else { 443 });
        let origin = format!(
            "{scheme}://{}{}",
            host.to_lowercase(),
            port.map(|port| format!(":{port}")).unwrap_or_default()
        );
        Ok(Self { url: format!("{origin}{}", url.path().trim_end_matches('/')), origin })
    }
}

pub(super) struct Site {
    /// Every path starts with this, so that other users and web pages cannot reach the site.
    prefix: String,
    /// The file's bytes, which stay the same if another recording replaces it.
    profile: Arc<[u8]>,
    sources: HashSet<Arc<str>>,
    libraries: Vec<Library>,
    meta: Meta,
    viewer: Viewer,
}

impl Site {
    pub fn new(path: &Path, viewer: Viewer) -> Result<Self, Failure> {
        let cannot_read = || format!("cannot read {}", path.display());
        let (mut file, _) = open_regular(path).with_context(cannot_read).map_err(Failure::bad_input)?;
        let Profile { functions, libraries, meta, .. } = firefox::read(path).map_err(Failure::bad_input)?;
        let mut profile = Vec::new();
        file.read_to_end(&mut profile).with_context(cannot_read).map_err(Failure::bad_input)?;
        Ok(Self {
            prefix: secret_prefix().context("cannot read /dev/urandom").map_err(Failure::own)?,
            profile: profile.into(),
            sources: functions.into_iter().filter_map(|function| function.file).collect(),
            libraries,
            meta,
            viewer,
        })
    }

    /// The viewer asks its "symbol server" for source files and machine code too.
    pub fn link(&self, address: SocketAddr) -> String {
        let base = format!("http://{address}{}", self.prefix).replace(':', "%3A").replace('/', "%2F");
        format!("{}/from-url/{base}%2Fprofile.json/?symbolServer={base}", self.viewer.url)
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
            ("POST", "/asm/v1") => reply(self.machine_code(&request.body)),
            _ => Response::empty("404 Not Found"),
        };
        response.with("Access-Control-Allow-Origin", &self.viewer.origin)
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
        Ok(json!({ "file": path, "source": read_source(path)? }))
    }

    fn machine_code(&self, request: &[u8]) -> anyhow::Result<Value> {
        let request: Value = serde_json::from_slice(request).context("the request is not JSON")?;
        let start = request["startAddress"]
            .as_str()
            .and_then(|text| u32::from_str_radix(text.strip_prefix("0x")?, 16).ok());
        let start = start.context("the request has no startAddress")?;
        let has_addresses =
            self.meta.recording.as_ref().is_none_or(|recording| recording.has_sampled_addresses());
        ensure!(has_addresses, "this profile is from an earlier release, which kept no sampled addresses");
        let code_id = request["codeId"].as_str().unwrap_or_default();
        let is_asked_for = |library: &&Library| {
            request["debugName"] == *library.name && library.code_id().eq_ignore_ascii_case(code_id)
        };
        let libraries = Vec::from_iter(self.libraries.iter().filter(is_asked_for));
        ensure!(
            !code_id.is_empty() || libraries.len() < 2,
            "several files of this name ran, and no build id tells them apart"
        );
        let mut binary = Err(anyhow::anyhow!("the profile has no such library"));
        for library in libraries {
            binary = binary.or_else(|_| Binary::open(library, &self.meta));
        }
        let instructions = binary?.instructions(start)?;
        let offset = |address: u64| address.saturating_sub(start.into());
        let size = instructions.last().map_or(0, |last| offset(last.addresses.end));
        let rows =
            Vec::from_iter(instructions.iter().map(|row| json!([offset(row.addresses.start), row.text])));
        Ok(
            json!({ "startAddress": format!("{start:#x}"), "size": format!("{size:#x}"), "instructions": rows }),
        )
    }
}

/// The viewer shows an error only if it comes with status 200.
fn reply(answer: anyhow::Result<Value>) -> Response {
    let body = answer.unwrap_or_else(|error| json!({ "error": format!("{error:#}") }));
    Response::json(body.to_string().into_bytes().into())
}

fn secret_prefix() -> io::Result<String> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(format!("/{:032x}", u128::from_ne_bytes(bytes)))
}

//! Fetches debug files by build id, into the cache that gdb and elfutils also use.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;
use std::{env, fs};

use ureq::Agent;
use ureq::tls::TlsConfig;

use super::places;
use crate::image::Image;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A server may have to unpack a whole package before it answers.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_FILE_SIZE: u64 = 8 << 30;

/// Servers that failed are not asked again, so that thousands of binaries do not each wait for one.
static FAILED_SERVERS: Mutex<Vec<String>> = Mutex::new(Vec::new());
static AGENT: LazyLock<Agent> = LazyLock::new(|| agent(ANSWER_TIMEOUT));

pub(crate) struct Debuginfod<'a> {
    urls: &'a [String],
    warnings: &'a mut Vec<String>,
}

impl<'a> Debuginfod<'a> {
    pub fn new(urls: &'a [String], warnings: &'a mut Vec<String>) -> Self {
        Self { urls, warnings }
    }

    /// Only a file that `is_ours` accepts is used or kept.
    pub fn fetch(&mut self, build_id: &[u8], is_ours: impl Fn(&Image) -> bool) -> Option<Image> {
        if self.urls.is_empty() || build_id.is_empty() {
            return None;
        }
        self.fetch_into(&cache_folder(), &AGENT, build_id, is_ours)
    }

    pub(crate) fn fetch_into(
        &mut self,
        cache: &Path,
        agent: &Agent,
        build_id: &[u8],
        is_ours: impl Fn(&Image) -> bool,
    ) -> Option<Image> {
        let id = places::hex(build_id);
        let cached = cache.join(places::in_debuginfod_cache(build_id));
        if let Some(file) = Image::open(&cached).ok().filter(&is_ours) {
            return Some(file);
        }
        for server in self.urls {
            if FAILED_SERVERS.lock().ok()?.contains(server) {
                continue;
            }
            let url = format!("{}/buildid/{id}/debuginfo", server.trim_end_matches('/'));
            log::info!("asking for {url}");
            match download(agent, &url, &cached, &is_ours) {
                Ok(Some(file)) => return Some(file),
                Ok(None) => {
                    self.warnings.push(format!("ignored {url}: it is not the debug file of that build"))
                }
                Err(ureq::Error::StatusCode(404)) => log::info!("{server} has no file for {id}"),
                Err(error) => {
                    let mut failed = FAILED_SERVERS.lock().ok()?;
                    if !failed.contains(server) {
                        failed.push(server.clone());
                        self.warnings.push(format!("gave up on the debuginfod server {server}: {error}"));
                    }
                }
            }
        }
        None
    }
}

pub(crate) fn agent(answer_timeout: Duration) -> Agent {
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, but the other provider is a large C build"
    )]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    Agent::config_builder()
        .user_agent(concat!("forkprof/", env!("CARGO_PKG_VERSION")))
        .tls_config(TlsConfig::builder().unversioned_rustls_crypto_provider(crypto).build())
        .timeout_resolve(Some(CONNECT_TIMEOUT))
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_recv_response(Some(answer_timeout))
        .timeout_global(Some(DOWNLOAD_TIMEOUT))
        .build()
        .into()
}

/// `None` if the server sent some other file.
fn download(
    agent: &Agent,
    url: &str,
    path: &Path,
    is_ours: impl Fn(&Image) -> bool,
) -> Result<Option<Image>, ureq::Error> {
    let mut body = agent.get(url).call()?.into_body().into_with_config().limit(MAX_FILE_SIZE).reader();
    let folder = path.parent().unwrap_or(path);
    let in_cache = |error: io::Error| {
        let advice = "set DEBUGINFOD_CACHE_PATH to a writable folder";
        io::Error::other(format!("cannot write to {}: {error}; {advice}", folder.display()))
    };
    fs::create_dir_all(folder).map_err(in_cache)?;
    let mut partial = tempfile::NamedTempFile::new_in(folder).map_err(in_cache)?;
    io::copy(&mut body, &mut partial)?;
    if !is_ours(&Image::open(partial.path())?) {
        return Ok(None);
    }
    partial.persist(path).map_err(|error| in_cache(error.error))?;
    Ok(Some(Image::open(path)?))
}

fn cache_folder() -> PathBuf {
    let stated = env::var_os("DEBUGINFOD_CACHE_PATH").filter(|folder| !folder.is_empty());
    stated.map_or_else(|| crate::cache::folder().join("debuginfod_client"), PathBuf::from)
}

//! Where results are kept between recordings.

use std::env;
use std::path::PathBuf;

/// The user's folder for caches.
pub fn folder() -> PathBuf {
    let stated = env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty());
    stated.map_or_else(|| env::home_dir().unwrap_or_default().join(".cache"), PathBuf::from)
}

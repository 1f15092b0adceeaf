//! Removes the files that a runtime wrote only because of `--jit`.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::time::UNIX_EPOCH;

use super::perf_map::{FILE_CLOCK_LAG, Folder, PerfMap};
use crate::ids::Pid;
use crate::kernel::procfs;
use forkprof_profile::model::Runtime;

const MAX_WORKING_FOLDERS: usize = 16;

pub(super) struct Cleanup {
    runtime: Runtime,
    /// V8 opens a log in the working folder whenever it starts a thread's isolate.
    working_folders: Vec<Folder>,
    /// These two are empty until exec has set them up.
    arguments: Vec<String>,
    environment: Vec<u8>,
}

impl Cleanup {
    pub fn new(runtime: Runtime) -> Self {
        Self { runtime, working_folders: Vec::new(), arguments: Vec::new(), environment: Vec::new() }
    }

    /// For a child, which has its parent's command line.
    pub fn fork(&self) -> Self {
        Self { arguments: self.arguments.clone(), ..Self::new(self.runtime) }
    }

    /// Notes what can be learned only while the process lives.
    pub fn observe(&mut self, pid: Pid) {
        if self.arguments.is_empty() {
            self.arguments = procfs::arguments(pid).unwrap_or_default();
        }
        if self.environment.is_empty() && matches!(self.runtime, Runtime::Node | Runtime::Java) {
            self.environment = procfs::read(pid, "environ").unwrap_or_default();
        }
        if self.runtime == Runtime::Node
            && self.working_folders.len() < MAX_WORKING_FOLDERS
            && let Some(folder) = Folder::open(&format!("/proc/{pid}/cwd"))
            && self.working_folders.iter().all(|known| known.identity() != folder.identity())
        {
            self.working_folders.push(folder);
        }
    }

    /// What was made after `exec`, if the process has ended in one, is the next program's.
    pub fn remove_files(self, map: &PerfMap, exec: Option<u64>) {
        if crate::runtimes::was_asked_by_user(self.runtime, &self.arguments, &self.environment) {
            return;
        }
        let (pid, tmp) = (map.own_pid, map.tmp());
        let perf_map = tmp.join(format!("perf-{pid}.map"));
        let mut paths = match self.runtime {
            Runtime::DotNet => {
                vec![tmp.join(format!("perfinfo-{pid}.map")), tmp.join(format!("jit-{pid}.dump"))]
            }
            _ => Vec::new(),
        };
        if self.runtime != Runtime::Python || is_pythons_own(&perf_map) {
            paths.push(perf_map);
        }
        let infix = format!("-{pid}-");
        let is_log =
            |name: &str| name.starts_with("isolate-0x") && name.contains(&infix) && name.ends_with("v8.log");
        let entries =
            self.working_folders.iter().flat_map(|folder| fs::read_dir(folder.path())).flatten().flatten();
        paths.extend(
            entries.filter(|entry| entry.file_name().to_str().is_some_and(is_log)).map(|entry| entry.path()),
        );
        let life = map.start_unix - FILE_CLOCK_LAG..exec.map_or(i64::MAX, crate::kernel::time::to_unix);
        for path in paths.iter().filter(|path| made_unix(path).is_some_and(|made| life.contains(&made))) {
            // One that cannot be removed is no reason to fail the recording.
            let _ = fs::remove_file(path);
        }
    }
}

/// A script may keep a perf map for a JIT of its own.
fn is_pythons_own(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = forkprof_binary::image::open_regular(path)
        .and_then(|(file, _)| file.take(64).read_to_end(&mut start));
    read.is_ok() && (start.is_empty() || memchr::memmem::find(&start, b" py::").is_some())
}

fn made_unix(path: &Path) -> Option<i64> {
    let metadata = fs::symlink_metadata(path).ok()?;
    let made = metadata.created().or_else(|_| metadata.modified()).ok()?;
    Some(made.duration_since(UNIX_EPOCH).ok()?.as_nanos() as i64)
}

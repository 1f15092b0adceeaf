//! The thread that opens the files behind mappings, any of which may be gone a millisecond later.
//!
//! It is also the first to see that a process generates code or marks regions, and then hands that process to the
//! thread that reads [JIT files](super::jit_files).

mod opener;

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use forkprof_binary::image::open_regular;
use rustc_hash::FxHashMap;

use super::jit_files::{self, MappedJitFile};
use super::outbox::Reservation;
use crate::ids::Pid;
use crate::kernel::procfs;
use crate::kernel::records::{MapRequest, OwnedMapRequest};
use crate::record::{Body, Mapping, Snapshot};
use crate::runtimes::Format;
use crate::source::mapped_file::{may_be_mapped, open_mapped};
use opener::{Opener, places};

/// How often files that nothing maps any more are closed.
const CLOSING_INTERVAL: Duration = Duration::from_millis(200);

pub(super) enum Request {
    Forked {
        pid: Pid,
        parent: Pid,
    },
    Execed(Pid),
    Ended(Pid),
    Mapped(OwnedMapRequest),
    /// A process as `/proc` shows it. Its mappings are still the text of its `maps` file.
    Found {
        snapshot: Box<Snapshot>,
        maps: Vec<u8>,
    },
}

/// Requests in order, each with its time.
pub(super) type Batch = (Reservation, Vec<(u64, Request)>);

pub(super) struct Files {
    opener: Opener,
    live: FxHashMap<Pid, Process>,
    /// Whether the files that runtimes write are to be removed.
    cleans_up: bool,
    jit_requests: Vec<(u64, jit_files::Request)>,
}

#[derive(Default)]
struct Process {
    parent: Option<Pid>,
    /// Of its fork or exec; 0 if that was not seen.
    start: u64,
    generates_code: bool,
    has_mapped_jit_file: bool,
}

impl Files {
    /// `last_new_file` is kept at the time when a mapping was last of a file that was not already open.
    pub fn new(cleans_up: bool, last_new_file: Arc<AtomicU64>) -> Self {
        let opener = Opener::new(last_new_file);
        Self { opener, live: FxHashMap::default(), cleans_up, jit_requests: Vec::new() }
    }

    pub fn run(mut self, batches: &Receiver<Batch>, jit_files: &Sender<jit_files::Batch>) {
        let mut next_closing = Instant::now() + CLOSING_INTERVAL;
        loop {
            match batches.recv_deadline(next_closing) {
                Ok((mut reservation, requests)) => {
                    for (time, request) in requests {
                        if let Some(body) = self.serve(time, request) {
                            reservation.push(time, body);
                        }
                    }
                    if !self.jit_requests.is_empty() {
                        let _ = jit_files.send((reservation.share(), std::mem::take(&mut self.jit_requests)));
                    }
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if Instant::now() >= next_closing {
                self.opener.forget_unused();
                next_closing = Instant::now() + CLOSING_INTERVAL;
            }
        }
    }

    /// Gives the record that the request leads to, if any.
    pub fn serve(&mut self, time: u64, request: Request) -> Option<Body> {
        match request {
            Request::Forked { pid, parent } => self.fork(time, pid, parent),
            Request::Execed(pid) => self.exec(time, pid),
            Request::Ended(pid) => drop(self.end_program(time, pid, false)),
            Request::Mapped(request) => {
                let request = request.borrow();
                let mapping = Box::new(self.open(time, &request)?);
                return Some(Body::Map { pid: request.task.pid, mapping });
            }
            Request::Found { mut snapshot, maps } => {
                self.live.entry(snapshot.pid).or_default().parent = Some(snapshot.parent);
                let mappings =
                    procfs::mappings(snapshot.pid, &maps).filter(|found| found.path != b"[vsyscall]");
                snapshot.mappings = mappings.filter_map(|request| self.open(time, &request)).collect();
                return Some(Body::Snapshot(snapshot));
            }
        }
        None
    }

    fn fork(&mut self, time: u64, pid: Pid, parent: Pid) {
        let Some(source) = self.live.get(&parent) else { return };
        let generates_code = source.generates_code;
        if source.has_jit_files() {
            self.jit_requests.push((time, jit_files::Request::Forked { pid, parent }));
        }
        self.live
            .insert(pid, Process { parent: Some(parent), start: time, generates_code, ..Process::default() });
    }

    fn exec(&mut self, time: u64, pid: Pid) {
        let parent = self.end_program(time, pid, true).and_then(|process| process.parent);
        // Once the process has appended to an older one's map, nothing tells where its own lines begin.
        let generates_code = jit_files::has_perf_map(pid);
        if generates_code {
            self.jit_requests
                .push((time, jit_files::Request::GeneratesCode { pid, start: time, runtime: None }));
        }
        self.live.insert(pid, Process { parent, start: time, generates_code, ..Process::default() });
    }

    fn end_program(&mut self, time: u64, pid: Pid, by_exec: bool) -> Option<Process> {
        let process = self.live.remove(&pid)?;
        if process.has_jit_files() {
            self.jit_requests.push((time, jit_files::Request::Ended { pid, by_exec }));
        }
        Some(process)
    }

    /// Opens what the mapping points to. `None` unless it holds code.
    fn open(&mut self, time: u64, request: &MapRequest<'_>) -> Option<Mapping> {
        let pid = request.task.pid;
        if let Some(format) = Format::of_mapped(request.plain_path()) {
            self.open_jit_file(time, format, request);
            return None;
        }
        if !request.is_executable {
            return None;
        }
        let process = self.live.get_mut(&pid);
        let file = self.opener.open(time, request, process.as_ref().and_then(|process| process.parent));
        let runtime = file.as_ref().filter(|_| self.cleans_up).and_then(|file| file.runtime());
        let may_be_generated = file.as_ref().is_none_or(|file| file.image.is_none() && !request.is_vdso());
        // Cleaning up takes a look at the process for each such mapping.
        if let Some(process) = process.filter(|process| self.cleans_up || !process.generates_code)
            && (may_be_generated || runtime.is_some())
        {
            process.generates_code = true;
            self.jit_requests
                .push((time, jit_files::Request::GeneratesCode { pid, start: process.start, runtime }));
        }
        Some(Mapping { addresses: request.addresses.clone(), file_offset: request.file_offset, file })
    }

    fn open_jit_file(&mut self, time: u64, format: Format, request: &MapRequest<'_>) {
        let process = self.live.get_mut(&request.task.pid);
        let opened = if request.inode == 0 {
            // The record of a data mapping has no inode to check, so the process's own view of the path comes first.
            let mut places = places(request, None).take(2).collect::<Vec<_>>().into_iter().rev();
            places.find_map(|place| open_regular(&place).ok())
        } else {
            let is_mapped =
                |place: &PathBuf| place.metadata().is_ok_and(|found| may_be_mapped(place, &found, request));
            let parent = process.as_ref().and_then(|process| process.parent);
            places(request, parent).filter(is_mapped).find_map(|place| open_mapped(&place, request))
        };
        let Some((file, metadata)) = opened else { return };
        let start = process.map(|process| {
            process.has_mapped_jit_file = true;
            process.start
        });
        let file = MappedJitFile { file, inode: metadata.ino(), format, task: request.task };
        self.jit_requests.push((time, jit_files::Request::Mapped { file, start }));
    }
}

impl Process {
    fn has_jit_files(&self) -> bool {
        self.generates_code || self.has_mapped_jit_file
    }
}

//! The little that the scout must know of each live process, and the files it reads for it.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::leftovers::Leftovers;
use super::opener::{Opener, places};
use super::perf_map::PerfMap;
use super::tail::Tail;
use crate::ids::{Pid, Task};
use crate::kernel::procfs::{self, Status};
use crate::kernel::records::MapRequest;
use crate::kernel::time::{self, MILLISECOND};
use crate::record::{Body, Mapping, Record};
use crate::runtimes::Format;
use crate::source::mapped_file::open_mapped;
use forkprof_profile::model::Runtime;

/// How soon to try again for a command line that exec has not yet set up, and how often.
const ARGUMENTS_RETRY_NS: u64 = MILLISECOND;
const ARGUMENTS_TRIES: u32 = 1000;
const MEMORY_INTERVAL_NS: u64 = 10 * MILLISECOND;
/// With many processes the interval grows, so that reading them takes a small share of the time.
const MEMORY_INTERVAL_PER_READING_TIME: u64 = 50;
/// How often JIT files are read while they are new, which is when they most often vanish or change.
const JIT_INTERVAL_NS: u64 = 5 * MILLISECOND;
const JIT_YOUTH_NS: u64 = 200 * MILLISECOND;

pub(in crate::source::live) struct Processes {
    pub records: Vec<Record>,
    pub(super) live: FxHashMap<Pid, Process>,
    opener: Opener,
    removes_leftovers: bool,
    /// Processes whose command lines are still to be read, with the tries left.
    unread: Vec<(Pid, u32)>,
    next_memory_reading: Option<u64>,
    jit_is_young_until: u64,
    last_jit_reading: u64,
}

#[derive(Default)]
pub(super) struct Process {
    pub parent: Option<Pid>,
    /// Of its fork or exec; 0 if that was not seen.
    start: u64,
    pub threads: usize,
    arguments: Arc<[String]>,
    resident_kib: u64,
    files: Option<Box<Files>>,
}

/// What a process that generates code, or marks regions, writes.
#[derive(Default)]
struct Files {
    perf_map: Option<PerfMap>,
    mapped: Vec<Tail>,
    leftovers: Option<Leftovers>,
    last_read: u64,
}

impl Processes {
    pub fn new(removes_leftovers: bool, reads_memory: bool) -> Self {
        Self {
            records: Vec::new(),
            live: FxHashMap::default(),
            opener: Opener::new(),
            removes_leftovers,
            unread: Vec::new(),
            next_memory_reading: reads_memory.then(time::now),
            jit_is_young_until: 0,
            last_jit_reading: 0,
        }
    }

    /// Takes note of a record, and passes it on.
    pub(super) fn follow(&mut self, time: u64, body: Body) {
        match body {
            Body::Fork { task, parent } if task.is_leader() => self.fork(time, task.pid, parent.pid),
            Body::Fork { task, .. } => {
                self.live.get_mut(&task.pid).into_iter().for_each(|process| process.threads += 1)
            }
            Body::Exec { task, .. } => self.exec(time, task.pid),
            Body::Exit { task } => match self.live.get_mut(&task.pid) {
                Some(process) if process.threads > 1 => process.threads -= 1,
                _ => self.end(time, task.pid),
            },
            _ => {}
        }
        self.records.push(Record { time, body });
    }

    fn fork(&mut self, time: u64, pid: Pid, parent: Pid) {
        self.end(time, pid);
        let Some(source) = self.live.get_mut(&parent) else { return };
        // What the parent has announced by now is what the child inherits.
        source.read_files(time, &mut self.records);
        let arguments = source.arguments.clone();
        let mut child =
            Process { parent: Some(parent), start: time, threads: 1, arguments, ..Process::default() };
        if let Some(files) = source.files.as_ref().filter(|files| files.perf_map.is_some()) {
            let runtime = files.leftovers.as_ref().map(|leftovers| leftovers.runtime);
            child.expect_generated_code(pid).leftovers = runtime.map(Leftovers::new);
        }
        self.live.insert(pid, child);
    }

    fn exec(&mut self, time: u64, pid: Pid) {
        let parent = self.end_program(time, pid, true);
        let mut process = Process { parent, start: time, threads: 1, ..Process::default() };
        // Once the process has appended to an older one's map, nothing tells where its own lines begin.
        if PerfMap::exists_for(pid) {
            process.expect_generated_code(pid);
            process.read_files(u64::MAX, &mut self.records);
            self.jit_is_young_until = time + JIT_YOUTH_NS;
        }
        self.live.insert(pid, process);
        self.want_arguments(pid);
    }

    pub(super) fn end(&mut self, time: u64, pid: Pid) {
        self.end_program(time, pid, false);
    }

    /// Gives the process's parent.
    fn end_program(&mut self, time: u64, pid: Pid, by_exec: bool) -> Option<Pid> {
        let mut process = self.live.remove(&pid)?;
        self.unread.retain(|&(unread, _)| unread != pid);
        process.read_files(time, &mut self.records);
        if let Some(files) = process.files {
            files.mapped.into_iter().for_each(|tail| tail.finish(time - 1, &mut self.records));
            if let (Some(leftovers), Some(perf_map)) = (files.leftovers, &files.perf_map) {
                leftovers.remove(perf_map, &process.arguments, by_exec.then_some(time));
            }
        }
        process.parent
    }

    pub(super) fn map(&mut self, time: u64, request: &MapRequest<'_>) {
        if let Some(mapping) = self.resolve(time, request) {
            self.records
                .push(Record { time, body: Body::Map { pid: request.task.pid, mapping: Box::new(mapping) } });
        }
    }

    /// Opens what the mapping points to. `None` unless it holds code.
    pub(super) fn resolve(&mut self, time: u64, request: &MapRequest<'_>) -> Option<Mapping> {
        let pid = request.task.pid;
        if let Some(format) = Format::of_mapped(request.plain_path()) {
            self.follow_file(time, format, request);
            return None;
        }
        if !request.is_executable {
            return None;
        }
        let process = self.live.get_mut(&pid);
        let file = self.opener.open(time, request, process.as_ref().and_then(|process| process.parent));
        let runtime =
            request.plain_path().file_name().filter(|_| self.removes_leftovers).and_then(Runtime::of_file);
        let may_be_generated = file.as_ref().is_none_or(|file| file.image.is_none() && !request.is_vdso());
        if let Some(process) = process.filter(|_| may_be_generated || runtime.is_some()) {
            if process.files.is_none() {
                self.jit_is_young_until = time + JIT_YOUTH_NS;
            }
            let files = process.expect_generated_code(pid);
            files.leftovers = files.leftovers.take().or(runtime.map(Leftovers::new));
            files.leftovers.iter_mut().for_each(|leftovers| leftovers.observe(pid));
        }
        Some(Mapping { addresses: request.addresses.clone(), file_offset: request.file_offset, file })
    }

    fn follow_file(&mut self, time: u64, format: Format, request: &MapRequest<'_>) {
        let Task { pid, .. } = request.task;
        let process = self.live.get_mut(&pid);
        let opened = if request.inode == 0 {
            // The record of a data mapping has no inode to check.
            let mut places = places(request, None).take(2).collect::<Vec<_>>().into_iter().rev();
            places.find_map(|place| forkprof_binary::image::open_regular(&place).ok())
        } else {
            let is_mapped =
                |place: &std::path::PathBuf| place.metadata().is_ok_and(|found| found.ino() == request.inode);
            let parent = process.as_ref().and_then(|process| process.parent);
            places(request, parent).filter(is_mapped).find_map(|place| open_mapped(&place, request))
        };
        let Some((file, metadata)) = opened else { return };
        let mut tail = Tail::new(file, metadata.ino(), format, request.task);
        match process {
            Some(process) => {
                let files = process.files.get_or_insert_default();
                if files.mapped.iter().all(|known| known.inode != tail.inode) {
                    files.mapped.push(tail);
                }
            }
            // The process has already ended.
            None => {
                tail.read(time, &mut self.records);
                tail.finish(time, &mut self.records);
            }
        }
    }

    pub(super) fn last_new_file(&self) -> u64 {
        self.opener.last_new_file
    }

    pub(super) fn want_arguments(&mut self, pid: Pid) {
        self.unread.push((pid, ARGUMENTS_TRIES));
    }

    /// When `look` has something to do next.
    pub(super) fn next_look(&self) -> Option<u64> {
        let now = time::now();
        let retry = (!self.unread.is_empty()).then_some(now + ARGUMENTS_RETRY_NS);
        let jit = (now < self.jit_is_young_until).then_some(self.last_jit_reading + JIT_INTERVAL_NS);
        [retry, jit, self.next_memory_reading].into_iter().flatten().min()
    }

    pub(super) fn look(&mut self) {
        self.read_arguments();
        let now = time::now();
        if self.next_memory_reading.is_some_and(|due| due <= now) {
            self.read_memory(now);
        }
        if now < self.jit_is_young_until && now >= self.last_jit_reading + JIT_INTERVAL_NS {
            self.read_jit_files();
        }
    }

    fn read_arguments(&mut self) {
        self.unread.retain_mut(|(pid, tries)| {
            let read_from = time::now();
            let Some(arguments) = procfs::arguments(*pid) else { return false };
            *tries -= 1;
            if arguments.is_empty() {
                return *tries > 0;
            }
            if let Some(process) = self.live.get_mut(pid).filter(|_| self.removes_leftovers) {
                process.arguments = arguments.as_slice().into();
            }
            let body = Body::Arguments { pid: *pid, read_from, arguments: arguments.into() };
            self.records.push(Record { time: time::now(), body });
            false
        });
    }

    fn read_memory(&mut self, start: u64) {
        for (&pid, process) in &mut self.live {
            let sizes = Status::of(pid).and_then(|status| status.number("VmRSS").zip(status.number("VmHWM")));
            if let Some((resident_kib, peak_kib)) =
                sizes.filter(|&(now, peak)| now != process.resident_kib || peak > now)
            {
                process.resident_kib = resident_kib;
                self.records
                    .push(Record { time: time::now(), body: Body::Memory { pid, resident_kib, peak_kib } });
            }
        }
        let pause = MEMORY_INTERVAL_NS.max(MEMORY_INTERVAL_PER_READING_TIME * (time::now() - start));
        self.next_memory_reading = Some(start + pause);
    }

    fn read_jit_files(&mut self) {
        self.last_jit_reading = time::now();
        self.live.values_mut().for_each(|process| process.read_files(u64::MAX, &mut self.records));
    }

    /// Reads what every process has announced, before the records up to now are passed on.
    pub(super) fn read_files(&mut self, is_last: bool) {
        self.read_jit_files();
        self.opener.forget_unused();
        if is_last {
            for pid in self.live.keys().copied().collect::<Vec<_>>() {
                self.end(time::now(), pid);
            }
        }
    }
}

impl Process {
    fn expect_generated_code(&mut self, pid: Pid) -> &mut Files {
        let files = self.files.get_or_insert_default();
        files.perf_map.get_or_insert_with(|| PerfMap::of(pid, self.start));
        files
    }

    /// A line with no time of its own is dated as early as it can have been written, and before `before`.
    fn read_files(&mut self, before: u64, records: &mut Vec<Record>) {
        let Some(files) = &mut self.files else { return };
        let now = time::now();
        let since = std::mem::replace(&mut files.last_read, now);
        let since =
            if self.start == 0 && since == 0 { now } else { since }.min(before - 1).max(self.start + 1);
        files.perf_map.iter_mut().for_each(|perf_map| perf_map.read(since, records));
        for tail in &mut files.mapped {
            tail.read(since, records);
        }
    }
}

//! The kernel's record layout, as `perf_event_open(2)` describes it.

use std::ops::Range;
use std::sync::Arc;

use perf_event_open_sys::bindings as sys;

use crate::cursor::Cursor;
use crate::ids::{Pid, Task, Tid};
use crate::record::{Body, Cpu, RawSample};

const HEADER_SIZE: usize = 8;
const BRANCH_ENTRY_SIZE: u64 = 24;

/// The attributes of an event that decide which fields its records have.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Layout {
    pub sample_type: u64,
    pub read_format: u64,
    pub branch_sample_type: u64,
    pub register_mask: u64,
    pub sample_id_all: bool,
}

pub(crate) enum Parsed<'a> {
    Sample(RawSample),
    /// The mapped file is still to be opened.
    Map(MapRequest<'a>),
    Complete(Body),
}

#[derive(Debug, Clone)]
pub(crate) struct MapRequest<'a> {
    pub task: Task,
    pub addresses: Range<u64>,
    pub file_offset: u64,
    pub is_executable: bool,
    pub device: (u32, u32),
    /// 0 where the record has none.
    pub inode: u64,
    pub generation: u64,
    pub build_id: &'a [u8],
    pub path: &'a [u8],
}

/// A [`MapRequest`] that can outlive its record.
pub(crate) struct OwnedMapRequest {
    fields: MapRequest<'static>,
    path: Box<[u8]>,
}

impl From<&MapRequest<'_>> for OwnedMapRequest {
    /// The build id is left out: only `perf record` asks the kernel for it.
    fn from(request: &MapRequest<'_>) -> Self {
        let MapRequest { task, file_offset, is_executable, device, inode, generation, .. } = *request;
        let fields = MapRequest {
            addresses: request.addresses.clone(),
            path: &[],
            build_id: &[],
            task,
            file_offset,
            is_executable,
            device,
            inode,
            generation,
        };
        Self { fields, path: request.path.into() }
    }
}

impl OwnedMapRequest {
    pub fn borrow(&self) -> MapRequest<'_> {
        MapRequest { path: &self.path, ..self.fields.clone() }
    }
}

impl Layout {
    /// Parses the record that fills `bytes[range]`, giving its time too: 0 where it has none.
    /// `None` for damage, and for kinds that the tracker does not use.
    pub fn parse<'a>(&self, bytes: &'a [u8], range: Range<usize>, cpu: Cpu) -> Option<(u64, Parsed<'a>)> {
        let bytes = bytes.get(..range.end)?;
        let mut fields = Cursor::at(bytes, range.start);
        let (kind, misc, _size) = (fields.u32()?, u32::from(fields.u16()?), fields.u16()?);
        if kind == sys::PERF_RECORD_SAMPLE {
            return self.sample(&mut fields, misc).map(|(time, sample)| (time, Parsed::Sample(sample)));
        }
        let (running, mut time) = self.trailer(&bytes[range.start + HEADER_SIZE..])?;
        let body = match kind {
            sys::PERF_RECORD_MMAP | sys::PERF_RECORD_MMAP2 => {
                return Some((time, Parsed::Map(map_request(&mut fields, kind, misc)?)));
            }
            sys::PERF_RECORD_SWITCH if misc & sys::PERF_RECORD_MISC_SWITCH_OUT == 0 => {
                Body::SwitchIn { tid: running?.tid, cpu }
            }
            sys::PERF_RECORD_SWITCH => {
                let preempted = misc & sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0;
                Body::SwitchOut { tid: running?.tid, cpu, preempted }
            }
            sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT => {
                let (pid, parent_pid) = (Pid(fields.u32()?), Pid(fields.u32()?));
                let task = Task { pid, tid: Tid(fields.u32()?) };
                let parent = Task { pid: parent_pid, tid: Tid(fields.u32()?) };
                time = if time == 0 { fields.u64()? } else { time };
                if kind == sys::PERF_RECORD_FORK { Body::Fork { task, parent } } else { Body::Exit { task } }
            }
            sys::PERF_RECORD_COMM => {
                let task = task(&mut fields)?;
                let name: Arc<str> = String::from_utf8_lossy(fields.c_string()?).into();
                let is_exec = misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0;
                if is_exec { Body::Exec { task, cpu, name } } else { Body::Rename { task, name } }
            }
            sys::PERF_RECORD_LOST => {
                Body::Lost { cpu: Some(cpu), records: fields.skip(8).and(fields.u64())? }
            }
            sys::PERF_RECORD_THROTTLE => Body::Throttled { cpu },
            _ => return None,
        };
        Some((time, Parsed::Complete(body)))
    }

    fn has(&self, field: u32) -> bool {
        self.sample_type & u64::from(field) != 0
    }

    /// Reads a word if the layout has it. The outer `None` is for a record that ends too soon.
    fn word(&self, fields: &mut Cursor<'_>, field: u32) -> Option<Option<u64>> {
        if self.has(field) { fields.u64().map(Some) } else { Some(None) }
    }

    /// The running task and the time, from the end of a record that is no sample.
    fn trailer(&self, body: &[u8]) -> Option<(Option<Task>, u64)> {
        const FIELDS: u32 = sys::PERF_SAMPLE_TID
            | sys::PERF_SAMPLE_TIME
            | sys::PERF_SAMPLE_ID
            | sys::PERF_SAMPLE_STREAM_ID
            | sys::PERF_SAMPLE_CPU
            | sys::PERF_SAMPLE_IDENTIFIER;
        if !self.sample_id_all {
            return Some((None, 0));
        }
        let size = 8 * (self.sample_type & u64::from(FIELDS)).count_ones() as usize;
        let mut fields = Cursor::at(body, body.len().checked_sub(size)?);
        let task = if self.has(sys::PERF_SAMPLE_TID) { task(&mut fields) } else { None };
        Some((task, self.word(&mut fields, sys::PERF_SAMPLE_TIME)?.unwrap_or(0)))
    }

    fn sample(&self, fields: &mut Cursor<'_>, misc: u32) -> Option<(u64, RawSample)> {
        let identifier = self.word(fields, sys::PERF_SAMPLE_IDENTIFIER)?;
        let ip = self.word(fields, sys::PERF_SAMPLE_IP)?;
        let task =
            if self.has(sys::PERF_SAMPLE_TID) { task(fields)? } else { Task { pid: Pid(0), tid: Tid(0) } };
        let time = self.word(fields, sys::PERF_SAMPLE_TIME)?.unwrap_or(0);
        self.word(fields, sys::PERF_SAMPLE_ADDR)?;
        let id = self.word(fields, sys::PERF_SAMPLE_ID)?.or(identifier);
        self.word(fields, sys::PERF_SAMPLE_STREAM_ID)?;
        self.word(fields, sys::PERF_SAMPLE_CPU)?;
        let period = self.word(fields, sys::PERF_SAMPLE_PERIOD)?;
        if self.has(sys::PERF_SAMPLE_READ) {
            self.skip_counter_values(fields)?;
        }
        let depth = self.word(fields, sys::PERF_SAMPLE_CALLCHAIN)?.unwrap_or(0);
        let callchain = fields.skip(depth.checked_mul(8)?)?;
        if self.has(sys::PERF_SAMPLE_RAW) {
            let size = fields.u32()?;
            fields.skip(size.into())?;
        }
        if let Some(branches) = self.word(fields, sys::PERF_SAMPLE_BRANCH_STACK)? {
            let has = |flag: u32| u64::from(self.branch_sample_type & u64::from(flag) != 0);
            fields.skip(8 * has(sys::PERF_SAMPLE_BRANCH_HW_INDEX))?;
            fields
                .skip(branches.checked_mul(BRANCH_ENTRY_SIZE + 8 * has(sys::PERF_SAMPLE_BRANCH_COUNTERS))?)?;
        }
        let abi = self.word(fields, sys::PERF_SAMPLE_REGS_USER)?.unwrap_or(0);
        let registers =
            fields.skip(if abi == 0 { 0 } else { 8 * u64::from(self.register_mask.count_ones()) })?;
        let window = self.word(fields, sys::PERF_SAMPLE_STACK_USER)?.unwrap_or(0);
        let stack = fields.skip(window)?;
        let valid = if window == 0 { 0 } else { fields.u64()?.min(window) };
        let sample = RawSample {
            task,
            id,
            ip,
            period,
            in_kernel: misc & sys::PERF_RECORD_MISC_CPUMODE_MASK == sys::PERF_RECORD_MISC_KERNEL,
            callchain,
            register_mask: self.register_mask,
            registers: if abi == u64::from(sys::PERF_SAMPLE_REGS_ABI_64) { registers } else { 0..0 },
            stack: stack.start..stack.start + valid as usize,
            stack_is_complete: valid < window,
        };
        Some((time, sample))
    }

    fn skip_counter_values(&self, fields: &mut Cursor<'_>) -> Option<()> {
        let count = |flags: u32| u64::from((self.read_format & u64::from(flags)).count_ones());
        let counters = if count(sys::PERF_FORMAT_GROUP) == 1 { fields.u64()? } else { 1 };
        let times = count(sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING);
        let per_counter = 1 + count(sys::PERF_FORMAT_ID | sys::PERF_FORMAT_LOST);
        fields.skip(counters.checked_mul(per_counter)?.checked_add(times)?.checked_mul(8)?).map(drop)
    }
}

fn task(fields: &mut Cursor<'_>) -> Option<Task> {
    Some(Task { pid: Pid(fields.u32()?), tid: Tid(fields.u32()?) })
}

fn map_request<'a>(fields: &mut Cursor<'a>, kind: u32, misc: u32) -> Option<MapRequest<'a>> {
    let task = task(fields)?;
    let (start, length, file_offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
    let mut request = MapRequest {
        task,
        addresses: start..start.saturating_add(length),
        file_offset,
        is_executable: misc & sys::PERF_RECORD_MISC_MMAP_DATA == 0,
        device: (0, 0),
        inode: 0,
        generation: 0,
        build_id: &[],
        path: &[],
    };
    if kind == sys::PERF_RECORD_MMAP2 {
        if misc & sys::PERF_RECORD_MISC_MMAP_BUILD_ID == 0 {
            request.device = (fields.u32()?, fields.u32()?);
            (request.inode, request.generation) = (fields.u64()?, fields.u64()?);
        } else {
            let length = usize::from(fields.take(4)?[0]);
            request.build_id = &fields.take(20)?[..length.min(20)];
        }
        let _protection_and_flags = fields.u64()?;
    }
    request.path = fields.c_string()?;
    Some(request)
}

impl MapRequest<'_> {
    /// Whether the memory belongs to no file, though the kernel may give it a name.
    pub fn is_anonymous(&self) -> bool {
        const NAMES: [&[u8]; 4] = [b"//anon", b"/dev/zero", b"/anon_hugepage", b"/SYSV"];
        !self.is_vdso()
            && (!self.path.starts_with(b"/") || NAMES.iter().any(|name| self.path.starts_with(name)))
    }

    pub fn is_vdso(&self) -> bool {
        self.path == forkprof_binary::image::VDSO_NAME.as_bytes()
    }

    /// The path, less the kernel's note that the file has been unlinked.
    pub fn plain_path(&self) -> &std::path::Path {
        use std::os::unix::ffi::OsStrExt;
        std::ffi::OsStr::from_bytes(self.path.strip_suffix(b" (deleted)").unwrap_or(self.path)).as_ref()
    }
}

/// Where each record of a run of whole records lies.
pub(crate) fn entries(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut position = 0;
    std::iter::from_fn(move || {
        let size = Cursor::at(bytes, position + 6).u16().filter(|&size| usize::from(size) >= HEADER_SIZE)?;
        let entry = Cursor::at(bytes, position).skip(size.into())?;
        position = entry.end;
        Some(entry)
    })
}

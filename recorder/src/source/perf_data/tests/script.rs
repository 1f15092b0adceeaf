//! Assembles a perf.data, for what a test machine's perf cannot be made to write.

use perf_event_open_sys::bindings as sys;

pub const CPU_CLOCK: (u32, u64) = (sys::PERF_TYPE_SOFTWARE, 0);
pub const PAGE_FAULTS: (u32, u64) = (sys::PERF_TYPE_SOFTWARE, 2);
pub const CYCLES: (u32, u64) = (sys::PERF_TYPE_HARDWARE, 0);

pub fn words(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

pub fn record(kind: u32, misc: u32, body: &[u8]) -> Vec<u8> {
    let header = u64::from(kind) | u64::from(misc) << 32 | (8 + body.len() as u64) << 48;
    [&header.to_le_bytes(), body].concat()
}

fn padded(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize((text.len() + 1).next_multiple_of(8), 0);
    bytes
}

fn task(pid: u32) -> u64 {
    u64::from(pid) << 32 | u64::from(pid)
}

fn side_band(kind: u32, misc: u32, (time, pid): (u64, u32), body: &[u8]) -> Vec<u8> {
    record(kind, misc, &[body, &words(&[task(pid), time, 0])].concat())
}

fn attributes((kind, config): (u32, u64)) -> Vec<u8> {
    let fields = sys::PERF_SAMPLE_IDENTIFIER
        | sys::PERF_SAMPLE_IP
        | sys::PERF_SAMPLE_TID
        | sys::PERF_SAMPLE_TIME
        | sys::PERF_SAMPLE_PERIOD;
    let (hertz, user_only_by_frequency_with_ids) = (1000, 1 << 5 | 1 << 10 | 1 << 18);
    words(&[
        u64::from(kind) | 64 << 32,
        config,
        hertz,
        fields.into(),
        0,
        user_only_by_frequency_with_ids,
        0,
        0,
    ])
}

/// A recording in pipe mode. The events' ids count from 1.
pub fn pipe(events: &[((u32, u64), &str)], records: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = [&crate::source::perf_data::MAGIC[..], &words(&[16])].concat();
    let mut names = words(&[12, events.len() as u64]);
    for (id, &(event, name)) in (1..).zip(events) {
        bytes.extend(record(64, 0, &[attributes(event), words(&[id])].concat()));
        names.extend([words(&[(padded(name).len() as u64) << 32]), padded(name)].concat());
    }
    [bytes, record(80, 0, &names), records.concat()].concat()
}

/// A recording of a clock in file mode, with no features.
pub fn file(records: &[Vec<u8>]) -> Vec<u8> {
    let data = records.concat();
    let header = words(&[104, 80, 104, 80, 184, data.len() as u64, 0, 0, 0, 0, 0, 0]);
    [&crate::source::perf_data::MAGIC[..], &header, &attributes(CPU_CLOCK), &words(&[0, 0]), &data].concat()
}

pub fn sample_of(id: u64, time: u64, pid: u32, period: u64) -> Vec<u8> {
    record(
        sys::PERF_RECORD_SAMPLE,
        sys::PERF_RECORD_MISC_USER,
        &words(&[id, 0x1800, task(pid), time, period]),
    )
}

/// At address 0x1800.
pub fn sample(time: u64, pid: u32) -> Vec<u8> {
    sample_of(1, time, pid, 1_000_000)
}

pub fn exec(time: u64, pid: u32, name: &str) -> Vec<u8> {
    let body = [words(&[task(pid)]), padded(name)].concat();
    side_band(sys::PERF_RECORD_COMM, sys::PERF_RECORD_MISC_COMM_EXEC, (time, pid), &body)
}

pub fn exit(time: u64, pid: u32) -> Vec<u8> {
    side_band(sys::PERF_RECORD_EXIT, 0, (time, pid), &words(&[pid.into(), pid.into(), time]))
}

/// The older kind of mapping, from 0x1000 to 0x2000.
pub fn mmap(time: u64, pid: u32, path: &str) -> Vec<u8> {
    let body = [words(&[task(pid), 0x1000, 0x1000, 0]), padded(path)].concat();
    side_band(sys::PERF_RECORD_MMAP, sys::PERF_RECORD_MISC_USER, (time, pid), &body)
}

pub fn round() -> Vec<u8> {
    record(68, 0, &[])
}

pub fn whole_cpus() -> Vec<u8> {
    record(73, 0, &words(&[1, u64::MAX, 0, 0]))
}

/// The start of a zstd frame with a window of 1 KiB.
pub const FRAME: [u8; 6] = [0x28, 0xb5, 0x2f, 0xfd, 0, 0];

/// A zstd block that stores `bytes` as they are.
pub fn block(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() << 3).to_le_bytes()[..3], bytes].concat()
}

pub fn compressed(piece: &[u8]) -> Vec<u8> {
    record(81, 0, piece)
}

pub fn compressed_and_padded(piece: &[u8]) -> Vec<u8> {
    record(83, 0, &[&words(&[piece.len() as u64]), piece, &[0; 7][..(8 - piece.len() % 8) % 8]].concat())
}

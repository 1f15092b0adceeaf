//! Reads `/proc`. A process may end at any moment, so nothing here is an error.

use std::fs::{self, File};
use std::io::Read;
use std::sync::{Arc, OnceLock};

use forkprof_profile::model::ResourceUsage;
use rustc_hash::{FxHashMap, FxHashSet};

use super::records::MapRequest;
use crate::ids::{Pid, Task, Tid};
use crate::record::Snapshot;

/// A command line is cut after this many bytes.
const MAX_COMMAND_LINE: u64 = 256 << 10;

/// In a pid namespace that has not mounted its own `/proc`, our pids there are other processes'.
pub(crate) fn has_our_pids() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| {
        fs::read_link("/proc/self").is_ok_and(|own| own.as_os_str() == &*std::process::id().to_string())
    })
}

fn path(pid: Pid, file: &str) -> Option<String> {
    has_our_pids().then(|| format!("/proc/{pid}/{file}"))
}

pub(super) fn thread_path(Task { pid, tid }: Task, file: &str) -> Option<String> {
    has_our_pids().then(|| format!("/proc/{pid}/task/{}/{file}", tid.0))
}

pub(crate) fn read(pid: Pid, file: &str) -> Option<Vec<u8>> {
    fs::read(path(pid, file)?).ok()
}

/// Empty until exec has set the arguments up, and again once the process exits.
pub(crate) fn arguments(pid: Pid) -> Option<Vec<String>> {
    let mut bytes = Vec::with_capacity(4096);
    File::open(path(pid, "cmdline")?).ok()?.take(MAX_COMMAND_LINE).read_to_end(&mut bytes).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    Some(text.split_terminator('\0').map(String::from).collect())
}

/// A thread's CPU time, its time in run queues and its count of time slices, for reading again and again.
pub(crate) fn schedstat(task: Task) -> Option<File> {
    File::open(thread_path(task, "schedstat")?).ok()
}

/// `/proc/PID/status`.
pub(crate) struct Status(String);

impl Status {
    pub fn of(pid: Pid) -> Option<Self> {
        Some(Self(String::from_utf8_lossy(&read(pid, "status")?).into_owned()))
    }

    /// The numbers on the line of this name.
    pub fn numbers(&self, name: &str) -> impl Iterator<Item = u64> {
        let line = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        line.unwrap_or_default().split_ascii_whitespace().map_while(|field| field.parse().ok())
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.numbers(name).next()
    }
}

/// The start of a `stat` file.
pub(crate) struct Stat {
    pub name: Arc<str>,
    pub parent: Pid,
    pub has_exited: bool,
    /// As it is while it waits for a disk.
    pub is_uninterruptible: bool,
}

impl Stat {
    pub fn of(Task { pid, tid }: Task) -> Option<Self> {
        let bytes = read(pid, &format!("task/{}/stat", tid.0))?;
        let text = String::from_utf8_lossy(&bytes);
        let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
        let mut fields = rest.split_ascii_whitespace();
        let (state, parent) = (fields.next()?, Pid(fields.next()?.parse().ok()?));
        let has_exited = matches!(state, "Z" | "X");
        Some(Self { name: name.into(), parent, has_exited, is_uninterruptible: state == "D" })
    }

    pub fn of_leader(pid: Pid) -> Option<Self> {
        Self::of(Task { pid, tid: pid.leader() })
    }
}

/// A live process with no mappings yet, and its `maps` file.
pub(crate) fn snapshot(pid: Pid) -> Option<(Snapshot, Vec<u8>)> {
    let Stat { name, parent, .. } = Stat::of_leader(pid)?;
    let running =
        |tid| Stat::of(Task { pid, tid }).filter(|stat| !stat.has_exited).map(|stat| (tid, stat.name));
    let threads: Vec<_> = threads(pid).filter_map(running).collect();
    // A leader that has exited shows no mappings; its other threads do.
    let maps = read(pid, &format!("task/{}/maps", threads.first()?.0.0)).unwrap_or_default();
    Some((Snapshot { pid, parent, name, threads, mappings: Vec::new() }, maps))
}

/// The fields of a process's `stat` that have these numbers in proc(5).
fn stat_fields<const N: usize>(pid: Pid, numbers: [usize; N]) -> Option<[u64; N]> {
    let stat = read(pid, "stat")?;
    let stat = String::from_utf8_lossy(&stat);
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_ascii_whitespace().collect();
    let values = numbers.iter().map(|number| fields.get(number - 3)?.parse().ok());
    values.collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn clock_tick_ns() -> Option<u64> {
    Some(super::time::SECOND / nix::unistd::sysconf(nix::unistd::SysconfVar::CLK_TCK).ok()?? as u64)
}

/// How long ago the process was forked.
pub(crate) fn age_ns(pid: Pid) -> Option<u64> {
    let [start] = stat_fields(pid, [22])?;
    super::time::since_boot().checked_sub(start * clock_tick_ns()?)
}

/// What a process and its descendants have used so far, with the children that they have waited for.
/// `None` once it has ended, since its figures then leave the tree.
pub(crate) fn usage_of_tree(root: Pid) -> Option<ResourceUsage> {
    let (tick_us, mut sum) = (clock_tick_ns()? / 1000, ResourceUsage::default());
    for pid in tree([root]) {
        let fields = stat_fields(pid, [10, 11, 12, 13, 14, 15, 16, 17]);
        let peak_kib = Status::of(pid).and_then(|status| status.number("VmHWM"));
        if pid == root && peak_kib.is_none() {
            return None;
        }
        let [minor, childrens_minor, major, childrens_major, user, system, childrens_user, childrens_system] =
            fields.unwrap_or_default();
        sum.add(ResourceUsage {
            user_us: (user + childrens_user) * tick_us,
            system_us: (system + childrens_system) * tick_us,
            minor_faults: minor + childrens_minor,
            major_faults: major + childrens_major,
            peak_resident_kib: peak_kib.unwrap_or(0),
            peak_is_upper_bound: false,
        });
    }
    Some(sum)
}

fn numbered_entries(folder: &str) -> impl Iterator<Item = u32> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

pub(crate) fn threads(pid: Pid) -> impl Iterator<Item = Tid> {
    numbered_entries(&format!("/proc/{pid}/task")).map(Tid)
}

pub(crate) fn descriptors(pid: Pid) -> impl Iterator<Item = u32> {
    numbered_entries(&format!("/proc/{pid}/fd"))
}

/// The ids of the mounts in our namespace.
pub(crate) fn own_mounts() -> FxHashSet<u64> {
    let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    String::from_utf8_lossy(&table).lines().filter_map(|line| line.split(' ').next()?.parse().ok()).collect()
}

/// Each process's children.
pub(crate) fn children() -> FxHashMap<Pid, Vec<Pid>> {
    let mut children: FxHashMap<Pid, Vec<Pid>> = FxHashMap::default();
    for pid in numbered_entries("/proc").map(Pid) {
        if let Some(stat) = Stat::of_leader(pid) {
            children.entry(stat.parent).or_default().push(pid);
        }
    }
    children
}

/// `roots` and all their descendants, less the recorder itself.
pub(crate) fn tree(roots: impl IntoIterator<Item = Pid>) -> Vec<Pid> {
    let (own, children) = (Pid(std::process::id()), children());
    let (mut tree, mut seen) = (Vec::new(), FxHashSet::from_iter([own]));
    tree.extend(roots.into_iter().filter(|&pid| seen.insert(pid)));
    let mut next = 0;
    while let Some(pid) = tree.get(next).copied() {
        tree.extend(children.get(&pid).into_iter().flatten().filter(|&&child| seen.insert(child)));
        next += 1;
    }
    tree
}

/// The lines of a `maps` file, as the records that the kernel would have written for them.
pub(crate) fn mappings(pid: Pid, maps: &[u8]) -> impl Iterator<Item = MapRequest<'_>> {
    maps.split(|&byte| byte == b'\n').filter_map(move |line| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || std::str::from_utf8(fields.next()?).ok();
        let hex = |field: &str| u64::from_str_radix(field, 16).ok();
        let ((start, end), permissions, offset) = (text()?.split_once('-')?, text()?, text()?);
        let ((major, minor), inode) = (text()?.split_once(':')?, text()?);
        Some(MapRequest {
            task: Task { pid, tid: pid.leader() },
            addresses: hex(start)?..hex(end)?,
            file_offset: hex(offset)?,
            is_executable: permissions.contains('x'),
            device: (hex(major)? as u32, hex(minor)? as u32),
            inode: inode.parse().ok()?,
            generation: 0,
            build_id: &[],
            path: fields.next().unwrap_or_default().trim_ascii_start(),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_maps_line_keeps_the_spaces_of_its_path() {
        let maps =
            b"1000-3000 r-xp 00001000 fe:01 77      /a b/c (deleted)\n4000-5000 rw-p 00000000 00:00 0 \n";
        let [file, memory] = &mappings(Pid(1), maps).collect::<Vec<_>>()[..] else { panic!() };
        assert_eq!(
            (&file.addresses, file.file_offset, file.device, file.inode),
            (&(0x1000..0x3000), 0x1000, (254, 1), 77)
        );
        assert_eq!(file.plain_path().to_str(), Some("/a b/c"));
        assert!(file.is_executable && !file.is_anonymous() && !memory.is_executable && memory.is_anonymous());
    }
}

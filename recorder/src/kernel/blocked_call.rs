//! Tells what a blocked thread is waiting for, from the system call that `/proc` shows to its owner.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileTypeExt;

use forkprof_profile::model::WaitKind;
use nix::time::ClockId;

use super::process_memory::read_memory;
use super::procfs;
use super::time::{self, MILLISECOND, SECOND};
use crate::cursor::words;
use crate::ids::Task;
use crate::record::{Blockage, Deadline};

/// A `poll` of more descriptors than this is not examined.
const MOST_POLLED: u64 = 4;
/// Stands for the number of a call while the thread is in none: it is stopped, or in a page fault.
const NO_CALL: i64 = -1;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct BlockedCall {
    number: i64,
    pub arguments: [u64; 6],
    pub sp: u64,
    pub pc: u64,
}

impl BlockedCall {
    /// `None` if that may not be read. The inner `None` is for a thread that is running, or could be.
    pub fn of(task: Task) -> Option<Option<Self>> {
        let mut line = [0; 256];
        let length = File::open(procfs::thread_path(task, "syscall")?).ok()?.read(&mut line).ok()?;
        match str::from_utf8(&line[..length]).ok()?.trim_end() {
            "running" => Some(None),
            line => Self::parse(line).map(Some),
        }
    }

    fn parse(line: &str) -> Option<Self> {
        let (number, rest) = line.split_once(' ')?;
        let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let words: Vec<_> = rest.split(' ').map(hex).collect::<Option<_>>()?;
        let (arguments, &[sp, pc]) = words.split_last_chunk()?;
        Some(Self {
            number: number.parse().ok()?,
            arguments: arguments.try_into().unwrap_or_default(),
            sp,
            pc,
        })
    }

    pub fn blockage(&self, task: Task) -> Blockage {
        Blockage { kind: self.kind(task), deadline: self.deadline(task) }
    }

    fn kind(&self, task: Task) -> WaitKind {
        use libc::*;
        let [first, second, ..] = self.arguments;
        #[allow(non_upper_case_globals)]
        match self.number {
            SYS_nanosleep | SYS_clock_nanosleep => WaitKind::Sleep,
            SYS_wait4 | SYS_waitid | SYS_clone | SYS_clone3 | old::VFORK => WaitKind::Child,
            SYS_futex | SYS_futex_waitv | SYS_flock | SYS_fcntl | SYS_semop | SYS_semtimedop => {
                WaitKind::Lock
            }
            SYS_pselect6 | old::SELECT if first == 0 => WaitKind::Sleep,
            SYS_pselect6 | old::SELECT if first == 1 => file_kind(task, 0),
            SYS_ppoll | old::POLL if second == 0 => WaitKind::Sleep,
            SYS_ppoll | old::POLL => polled_kind(task, first, second).unwrap_or(WaitKind::Poll),
            SYS_pselect6 | old::SELECT | SYS_epoll_pwait | SYS_epoll_pwait2 | old::EPOLL_WAIT => {
                WaitKind::Poll
            }
            SYS_accept | SYS_accept4 | SYS_connect | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg
            | SYS_sendto | SYS_sendmsg | SYS_sendmmsg => WaitKind::Socket,
            SYS_read | SYS_readv | SYS_pread64 | SYS_preadv | SYS_preadv2 | SYS_write | SYS_writev
            | SYS_pwrite64 | SYS_pwritev | SYS_pwritev2 | SYS_splice | SYS_vmsplice | SYS_tee => {
                file_kind(task, first)
            }
            SYS_fsync | SYS_fdatasync | SYS_sync | SYS_syncfs | SYS_sync_file_range | SYS_msync
            | SYS_fallocate | SYS_ftruncate | SYS_copy_file_range | SYS_io_getevents => WaitKind::Disk,
            // These may also wait for a pipe's other end or a signal, but then they can be interrupted.
            NO_CALL
            | SYS_openat
            | SYS_close
            | SYS_newfstatat
            | SYS_statx
            | SYS_getdents64
            | SYS_unlinkat
            | SYS_renameat2
            | SYS_mkdirat
            | SYS_execve
            | old::RENAME
            | old::UNLINK
            | old::MKDIR
            | old::RMDIR
                if procfs::Stat::of(task).is_some_and(|stat| stat.is_uninterruptible) =>
            {
                WaitKind::Disk
            }
            _ => WaitKind::Other,
        }
    }

    fn deadline(&self, task: Task) -> Option<Deadline> {
        use libc::*;
        let [first, second, third, fourth, fifth, _] = self.arguments;
        let ms = |count: u64| u64::try_from(count as i32).ok().map(|ms| Deadline::After(ms * MILLISECOND));
        let after = |address| read_time(task, address, 1).map(Deadline::After);
        let at = |clock, address| {
            time::upcoming(ClockId::from_raw(clock), read_time(task, address, 1)?).map(Deadline::At)
        };
        #[allow(non_upper_case_globals)]
        match self.number {
            SYS_nanosleep => after(first),
            SYS_clock_nanosleep if !matches!(first as i32, CLOCK_REALTIME | CLOCK_MONOTONIC) => None,
            SYS_clock_nanosleep if second as i32 & TIMER_ABSTIME != 0 => at(first as i32, third),
            SYS_clock_nanosleep | SYS_ppoll | SYS_rt_sigtimedwait => after(third),
            SYS_futex => match (second as i32 & FUTEX_CMD_MASK, second as i32 & FUTEX_CLOCK_REALTIME) {
                (FUTEX_WAIT, _) => after(fourth),
                (FUTEX_WAIT_BITSET, 0) => at(CLOCK_MONOTONIC, fourth),
                (FUTEX_WAIT_BITSET, _) => at(CLOCK_REALTIME, fourth),
                _ => None,
            },
            SYS_epoll_pwait2 => after(fourth),
            SYS_pselect6 => after(fifth),
            old::SELECT => read_time(task, fifth, 1000).map(Deadline::After),
            old::POLL => ms(third),
            SYS_epoll_pwait | old::EPOLL_WAIT => ms(fourth),
            _ => None,
        }
    }
}

/// Calls that only x86-64 has. Elsewhere their numbers match no call.
mod old {
    const BASE: i64 = if cfg!(target_arch = "x86_64") { 0 } else { i64::MIN };
    pub const POLL: i64 = BASE + 7;
    pub const SELECT: i64 = BASE + 23;
    pub const VFORK: i64 = BASE + 58;
    pub const RENAME: i64 = BASE + 82;
    pub const MKDIR: i64 = BASE + 83;
    pub const RMDIR: i64 = BASE + 84;
    pub const UNLINK: i64 = BASE + 87;
    pub const EPOLL_WAIT: i64 = BASE + 232;
}

/// Seconds, and then a count of `unit_ns`.
fn read_time(task: Task, address: u64, unit_ns: u64) -> Option<u64> {
    let mut bytes = [0; 16];
    (address != 0 && read_memory(task.tid, address, &mut bytes) == Ok(bytes.len())).then_some(())?;
    let mut parts = words(&bytes);
    parts.next()?.checked_mul(SECOND)?.checked_add(parts.next()?.checked_mul(unit_ns)?)
}

fn file_kind(task: Task, descriptor: u64) -> WaitKind {
    let path = procfs::thread_path(task, &format!("fd/{}", descriptor as u32));
    // The link tells most kinds with no question to a file system, which may be the one that hangs.
    match path.as_ref().and_then(|path| fs::read_link(path).ok()).as_ref().and_then(|link| link.to_str()) {
        None => WaitKind::Unknown,
        Some(link) if link.starts_with("pipe:") => WaitKind::Pipe,
        Some(link) if link.starts_with("socket:") => WaitKind::Socket,
        Some("anon_inode:[timerfd]") => WaitKind::Sleep,
        Some("anon_inode:[pidfd]") => WaitKind::Child,
        Some("anon_inode:[eventfd]") => WaitKind::Lock,
        Some(link) if link.starts_with("anon_inode:") => WaitKind::Other,
        Some(_) if procfs::Stat::of(task).is_some_and(|stat| stat.is_uninterruptible) => WaitKind::Disk,
        Some(_) => match path.and_then(|path| fs::metadata(path).ok()).map(|file| file.file_type()) {
            Some(file) if file.is_fifo() => WaitKind::Pipe,
            Some(file) if file.is_char_device() => WaitKind::Other,
            _ => WaitKind::Disk,
        },
    }
}

/// The kind of the descriptors in an array of `pollfd`, if they are few and alike.
fn polled_kind(task: Task, address: u64, count: u64) -> Option<WaitKind> {
    let mut bytes = [0; 8 * MOST_POLLED as usize];
    let bytes = bytes.get_mut(..usize::try_from(count.checked_mul(8)?).ok()?)?;
    (read_memory(task.tid, address, bytes) == Ok(bytes.len())).then_some(())?;
    let mut kinds = words(bytes).filter(|&entry| entry as i32 >= 0).map(|entry| file_kind(task, entry));
    kinds.next().filter(|&first| kinds.all(|kind| kind == first))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_has_no_arguments_outside_a_call() {
        let call = BlockedCall { number: 61, arguments: [1, 2, 3, 4, 5, 6], sp: 0x7ff0, pc: 0x401a };
        assert_eq!(BlockedCall::parse("61 0x1 0x2 0x3 0x4 0x5 0x6 0x7ff0 0x401a"), Some(call));
        let fault = BlockedCall { number: NO_CALL, arguments: [0; 6], sp: 0x7ff0, pc: 0x401a };
        assert_eq!(BlockedCall::parse("-1 0x7ff0 0x401a"), Some(fault));
        assert_eq!(BlockedCall::parse("61 0x1"), None);
    }
}

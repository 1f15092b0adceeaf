//! Lets the threads that must keep up with the kernel run ahead of a busy command.

/// The first version of the kernel's `struct sched_attr`.
#[repr(C)]
#[derive(Default)]
struct Scheduling {
    size: u32,
    policy: u32,
    flags: u64,
    nice: i32,
    priority: u32,
    runtime_ns: u64,
    deadline_ns: u64,
    period_ns: u64,
}

const HIGHEST: i32 = -20;
/// From Linux 6.12, a thread that asks for short slices is woken sooner. That needs no privilege.
const SHORT_SLICE_NS: u64 = 100_000;

/// Applies to the calling thread and those that it starts, so it is never for the one that runs commands.
///
/// All other busy threads need it: one that waits for a CPU while it holds the kernel's lock on our
/// memory would stop the drain.
pub fn raise_priority() {
    let set = |nice| Scheduling { nice, runtime_ns: SHORT_SLICE_NS, ..Scheduling::default() }.apply();
    if !set(HIGHEST) {
        // SAFETY: the call takes no pointer.
        set(unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) });
    }
}

/// Where it is permitted, lets the calling thread preempt every ordinary one the moment that it wakes.
pub(super) fn try_real_time() -> bool {
    Scheduling { policy: libc::SCHED_FIFO as u32, priority: 1, ..Scheduling::default() }.apply()
}

impl Scheduling {
    fn apply(self) -> bool {
        let scheduling = Self { size: size_of::<Self>() as u32, ..self };
        // SAFETY: the kernel reads `size` bytes, from a live value of that size.
        unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const scheduling, 0) == 0 }
    }
}

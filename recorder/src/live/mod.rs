//! A live recording: the events on a process tree, and the threads that serve them.
//!
//! ```text
//! rings of samples ─▶ drain ─┐
//! side-band rings  ─▶ scout ◀┘─▶ track ─▶ events
//! ```

mod attach;
#[cfg(feature = "bench")]
pub mod bench;
mod children;
mod control;
mod drain;
mod inheritance;
mod launch;
mod priority;
mod schedule;
mod scout;
mod signals;
mod track;

use std::marker::PhantomData;
use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam_channel::Sender;
use nix::sys::eventfd::EventFd;

pub use control::{Channel, Control};
pub use launch::Outcome;
pub use priority::raise_priority;
pub use schedule::{Delay, Schedule};
pub(crate) use scout::open_mapped;
pub use signals::Signals;

use crate::error::Error;
use crate::event::{Event, Setup};
use crate::ids::Pid;
use crate::perf::{self, Plan, Rings, Taps};
use crate::record::Body;
use crate::tracker::{Content, Tracker, TrackerOptions};
use crate::{machine, procfs, time};
use children::Children;
use drain::Drain;
use inheritance::Inheritance;
use schedule::Timetable;
use scout::{Processes, Scout, ScoutHandle};
use track::Track;

/// A 48 KiB stack fits with room to spare, and the sample stays within a record's 64 KiB.
pub const DEFAULT_STACK_SIZE: u32 = 60 << 10;
pub const MAX_STACK_SIZE: u32 = 63 << 10;
pub const DEFAULT_RATE: u32 = 1000;
/// The kernel's timers go no faster.
pub const MAX_RATE: u32 = 100_000;
const BATCH_QUEUE_LENGTH: usize = 256;

pub struct Options {
    pub name: String,
    /// Samples a second.
    pub rate: u32,
    /// How many bytes of each stack are copied.
    pub stack_size: u32,
    /// Whether the session is for [`Session::follow`], and not for [`Session::run`].
    pub attaches: bool,
    pub wait_children: bool,
    pub off_cpu: bool,
    pub memory: bool,
    /// Ask runtimes to describe their code, and clean up after them.
    pub jit: bool,
    pub schedule: Schedule,
    pub content: Content,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            name: String::new(),
            rate: DEFAULT_RATE,
            stack_size: DEFAULT_STACK_SIZE,
            attaches: false,
            wait_children: false,
            off_cpu: false,
            memory: false,
            jit: false,
            schedule: Schedule::default(),
            content: Content::default(),
        }
    }
}

pub struct Session<'a> {
    taps: Arc<Taps>,
    scout: ScoutHandle,
    signals: &'a Signals,
    timetable: Timetable,
    children: Children,
    jit: bool,
    stop: Arc<EventFd>,
    threads: Vec<JoinHandle<()>>,
    /// Only the children of the thread that opened the events inherit them.
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl<'a> Session<'a> {
    /// Does all that the kernel can refuse. `events` gets the recording, in batches.
    pub fn start(options: Options, signals: &'a Signals, events: Sender<Vec<Event>>) -> Result<Self, Error> {
        Inheritance::original().raise_own_limits();
        let (rings, plan) = open_rings(&options)?;
        let taps = Arc::new(Taps::new(plan, rings.owners()));
        let (scout, requests) = ScoutHandle::new()?;
        let (stop, bell) = (scout::new_bell()?, scout.bell());
        let setup = Setup {
            name: options.name,
            source: if options.attaches { "attach" } else { "launch" }.into(),
            interval_ns: plan.interval_ns,
            kernel_sampled: plan.kernel,
            off_cpu: options.off_cpu,
            jit: options.jit,
            ..machine::setup()
        };
        let _ = events.send(vec![Event::Start(Box::new(setup))]);
        if !plan.start_at_exec {
            scout.tell(Body::Sampling { on: false });
        }
        if plan.window() < options.stack_size {
            let kib = plan.window() >> 10;
            scout.tell(Body::Note(format!(
                "locked memory allowed a stack window of only {kib} KiB; raise `ulimit -l`"
            )));
        }
        if !procfs::has_our_pids() {
            let note =
                "command lines are missing, since /proc is not that of this pid namespace; mount its own";
            scout.tell(Body::Note(note.into()));
        }
        let mut session = Self {
            taps: taps.clone(),
            scout: scout.clone(),
            signals,
            timetable: Timetable::new(options.schedule),
            children: Children::new(options.wait_children)?,
            jit: options.jit,
            stop: stop.clone(),
            threads: Vec::new(),
            _stays_on_its_thread: PhantomData,
        };

        let tracker_options = TrackerOptions {
            content: options.content,
            interval_ns: plan.interval_ns,
            kernel_sampled: plan.kernel,
            has_switches: true,
            off_cpu: options.off_cpu,
            own_pid: Some(Pid(std::process::id())),
        };
        let (batch_sender, batches) = crossbeam_channel::bounded(BATCH_QUEUE_LENGTH);
        let (stranger_sender, strangers) = crossbeam_channel::unbounded();
        let processes = Processes::new(options.jit, options.memory);
        let Rings { samples, side_band } = rings;
        let drain = Drain { rings: samples, taps: taps.clone(), stop, scout };
        session.spawn("drain", move || drain.run())?;
        session.spawn("scout", move || {
            Scout { rings: side_band, taps, processes, bell, requests, strangers, batches: batch_sender }
                .run();
        })?;
        session.spawn("track", move || {
            Track {
                plan,
                tracker: Tracker::new(tracker_options),
                batches,
                events,
                strangers: stranger_sender,
            }
            .run();
        })?;
        // Last, so that the threads above do not inherit the events.
        if !options.attaches {
            session.taps.follow_own_children()?;
        }
        Ok(session)
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        let thread = std::thread::Builder::new().name(name.into()).spawn(|| {
            raise_priority();
            work();
        });
        self.threads.push(thread.map_err(Error::system("start a thread"))?);
        Ok(())
    }

    /// Ends the recording, and returns once its last event has been sent.
    pub fn finish(mut self) -> Result<(), Error> {
        self.stop_threads()
    }

    fn stop_threads(&mut self) -> Result<(), Error> {
        self.stop.write(1).map_err(Error::system("stop the recording"))?;
        let failures = self.threads.drain(..).filter_map(|thread| thread.join().err()).count();
        let cause = || std::io::Error::other("one of its threads failed; please report this as a bug");
        if failures == 0 {
            Ok(())
        } else {
            Err(Error::System { action: "finish the recording", cause: cause() })
        }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        let _ = self.stop_threads();
    }
}

/// The highest rate that this kernel allows now.
pub fn max_rate() -> u32 {
    machine::perf_setting("max_sample_rate").map_or(MAX_RATE, |cap| cap.clamp(1, MAX_RATE.into()) as u32)
}

fn open_rings(options: &Options) -> Result<(Rings, Plan), Error> {
    let rate = options.rate.clamp(1, MAX_RATE);
    let max_rate = max_rate();
    if rate > max_rate {
        return Err(Error::RateCap { rate, cap: max_rate.into() });
    }
    let kernel = perf::may_sample_kernel()?;
    let rings = Rings::open(rate)?;
    let plan = Plan {
        interval_ns: time::SECOND / u64::from(rate),
        max_rate,
        stack_size: options.stack_size.min(MAX_STACK_SIZE),
        sample_ring_size: rings.sample_ring_size(),
        kernel,
        off_cpu: options.off_cpu,
        start_at_exec: !options.attaches && !options.schedule.may_pause(),
        with_ids: options.attaches,
    };
    Ok((rings, plan))
}

/// What this machine lets this user record.
#[non_exhaustive]
pub struct Diagnosis {
    pub os: String,
    pub cpu_count: usize,
    pub paranoid: Option<i64>,
    pub max_rate: Option<i64>,
    /// In bytes; `None` if unlimited.
    pub memlock_limit: Option<u64>,
    pub access: Result<Access, Error>,
}

#[non_exhaustive]
pub struct Access {
    pub kernel_stacks: bool,
    /// In bytes, for each CPU.
    pub ring_size: usize,
    pub stack_window: u32,
}

/// Opens what a recording with default options would, and closes it again.
pub fn diagnose() -> Diagnosis {
    let max_rate = machine::perf_setting("max_sample_rate");
    let rate = max_rate.map_or(DEFAULT_RATE, |cap| cap.clamp(1, DEFAULT_RATE.into()) as u32);
    let access = open_rings(&Options { rate, ..Options::default() }).and_then(|(rings, plan)| {
        Taps::new(plan, rings.owners()).follow_own_children()?;
        Ok(Access {
            kernel_stacks: plan.kernel,
            ring_size: plan.sample_ring_size,
            stack_window: plan.window(),
        })
    });
    Diagnosis {
        os: machine::os(),
        cpu_count: machine::online_cpus().len(),
        paranoid: machine::perf_setting("paranoid"),
        max_rate,
        memlock_limit: machine::memlock_limit(),
        access,
    }
}

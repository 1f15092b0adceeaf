//! The perf events of a live recording, and the threads that turn their records into events.

use std::marker::PhantomData;
use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam_channel::Sender;
use nix::sys::eventfd::EventFd;

use super::drain::Drain;
use super::options::{Options, open_rings};
use super::priority::raise_priority;
use super::scout::{self, Processes, Request, Scout, ScoutHandle};
use super::track::Track;
use crate::error::Error;
use crate::event::{Event, Setup};
use crate::ids::Pid;
use crate::kernel::{Rings, TreeEvents, machine, procfs};
use crate::record::Body;
use crate::tracker::{Tracker, TrackerOptions};

const BATCH_QUEUE_LENGTH: usize = 256;

pub(super) struct Pipeline {
    perf_events: Arc<TreeEvents>,
    scout: ScoutHandle,
    stop: Arc<EventFd>,
    threads: Vec<JoinHandle<()>>,
    /// Only the children of the thread that opened the events inherit them.
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl Pipeline {
    pub fn start(options: &Options, events: Sender<Vec<Event>>) -> Result<Self, Error> {
        let (rings, plan) = open_rings(options)?;
        let perf_events = Arc::new(TreeEvents::new(plan, rings.owners()));
        let (scout, requests) = ScoutHandle::new()?;
        let (stop, bell) = (scout::new_bell()?, scout.bell());
        let setup = Setup {
            name: options.name.clone(),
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
        let mut pipeline = Self {
            perf_events: perf_events.clone(),
            scout: scout.clone(),
            stop: stop.clone(),
            threads: Vec::new(),
            _stays_on_its_thread: PhantomData,
        };

        let tracker_options = TrackerOptions {
            content: options.content.clone(),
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
        let drain = Drain { rings: samples, perf_events: perf_events.clone(), stop, scout };
        pipeline.spawn("drain", move || drain.run())?;
        pipeline.spawn("scout", move || {
            Scout {
                rings: side_band,
                perf_events,
                processes,
                bell,
                requests,
                strangers,
                batches: batch_sender,
            }
            .run();
        })?;
        pipeline.spawn("track", move || {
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
            pipeline.perf_events.follow_own_children()?;
        }
        Ok(pipeline)
    }

    pub fn perf_events(&self) -> &TreeEvents {
        &self.perf_events
    }

    /// Puts a record in the stream, as of now.
    pub fn tell(&self, body: Body) {
        self.scout.tell(body);
    }

    /// Learns a running process and its descendants from `/proc`, and returns when that is done.
    pub fn adopt(&self, root: Pid) {
        let (done, is_done) = crossbeam_channel::bounded(1);
        self.scout.ask(Request::Adopt(vec![root], done));
        // If the thread has died, `finish` says so.
        let _ = is_done.recv();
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

impl Drop for Pipeline {
    fn drop(&mut self) {
        let _ = self.stop_threads();
    }
}

//! The thread that reads the side-band rings, and at once fetches what their records point to:
//! mapped files, command lines and JIT files, any of which may be gone a millisecond later.

mod bursts;
mod catch_up;
mod echoes;
mod leftovers;
mod opener;
mod perf_map;
mod polling;
mod processes;
mod rest;
mod tail;

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::drain::Chunk;
use super::track::Batch;
use crate::error::Error;
use crate::ids::Pid;
use crate::kernel::records::{Parsed, entries};
use crate::kernel::time::{self, MILLISECOND};
use crate::kernel::{Ring, TreeEvents};
use crate::record::{Body, Record};
use bursts::Bursts;
use echoes::Echoes;
use polling::Polling;
pub(super) use processes::Processes;
use rest::Rest;

/// A record reaches its ring a moment after the time that it bears.
const LATENESS_NS: u64 = 2 * MILLISECOND;
/// With less room than this, a mapping with a long path may have been dropped.
const NEARLY_FULL: usize = 1024;
const QUEUE_LENGTH: usize = 256;

pub(super) enum Request {
    /// The rings of samples have been emptied up to `until`. `mappings` are the records of data mappings.
    Flush {
        chunks: Vec<Chunk>,
        mappings: Vec<u8>,
        until: u64,
        is_last: bool,
    },
    Pass(Record),
    /// Learn these processes and their descendants from `/proc`, and then answer.
    Adopt(Vec<Pid>, Sender<()>),
}

#[derive(Clone)]
pub(super) struct ScoutHandle {
    requests: Sender<Request>,
    bell: Arc<EventFd>,
}

impl ScoutHandle {
    pub fn new() -> Result<(Self, Receiver<Request>), Error> {
        let (requests, receiver) = crossbeam_channel::bounded(QUEUE_LENGTH);
        Ok((Self { requests, bell: new_bell()? }, receiver))
    }

    pub fn bell(&self) -> Arc<EventFd> {
        self.bell.clone()
    }

    /// Tells whether the scout is still there.
    pub fn ask(&self, request: Request) -> bool {
        self.requests.send(request).is_ok() && self.bell.write(1).is_ok()
    }

    /// Puts a record in the stream, as of now.
    pub fn tell(&self, body: Body) {
        self.ask(Request::Pass(Record { time: time::now(), body }));
    }
}

pub(super) fn new_bell() -> Result<Arc<EventFd>, Error> {
    let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
    EventFd::from_flags(flags).map(Arc::new).map_err(Error::system("create an eventfd"))
}

pub(super) struct Scout {
    pub rings: Vec<Ring>,
    pub perf_events: Arc<TreeEvents>,
    pub processes: Processes,
    pub bell: Arc<EventFd>,
    pub requests: Receiver<Request>,
    pub strangers: Receiver<Pid>,
    pub batches: Sender<Batch>,
}

/// What follows the records as they are read.
struct Watch {
    bursts: Bursts,
    polling: Polling,
    echoes: Echoes,
}

impl Scout {
    pub fn run(mut self) {
        let (bursts, polling) =
            (Bursts::new(self.perf_events.clone()), Polling::new(self.perf_events.clone()));
        let mut watch = Watch { bursts, polling, echoes: Echoes::default() };
        let (mut bytes, mut rest) = (Vec::new(), Rest::default());
        loop {
            let look = self.processes.next_look().map(|due| due.max(rest.until));
            self.wait(rest.until, watch.bursts.next_change().into_iter().chain(look).min());
            watch.bursts.advance(&mut self.processes.records);
            // Requests come first, so that the rings are then read to at least the time of a flush.
            let requests: Vec<_> = self.requests.try_iter().collect();
            if self.read_rings(&mut bytes, &mut watch) {
                rest.after_reading(time::now(), self.processes.last_new_file());
            }
            self.processes.look();
            for request in requests {
                if !self.serve(request, &mut watch.polling) {
                    return;
                }
            }
        }
    }

    fn wait(&self, rest_until: u64, deadline: Option<u64>) {
        let now = time::now();
        let is_resting = now < rest_until;
        let deadline = deadline.into_iter().chain(is_resting.then_some(rest_until)).min();
        let rings = self.rings.iter().filter(|_| !is_resting).map(Ring::as_fd);
        let mut fds: Vec<_> = [self.bell.as_fd()]
            .into_iter()
            .chain(rings)
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        let timeout = deadline.map(|deadline| Duration::from_nanos(deadline.saturating_sub(now)).into());
        if ppoll(&mut fds, timeout, None).is_ok() && fds[0].any() == Some(true) {
            let _ = self.bell.read();
        }
    }

    /// Tells whether there was anything to read.
    fn read_rings(&mut self, bytes: &mut Vec<u8>, Watch { bursts, polling, echoes }: &mut Watch) -> bool {
        bytes.clear();
        let mut spans = Vec::new();
        for ring in &mut self.rings {
            let start = bytes.len();
            let free = ring.drain(|entry| entry.copy(0..entry.size(), bytes));
            if bytes.len() > start {
                spans.push((ring.cpu, start..bytes.len(), free < NEARLY_FULL));
            }
        }
        let (layout, with_ids) = (self.perf_events.plan().layout(), self.perf_events.plan().with_ids);
        let (mut parsed, mut blind_from) = (Vec::new(), None::<u64>);
        for (cpu, span, was_full) in spans {
            let bytes = &bytes[span];
            let all = entries(bytes).filter_map(|entry| layout.parse(bytes, entry, cpu));
            parsed.extend(all.filter(|(_, parsed)| !(with_ids && echoes.is_echo(cpu, parsed))));
            let last_time = parsed.last().map(|&(time, _)| time).filter(|_| was_full);
            blind_from = blind_from.into_iter().chain(last_time).min();
        }
        parsed.sort_by_key(|&(time, _)| time);
        let mut must_catch_up = blind_from.is_some();
        for (time, parsed) in parsed {
            match parsed {
                Parsed::Map(request) => self.processes.map(time, &request),
                Parsed::Complete(Body::Lost { records, .. }) => {
                    must_catch_up = true;
                    self.processes.records.push(Record { time, body: Body::Lost { cpu: None, records } });
                }
                Parsed::Complete(body) => {
                    bursts.observe(time, &body);
                    polling.observe(time, &body, &mut self.processes.records);
                    self.processes.follow(time, body);
                }
                Parsed::Sample(_) => {}
            }
        }
        self.processes.records.extend(blind_from.map(|time| Record { time, body: Body::Blind }));
        if must_catch_up {
            self.processes.catch_up(Vec::new());
        }
        !bytes.is_empty()
    }

    /// Tells whether to go on.
    fn serve(&mut self, request: Request, polling: &mut Polling) -> bool {
        match request {
            Request::Pass(record) => self.processes.records.push(record),
            Request::Adopt(roots, done) => {
                self.processes.catch_up(roots);
                let _ = done.send(());
            }
            Request::Flush { chunks, mappings, until, is_last } => {
                let layout = self.perf_events.plan().layout();
                for entry in entries(&mappings) {
                    if let Some((time, Parsed::Map(request))) = layout.parse(&mappings, entry, 0) {
                        self.processes.map(time, &request);
                    }
                }
                for pid in self.strangers.try_iter() {
                    self.processes.describe(time::now(), pid);
                }
                polling
                    .advance(chunks.iter().map(|chunk| chunk.switch_records / 2).sum(), &mut self.processes);
                self.processes.read_files(is_last);
                let watermark = if is_last { time::now() } else { until - LATENESS_NS };
                let batch = Batch { chunks, records: std::mem::take(&mut self.processes.records), watermark };
                return self.batches.send(batch).is_ok() && !is_last;
            }
        }
        true
    }
}

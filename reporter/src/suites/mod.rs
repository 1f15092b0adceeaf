//! Tells which test each thread was working for at each moment.
//!
//! **Goal.** A test owns what it causes: its own thread, the threads and programs that it starts, and the work of a
//! shared pool while it is the only test running.
//!
//! **Invariant.** What outlives the test that started it, and waits for more work, is shared. While several tests of
//! its process run, a shared task's time goes to none of them, unless its stack names one.
//!
//! **Example.** `a` starts a pool, and `b` and `c` use it later. The pool's work is `a`'s while `a` runs, and then
//! `b`'s until `c` starts beside it. From then on it is [`Ownership::Unclear`].

mod frames;
mod naming;
mod spans;

use std::cell::RefCell;

use forkprof_profile::model::{Sample, StackIndex, WaitKind};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::names::without_cargo_hash;
use crate::pruning::stacks_under;
use crate::timeline::{Task, TaskIndex, Timeline, overlap};
use frames::{Position, Runner};
use naming::{Namer, Place};
use spans::Turns;
pub use spans::{Owner, Span};

/// Sampling places the start and the end of a test only to within this many intervals, and usually one.
const BLUR: u64 = 10;
/// A test may start a task and then go unseen for this long, in waits that are too short for a stack.
const MOST_UNSEEN_NS: u64 = 50_000_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ownership {
    Outside,
    Test(Owner),
    /// A shared task's, while several tests ran.
    Unclear,
}

/// Whom one task works for. `home` is the main task of the process whose threads run the tests.
#[derive(Clone)]
enum Claim {
    Nobody,
    /// It runs tests itself.
    Runner {
        spans: Vec<Span>,
        is_go: bool,
    },
    Caused {
        span: Span,
        home: TaskIndex,
    },
    Shared {
        home: TaskIndex,
    },
}

pub struct Suites<'a> {
    /// `None` if there is no sign of a test. Some names are made only when a stack is asked about.
    namer: Option<RefCell<Namer<'a>>>,
    is_in_fixture: Vec<bool>,
    claims: Vec<Claim>,
    /// Tests that only a stack names, on a track that holds many threads.
    unplaced: FxHashSet<usize>,
    turns: FxHashMap<TaskIndex, Turns>,
}

impl<'a> Suites<'a> {
    pub fn of(timeline: &Timeline<'a>) -> Self {
        let (profile, tasks) = (timeline.profile, &timeline.tasks);
        let by_process = naming::test_processes(profile, &timeline.tree);
        let mut suites = Self {
            namer: None,
            is_in_fixture: Vec::new(),
            claims: Vec::new(),
            unplaced: FxHashSet::default(),
            turns: FxHashMap::default(),
        };
        if by_process.is_empty() && !frames::has_runner(profile) {
            return suites;
        }
        let runs_fixtures: Vec<_> = profile.functions.iter().map(frames::runs_fixtures).collect();
        suites.is_in_fixture = stacks_under(profile, &runs_fixtures);
        let mut namer = Namer::new(profile);
        let with_libtest: FxHashSet<_> =
            tasks.iter().filter(|task| runs_libtest(timeline, &namer, task)).map(|task| task.track).collect();
        // What a test starts runs no tests of its own, although a fork has the test's frames.
        let mut is_within_test = vec![false; tasks.len()];
        for (index, task) in tasks.iter().enumerate() {
            is_within_test[index] = task.parent.is_some_and(|parent| is_within_test[parent])
                || suites.cause(timeline, index).is_some();
            let whole = |test| {
                let (owner, time) = (Owner { test, is_fixture: false }, task.life.clone());
                Claim::Runner {
                    spans: vec![Span { earliest_ns: time.start, test_end_ns: time.end, time, owner }],
                    is_go: false,
                }
            };
            let claim = match task.process.and_then(|process| by_process.get(&process)) {
                _ if is_within_test[index] || task.is_shadow => None,
                Some(name) => (task.main == index).then(|| whole(namer.names.number(name.clone()))),
                None if with_libtest.contains(&task.track) && task.main != index => {
                    let test = libtest_thread(timeline, &mut namer, task);
                    // A whole track may hold several tests whose names begin alike.
                    let is_mixed =
                        !task.is_single && test.is_some_and(|test| namer.names.keys[test].ends_with('…'));
                    is_mixed
                        .then(|| suites.runner_claim(timeline, &mut namer, task))
                        .flatten()
                        .or(test.map(whole))
                }
                None => suites.runner_claim(timeline, &mut namer, task),
            };
            if !task.is_single && !is_within_test[index] {
                suites
                    .unplaced
                    .extend(stacks(task).filter_map(|stack| namer.by_stack(place(timeline, task), stack)));
            }
            suites.claims.push(claim.unwrap_or(Claim::Nobody));
        }
        suites.namer = Some(namer.into());
        suites.claim_helpers(timeline);
        suites
    }

    pub fn name(&self, test: usize) -> String {
        self.namer.as_ref().map(|namer| namer.borrow().names.keys[test].clone()).unwrap_or_default()
    }

    /// Each test's number and name, in order of name.
    pub fn all(&self) -> Vec<(usize, String)> {
        let tests: FxHashSet<_> =
            self.spans().map(|(_, span, _)| span.owner.test).chain(self.unplaced.iter().copied()).collect();
        let mut tests: Vec<_> = tests.into_iter().map(|test| (test, self.name(test))).collect();
        tests.sort_by(|a, b| a.1.cmp(&b.1));
        tests
    }

    /// The spans of the tests on their own threads, and whether each is Go's.
    pub fn spans(&self) -> impl Iterator<Item = (TaskIndex, &Span, bool)> {
        self.claims.iter().enumerate().flat_map(|(task, claim)| {
            let (spans, is_go) = match claim {
                Claim::Runner { spans, is_go } => (&spans[..], *is_go),
                _ => (&[][..], false),
            };
            spans.iter().map(move |span| (task, span, is_go))
        })
    }

    pub fn at(&self, task: TaskIndex, time_ns: u64) -> Ownership {
        match self.span_at(task, time_ns) {
            Some(Some(span)) => Ownership::Test(span.owner),
            Some(None) => Ownership::Unclear,
            None => Ownership::Outside,
        }
    }

    /// For a sample on this thread of this process track.
    pub fn of_sample(
        &self,
        timeline: &Timeline,
        (track, thread): (usize, usize),
        sample: &Sample,
    ) -> Ownership {
        let (Some(namer), Some(index)) = (&self.namer, timeline.task_at(track, thread, sample.time_ns))
        else {
            return Ownership::Outside;
        };
        let task = &timeline.tasks[index];
        let trusts_stack = match self.claims[index] {
            Claim::Nobody => true,
            // One whose test has its whole life knows more than one stack does.
            Claim::Runner { ref spans, .. } => !task.is_single || spans[0].time != task.life,
            Claim::Shared { home } => home == task.main,
            Claim::Caused { .. } => false,
        };
        let by_stack =
            trusts_stack.then(|| self.by_stack(timeline, &mut namer.borrow_mut(), task, sample.stack));
        by_stack.flatten().map_or_else(|| self.at(index, sample.time_ns), Ownership::Test)
    }

    fn by_stack(
        &self,
        timeline: &Timeline,
        namer: &mut Namer,
        task: &Task,
        stack: StackIndex,
    ) -> Option<Owner> {
        let test = namer.by_stack(place(timeline, task), stack)?;
        Some(Owner { test, is_fixture: self.is_in_fixture[stack as usize] })
    }

    /// The inner `None` is for a shared task while several tests ran.
    fn span_at(&self, task: TaskIndex, time_ns: u64) -> Option<Option<&Span>> {
        match self.claims.get(task)? {
            Claim::Nobody => None,
            Claim::Runner { spans, .. } => spans::at(spans, time_ns).map(Some),
            Claim::Caused { span, .. } => Some(Some(span)),
            Claim::Shared { home } => self.turns.get(home)?.at(time_ns),
        }
    }

    /// For a task whose stacks show that it ran tests.
    fn runner_claim(&self, timeline: &Timeline, namer: &mut Namer, task: &Task) -> Option<Claim> {
        let runner = stacks(task).find_map(|stack| namer.runner(stack))?;
        let of_samples = task.samples.iter().map(|sample| (sample.time_ns..sample.time_ns, sample.stack));
        let of_waits = task.blocks.iter().filter_map(|wait| {
            // The stack of a sum is that of only one of its waits, unless it is a loop of long ones.
            let is_sampled = wait.count > 1 && !wait.kind.is_timed();
            Some((wait.start_ns..wait.end_ns, wait.stack.filter(|_| !is_sampled)?))
        });
        let mut seen: Vec<_> = of_samples.chain(of_waits).collect();
        seen.retain(|(_, stack)| namer.positions[*stack as usize] != Position::Unknown);
        seen.sort_by_key(|(time, _)| time.start);
        let sightings: Vec<_> = seen
            .into_iter()
            .map(|(time, stack)| (time, self.by_stack(timeline, namer, task, stack)))
            .collect();
        let mut spans = spans::from_sightings(&sightings, blur_ns(timeline), &task.life);
        if task.is_single && runner != Runner::Go {
            reach_back_to_births(&mut spans, timeline, task);
        }
        (!spans.is_empty()).then_some(Claim::Runner { spans, is_go: runner == Runner::Go })
    }

    /// The span of the test during which a task was started, by the test's thread or by one that worked for it.
    fn cause(&self, timeline: &Timeline, index: TaskIndex) -> Option<&Span> {
        let task = &timeline.tasks[index];
        let (parent, start_ns) = (task.parent?, task.life.start);
        match &self.claims[parent] {
            // Go's runtime starts a thread from whichever goroutine is running.
            Claim::Runner { is_go: true, .. } if task.main != index => None,
            // When the threads of a track started is not known, so only a test that has their whole process owns them.
            Claim::Runner { spans, .. } if !task.is_single => {
                spans.first().filter(|span| span.time == timeline.tasks[parent].life)
            }
            Claim::Runner { spans, .. } => {
                let later = &spans[spans.partition_point(|span| span.time.end < start_ns)..];
                let near = later.iter().take_while(|span| {
                    span.earliest_ns <= start_ns && span.time.start <= start_ns + MOST_UNSEEN_NS
                });
                near.max_by_key(|span| overlap(&span.time, &task.life))
            }
            _ => self.span_at(parent, start_ns)?,
        }
    }

    fn claim_helpers(&mut self, timeline: &Timeline) {
        let (tasks, mut by_home) = (&timeline.tasks, FxHashMap::<_, Vec<_>>::default());
        for (task, span, _) in self.spans().filter(|&(_, _, is_go)| !is_go) {
            by_home.entry(tasks[task].main).or_default().push(span);
        }
        self.turns = by_home.into_iter().map(|(home, spans)| (home, Turns::of(spans.into_iter()))).collect();
        for (index, task) in tasks.iter().enumerate() {
            let Some(parent) = task.parent.filter(|_| matches!(self.claims[index], Claim::Nobody)) else {
                continue;
            };
            let home = match self.claims[parent] {
                Claim::Caused { home, .. } | Claim::Shared { home } => home,
                _ => tasks[parent].main,
            };
            let waits_for_work = |since_ns: u64| {
                use WaitKind::*;
                task.blocks
                    .iter()
                    .any(|wait| wait.end_ns > since_ns && matches!(wait.kind, Lock | Pipe | Socket | Poll))
            };
            let is_thread_at_home = task.main == home;
            self.claims[index] = match self.cause(timeline, index) {
                Some(span) => {
                    let end_ns = span.test_end_ns + blur_ns(timeline);
                    let is_shared = task.life.end > end_ns && (is_thread_at_home || waits_for_work(end_ns));
                    let is_threads_of_shared =
                        task.main != index && matches!(self.claims[task.main], Claim::Shared { .. });
                    match is_shared || is_threads_of_shared && task.life.end > end_ns {
                        true => Claim::Shared { home },
                        false => Claim::Caused { span: span.clone(), home },
                    }
                }
                None if self.turns.contains_key(&home) && (task.main != index || waits_for_work(0)) => {
                    Claim::Shared { home }
                }
                None => Claim::Nobody,
            };
        }
    }
}

/// A test's thread may start a task, and then get too little of a CPU to be sampled. The test had begun by that birth.
fn reach_back_to_births(spans: &mut [Span], timeline: &Timeline, task: &Task) {
    let mut lives = Vec::from_iter(task.children.iter().map(|&child| &timeline.tasks[child].life));
    lives.sort_unstable_by_key(|life| life.start);
    let mut floor_ns = 0;
    for Span { time, earliest_ns, .. } in spans {
        let later = &lives[lives.partition_point(|life| life.start < *earliest_ns)..];
        let first = later.iter().take_while(|life| life.start < time.start).find(|life| {
            let unseen = life.start..time.start;
            life.end > time.start && unseen.end - unseen.start <= MOST_UNSEEN_NS + task.queued_ns(&unseen)
        });
        time.start = first.map_or(time.start, |life| life.start.max(floor_ns));
        floor_ns = time.end;
    }
}

fn blur_ns(timeline: &Timeline) -> u64 {
    timeline.profile.meta.interval_ns.min(u64::from(u32::MAX)) * BLUR
}

fn place<'a>(timeline: &Timeline<'a>, task: &Task) -> Place<'a> {
    let process = &timeline.profile.processes[task.track];
    Place { program: &process.name, thread: &process.threads[task.thread].name, is_main: task.thread == 0 }
}

fn stacks(task: &Task) -> impl Iterator<Item = StackIndex> {
    task.samples.iter().map(|sample| sample.stack).chain(task.blocks.iter().filter_map(|wait| wait.stack))
}

fn runs_libtest(timeline: &Timeline, namer: &Namer, task: &Task) -> bool {
    let Place { program, thread, is_main } = place(timeline, task);
    let looks_so = without_cargo_hash(program) != program && thread.contains("::");
    !is_main && (looks_so || stacks(task).any(|stack| namer.runner(stack) == Some(Runner::Rust)))
}

/// libtest's main thread starts one for each test, and names it for that. The threads that a test starts inherit the name.
fn libtest_thread(timeline: &Timeline, namer: &mut Namer, task: &Task) -> Option<usize> {
    let (place, tasks) = (place(timeline, task), &timeline.tasks);
    let has_runner = stacks(task).any(|stack| namer.runner(stack) == Some(Runner::Rust));
    let is_named = !place.program.starts_with(place.thread);
    let relatives: Vec<_> = match task.is_single {
        true if task.parent != Some(task.main) || !has_runner && !is_named => return None,
        true => {
            task.children.iter().map(|&child| &tasks[child]).filter(|child| child.main == task.main).collect()
        }
        false => {
            let threads = &timeline.profile.processes[task.track].threads;
            let alike = (1..threads.len()).filter(|&thread| threads[thread].name == place.thread);
            alike
                .filter_map(|thread| Some(&tasks[timeline.task_at(task.track, thread, task.life.end)?]))
                .collect()
        }
    };
    let tests = namer.rust_tests(place, relatives.into_iter().chain([task]).flat_map(stacks));
    match Vec::from_iter(tests)[..] {
        [only] => Some(only),
        [] if !task.is_single && !has_runner && !place.thread.contains("::") => None,
        _ => Some(namer.by_thread_name(place)),
    }
}

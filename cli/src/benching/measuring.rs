//! Runs the benchmarks in short rounds under the recorder, until each has its verdict.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use forkprof_converter as converter;
use forkprof_recorder::live::{self, Session, Signals};
use forkprof_reporter::bench::{Judgement, Recorded, Rounds};
use forkprof_reporter::plain;
use indicatif::ProgressBar;

use super::harnesses::{self, Output, Timing, now};
use super::program::Program;
use super::schedule::Schedule;
use super::terminal::Terminal;
use super::trees::Trees;
use crate::comparing::capture::{self, Capture, end_of, vary_environment};
use crate::comparing::{Side, Stop, sides};

/// A longer recording would have its samples merged, to keep to the converter's budget.
const RUNS_PER_RECORDING: usize = 200;

pub struct Benchmark {
    pub name: String,
    pub rounds: [Rounds; 2],
    pub judgement: Judgement,
    /// Its name in its harness, and the index of its program on each side.
    own_name: String,
    programs: [Option<usize>; 2],
    /// The time of all its runs so far, and its share of those with other benchmarks.
    spent: Duration,
}

/// One run of one program.
struct Run<'a> {
    side: Side,
    program: &'a Program,
    benchmarks: Vec<usize>,
}

pub struct Measuring<'a> {
    pub signals: &'a Signals,
    pub progress: &'a ProgressBar,
    pub scratch: &'a Path,
    pub trees: &'a Trees,
    pub options: &'a dyn Fn() -> live::Options,
    pub rate: Option<u32>,
    pub naming: converter::Options,
}

impl Measuring<'_> {
    pub fn run(self, programs: &[Vec<Program>; 2], schedule: Schedule) -> Result<Vec<Benchmark>, Stop> {
        let mut all = pair_up(programs);
        let is_compared = |benchmark: &Benchmark| benchmark.programs.iter().all(Option::is_some);
        let compared = all.iter().filter(|benchmark| is_compared(benchmark)).count();
        let mut active: Vec<usize> =
            (0..all.len()).filter(|&index| all[index].programs[Side::New as usize].is_some()).collect();
        let usual_rate = programs[Side::New as usize].iter().map(|program| program.harness.rate()).min();
        let rate =
            self.rate.or(usual_rate.map(|rate| rate.min(live::max_rate()))).unwrap_or(live::DEFAULT_RATE);
        self.progress.set_message("Measuring");
        for look in 0..schedule.looks() {
            let wanted = |benchmark: &Benchmark| {
                let done = benchmark.rounds[Side::New as usize].count() as u32;
                let alone = schedule.runs.filter(|_| self.trees.base.is_none()).unwrap_or(1);
                let total = if is_compared(benchmark) {
                    schedule.rounds(look, benchmark.spent / done.max(1))
                } else {
                    alone
                };
                total.saturating_sub(done)
            };
            let runs =
                plan(&all, programs, active.iter().map(|&index| (index, wanted(&all[index]))).collect());
            self.progress.inc_length(runs.len() as u64);
            for runs in runs.chunks(RUNS_PER_RECORDING) {
                self.record(runs, rate, &mut all)?;
            }
            for &index in &active {
                let is_compared = is_compared(&all[index]);
                let Benchmark { name, rounds: [base, new], judgement, .. } = &mut all[index];
                *judgement = match is_compared {
                    true => Judgement::of(name, [base, new], schedule.look(look, compared)),
                    false => Judgement::alone(name, new, self.trees.base.is_some()),
                };
                log::debug!("{judgement:?}");
            }
            active.retain(|&index| schedule.goes_on(look, &all[index].judgement));
        }
        Ok(all)
    }

    fn record(&self, runs: &[Run], rate: u32, all: &mut [Benchmark]) -> Result<(), Stop> {
        let (consumer, events) =
            sides::start_converting(runs.iter().map(|run| Some(run.side)).collect(), self.naming.clone())?;
        let mut session = Session::start(live::Options { rate, ..(self.options)() }, self.signals, events)?;
        let timings: Vec<_> =
            runs.iter().map(|run| self.run_once(&mut session, run, all)).collect::<Result<_, _>>()?;
        session.finish()?;
        let profiles = consumer.finish()??;
        self.trees.check_own_code(&profiles[Side::Base as usize])?;
        let (recorded, mut numbers) = (profiles.each_ref().map(Recorded::new), [0, 0]);
        for (run, timings) in runs.iter().zip(timings) {
            let side = run.side as usize;
            for (&index, timing) in run.benchmarks.iter().zip(timings) {
                all[index].rounds[side].add(&recorded[side], numbers[side], timing.span, timing.ns);
            }
            numbers[side] += 1;
        }
        Ok(())
    }

    /// Gives a timing for each of the run's benchmarks, whose span counts from the start of the run.
    fn run_once(&self, session: &mut Session, run: &Run, all: &mut [Benchmark]) -> Result<Vec<Timing>, Stop> {
        let (Program { harness, exec, label, .. }, scratch) =
            (run.program, harnesses::scratch_in(self.scratch)?);
        let names: Vec<&str> = run.benchmarks.iter().map(|&index| &*all[index].own_name).collect();
        let mut command = harness.to_run(exec, &names, scratch.path()).map_err(harnesses::cannot_prepare)?;
        vary_environment(&mut command);
        let subject = format!("{} of {label} on the {} side", names.join(", "), run.side.name());
        let describe = |status| format!("{subject} failed with status {status}");
        let start = now();
        let output = if harness.needs_terminal() {
            let terminal = Terminal::of(&mut command).map_err(harnesses::cannot_prepare)?;
            let (outcome, output) = (session.run_prepared(command)?, terminal.finish());
            capture::check(outcome, &output.text, describe).map(|()| output)?
        } else {
            let capture = Capture::of(&mut command)?;
            Output { text: capture.finish(session.run_prepared(command)?, describe)?, line_times: Vec::new() }
        };
        let (took, found) =
            (Duration::from_nanos(now() - start), harness.timings(&names, &output, scratch.path()));
        let timing = |name: &&str| {
            let timing = found
                .iter()
                .find(|timing| timing.name == *name && timing.ns.is_finite() && timing.ns > 0.0)?;
            let span = timing
                .span
                .as_ref()
                .map(|span| span.start.saturating_sub(start)..span.end.saturating_sub(start));
            Some(Timing { span, ..timing.clone() })
        };
        let timings = names.iter().map(timing).collect::<Option<_>>().ok_or_else(|| {
            Stop::bad_input(format!(
                "{} gave no time; leave it out with the command's filter{}",
                plain(&subject),
                end_of(&output.text)
            ))
        })?;
        for &index in &run.benchmarks {
            all[index].spent += took / run.benchmarks.len() as u32;
        }
        self.progress.inc(1);
        Ok(timings)
    }
}

/// The benchmarks of both sides, with those of the new side first.
fn pair_up(programs: &[Vec<Program>; 2]) -> Vec<Benchmark> {
    let (mut all, mut indexes) = (Vec::<Benchmark>::new(), HashMap::new());
    let is_alone = programs.iter().all(|programs| programs.len() <= 1);
    for side in [Side::New, Side::Base] {
        for (number, program) in programs[side as usize].iter().enumerate() {
            for own_name in &program.benchmarks {
                let index = *indexes
                    .entry((if is_alone { "" } else { &program.label }, own_name))
                    .or_insert(all.len());
                if index == all.len() {
                    let name = program.harness.shown_name(own_name, &program.benchmarks).to_owned();
                    let (judgement, own_name) = (Judgement::one_sided(&name, false), own_name.clone());
                    all.push(Benchmark {
                        name,
                        judgement,
                        own_name,
                        rounds: Default::default(),
                        programs: [None; 2],
                        spent: Duration::ZERO,
                    });
                }
                all[index].programs[side as usize].get_or_insert(number);
            }
        }
    }
    let names: Vec<_> = all.iter().map(|benchmark| benchmark.name.clone()).collect();
    for ((label, _), index) in indexes {
        if names.iter().filter(|name| **name == names[index]).count() > 1 {
            all[index].name = format!("{label}: {}", names[index]);
            all[index].judgement = Judgement::one_sided(&all[index].name, false);
        }
    }
    all
}

/// The runs that give each of these benchmarks so many more rounds. In each round, the benchmarks come in a random order,
/// and the two sides of one come one after the other.
fn plan<'a>(all: &[Benchmark], programs: &'a [Vec<Program>; 2], wanted: Vec<(usize, u32)>) -> Vec<Run<'a>> {
    let rounds = wanted.iter().map(|&(_, rounds)| rounds).max().unwrap_or(0);
    let mut runs = Vec::new();
    for (round, order) in (0..).zip(sides::turns(rounds).chunks(2)) {
        let due: Vec<_> =
            wanted.iter().filter(|&&(_, rounds)| round < rounds).map(|&(index, _)| index).collect();
        let program_of =
            |index: usize, side: Side| Some(&programs[side as usize][all[index].programs[side as usize]?]);
        let mut batches = Vec::new();
        for together in due.chunk_by(|&a, &b| all[a].programs == all[b].programs) {
            batches.extend(together.chunks(
                program_of(together[0], Side::New).map_or(1, |program| program.harness.batch_size()),
            ));
        }
        fastrand::shuffle(&mut batches);
        for batch in batches {
            let run = |&side: &Side| {
                Some(Run { side, program: program_of(batch[0], side)?, benchmarks: batch.to_vec() })
            };
            runs.extend(order.iter().filter_map(run));
        }
    }
    runs
}

//! Turns two sides' profiles into the numbers that the statistics need.
//!
//! A function that only one side has was renamed, inlined, added or removed. Its time is counted
//! with that of its nearest caller that both sides have, so work that only moved changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use forkprof_profile::model::{Profile, StackIndex, labels};

use super::analysis::{FunctionTimes, Study, TimesByRun};
use super::matching::Matching;
use super::origins::{self, Origin};
use super::runs::{Run, cpu_samples, design, run_at};
use crate::text::ms;

pub const POOL_NAME: &str = "[smaller functions]";
/// A function is tested alone if, on a side, it has this share of the time and this many samples. The share allows
/// at most 1,000 tests a side, and a count below 10 is too far from normal for a t-test.
const LEAST_SHARE: f64 = 0.001;
const LEAST_SAMPLES: f64 = 10.0;
/// The index of the pool of all smaller ones.
const POOL: usize = 0;

pub struct Measurement {
    pub study: Study,
    /// For each function of the study.
    pub tested: Vec<TestedFunction>,
    /// Whether the runs are too brief to tell functions apart. The study then has only the pool.
    pub is_brief: bool,
    pub matching: Matching,
    /// By matched name.
    pub origins: Vec<Origin>,
    /// Whether either side ran code that is not machine code.
    pub has_scripts: bool,
}

/// What one function of the study stands for.
#[derive(Default)]
pub struct TestedFunction {
    /// `None` for the pool.
    pub name: Option<usize>,
    /// The one-sided functions that are counted with it: their mean ms per run on each side.
    pub one_sided: BTreeMap<usize, [f64; 2]>,
}

/// One profile's stacks, by matched name.
struct Stacks<'a> {
    profile: &'a Profile,
    names: &'a [usize],
    side: usize,
    self_ns: Vec<u64>,
}

impl Stacks<'_> {
    fn name(&self, stack: usize) -> usize {
        self.names[self.profile.leaf(stack as StackIndex).function as usize]
    }

    fn parent(&self, stack: usize) -> Option<usize> {
        self.profile.stacks[stack].parent.map(|parent| parent as usize)
    }

    fn sampled(&self) -> impl Iterator<Item = (usize, f64)> {
        self.self_ns.iter().enumerate().filter(|(_, ns)| **ns > 0).map(|(stack, &ns)| (stack, ms(ns)))
    }

    /// For each stack, the nearest one towards the root whose function both sides have.
    fn shared_callers(&self, presence: &[[bool; 2]]) -> Vec<Option<usize>> {
        let mut shared_callers: Vec<Option<usize>> = Vec::with_capacity(self.self_ns.len());
        for stack in 0..self.self_ns.len() {
            let is_shared = presence[self.name(stack)] == [true; 2];
            shared_callers.push(if is_shared {
                Some(stack)
            } else {
                self.parent(stack).and_then(|parent| shared_callers[parent])
            });
        }
        shared_callers
    }
}

pub fn measure(sides: [&[Profile]; 2], runs: &[Vec<Vec<Run>>; 2]) -> Measurement {
    let matching = Matching::of(sides);
    let origins = origins::of(sides, &matching);
    let mut profiles = Vec::new();
    for (side, recorded) in sides.into_iter().enumerate() {
        for (profile, names) in recorded.iter().zip(&matching.numbers[side]) {
            let mut self_ns = vec![0; profile.stacks.len()];
            for sample in cpu_samples(profile).filter(|sample| !is_lost(profile, sample.stack)) {
                self_ns[sample.stack as usize] += sample.weight_ns;
            }
            profiles.push(Stacks { profile, names, side, self_ns });
        }
    }
    let presence = presence(&profiles, matching.names.len());
    let shared_callers: Vec<_> = profiles.iter().map(|stacks| stacks.shared_callers(&presence)).collect();
    let interval_ms = profiles.iter().map(|stacks| ms(stacks.profile.meta.interval_ns)).fold(1e-3, f64::max);

    // The last entry stands for the stacks in which no function is shared.
    let mut totals = vec![[0.0; 2]; matching.names.len() + 1];
    let shared_name = |stacks: &Stacks, shared: Option<usize>| {
        shared.map_or(matching.names.len(), |shared| stacks.name(shared))
    };
    for (stacks, shared_callers) in profiles.iter().zip(&shared_callers) {
        for (stack, ms) in stacks.sampled() {
            totals[shared_name(stacks, shared_callers[stack])][stacks.side] += ms;
        }
    }
    let (mut tested, function_of_name, pooled) = choose_tested(&totals, interval_ms);

    let run_counts = runs.each_ref().map(|profiles| profiles.iter().map(Vec::len).sum::<usize>());
    let zero: TimesByRun = run_counts.map(|count| vec![0.0; count]);
    let mut functions: Vec<_> = tested.iter().map(|_| FunctionTimes::new(zero.clone())).collect();
    functions[POOL].members = pooled;
    for (function, tested) in functions.iter_mut().zip(&tested) {
        function.code_changed = tested.name.and_then(|name| origins[name].code_changed);
    }
    let (mut cpu_ms, mut calls, mut first_run) = (zero, BTreeSet::new(), [0; 2]);
    for ((stacks, shared_callers), runs) in profiles.iter().zip(&shared_callers).zip(runs.iter().flatten()) {
        let side = stacks.side;
        let function_of = |stack: usize| function_of_name[shared_name(stacks, shared_callers[stack])];
        for sample in cpu_samples(stacks.profile) {
            let run = first_run[side] + run_at(runs, sample.time_ns);
            cpu_ms[side][run] += ms(sample.weight_ns);
            if !is_lost(stacks.profile, sample.stack) {
                functions[function_of(sample.stack as usize)].ms[side][run] += ms(sample.weight_ns);
            }
        }
        for (stack, ms) in stacks.sampled() {
            if shared_callers[stack] != Some(stack) {
                let one_sided = tested[function_of(stack)].one_sided.entry(stacks.name(stack)).or_default();
                one_sided[side] += ms / run_counts[side] as f64;
            }
            let caller = shared_callers[stack].and_then(|shared| stacks.parent(shared));
            calls.extend(caller.map(|caller| (function_of(caller), function_of(stack))));
        }
        first_run[side] += runs.len();
    }
    let wall_ms = runs.each_ref().map(|profiles| profiles.iter().flatten().map(|run| run.wall_ms).collect());
    let calls = calls.into_iter().collect();
    let mut study = Study { design: design(runs), interval_ms, cpu_ms, wall_ms, functions, calls };
    let is_brief = use_clocks_of_brief_runs(&mut study, runs);
    if is_brief {
        study.functions = vec![FunctionTimes::new(study.cpu_ms.clone())];
        study.calls.clear();
    }
    scale_to_totals(&mut study);
    let has_scripts =
        sides.into_iter().flatten().flat_map(|profile| &profile.functions).any(|function| function.is_script);
    Measurement { study, tested, is_brief, matching, origins, has_scripts }
}

fn is_lost(profile: &Profile, stack: StackIndex) -> bool {
    &*profile.function(profile.leaf(stack)).name == labels::LOST
}

/// Tells whether most runs of both sides are brief.
fn use_clocks_of_brief_runs(study: &mut Study, runs: &[Vec<Vec<Run>>; 2]) -> bool {
    let mut is_brief = true;
    for (totals, runs) in study.cpu_ms.iter_mut().zip(runs) {
        let clocks: Vec<_> = runs.iter().flatten().map(|run| run.brief_cpu_ms).collect();
        is_brief &= 2 * clocks.iter().flatten().count() > clocks.len();
        for (total, clock) in totals.iter_mut().zip(clocks) {
            *total = clock.unwrap_or(*total);
        }
    }
    is_brief
}

/// Makes the functions of each run add up to its total. Lost samples are a fault of the recording,
/// and must not pass for a function that got slower.
pub fn scale_to_totals(study: &mut Study) {
    for (side, totals) in study.cpu_ms.iter().enumerate() {
        for (run, &total) in totals.iter().enumerate() {
            let sampled: f64 = study.functions.iter().map(|function| function.ms[side][run]).sum();
            if sampled > 0.0 {
                for function in &mut study.functions {
                    function.ms[side][run] *= total / sampled;
                }
            } else {
                study.functions[POOL].ms[side][run] = total;
            }
        }
    }
}

/// For each name, the sides on which it is in a sampled stack.
fn presence(profiles: &[Stacks], names: usize) -> Vec<[bool; 2]> {
    let mut presence = vec![[false; 2]; names];
    for stacks in profiles {
        let mut is_used: Vec<bool> = stacks.self_ns.iter().map(|&ns| ns > 0).collect();
        for stack in (0..is_used.len()).rev() {
            presence[stacks.name(stack)][stacks.side] |= is_used[stack];
            if let Some(parent) = stacks.parent(stack) {
                is_used[parent] |= is_used[stack];
            }
        }
    }
    presence
}

/// The functions to test, the index among them of each entry of `totals`, and the pool's effective number of members.
fn choose_tested(totals: &[[f64; 2]], interval_ms: f64) -> (Vec<TestedFunction>, Vec<usize>, f64) {
    let least = [0, 1].map(|side| {
        (LEAST_SHARE * totals.iter().map(|total| total[side]).sum::<f64>()).max(LEAST_SAMPLES * interval_ms)
    });
    let mut tested = vec![TestedFunction::default()];
    let mut function_of_name = vec![POOL; totals.len()];
    let (mut pooled, mut squares) = (0.0, f64::MIN_POSITIVE);
    for (name, [base, new]) in totals.iter().enumerate() {
        if *base >= least[0] || *new >= least[1] {
            function_of_name[name] = tested.len();
            tested.push(TestedFunction {
                name: Some(name).filter(|_| name + 1 < totals.len()),
                ..TestedFunction::default()
            });
        } else {
            pooled += base + new;
            squares += (base + new).powi(2);
        }
    }
    (tested, function_of_name, (pooled * pooled / squares).max(1.0))
}

//! Knows the frames of benchmark harnesses.

use forkprof_profile::model::{Function, MarkerKind, Profile};

use crate::pruning::stacks_under;

/// A harness that has less of the CPU time than this does not decide how long the command runs.
const LEAST_SHARE: f64 = 0.05;
/// What a harness does within those functions that is not its loop.
const CHORES: [&str; 2] = ["divan::time::timer::Timer", "BenchContext::compute_stats"];

struct Harness {
    /// Parts of the names of the functions that call a benchmark's code again and again.
    loops: &'static [&'static str],
    /// Whether a command line leaves the number of iterations to the harness.
    adapts: fn(&str) -> bool,
}

const HARNESSES: [Harness; 5] = [
    Harness { loops: &["testing.(*B).runN"], adapts: |line| !has_count(line, "benchtime") },
    Harness {
        loops: &["criterion::bencher::", "criterion::routine::Function"],
        adapts: |line| line.contains("--bench") && !line.contains("--test"),
    },
    Harness {
        loops: &["divan::bench"],
        adapts: |line| {
            line.contains("--bench") && !(line.contains("--sample-size") && line.contains("--sample-count"))
        },
    },
    Harness {
        loops: &[
            "benchmark::internal::BenchmarkInstance::Run(",
            "::RunInThread(",
            "benchmark::RunSpecifiedBenchmarks(",
        ],
        adapts: |line| !has_count(line, "benchmark_min_time"),
    },
    Harness { loops: &["BenchmarkFixture._make_runner.<locals>.runner"], adapts: |_| true },
];

/// Whether the option's value is a count, such as `100x`.
fn has_count(line: &str, option: &str) -> bool {
    let value = line
        .rsplit_once(option)
        .and_then(|(_, rest)| rest.split([' ', '=', '\'']).find(|word| !word.is_empty()));
    value.is_some_and(|value| value.ends_with('x'))
}

fn stacks_in(profile: &Profile, harnesses: &[Harness]) -> Vec<bool> {
    let under = |parts: &[&str]| {
        let is_named = |function: &Function| parts.iter().any(|part| function.name.contains(part));
        stacks_under(profile, &profile.functions.iter().map(is_named).collect::<Vec<_>>())
    };
    let loops: Vec<_> = harnesses.iter().flat_map(|harness| harness.loops).copied().collect();
    under(&loops).into_iter().zip(under(&CHORES)).map(|(is_loop, is_chore)| is_loop && !is_chore).collect()
}

/// By stack, whether it is within a harness's loop.
pub fn stacks_in_loop(profile: &Profile) -> Vec<bool> {
    stacks_in(profile, &HARNESSES)
}

/// Whether the profile is of a harness that runs as many iterations as fit its time.
pub fn runs_for_a_time(profile: &Profile) -> bool {
    let self_ns = profile.self_ns_by_stack();
    let least_ns = LEAST_SHARE * self_ns.iter().map(|&ns| ns as f64).sum::<f64>();
    HARNESSES.chunks(1).any(|harness| {
        let is_in_loop = stacks_in(profile, harness);
        let in_loop_ns: f64 = self_ns.iter().zip(&is_in_loop).filter(|(_, is_in)| **is_in).map(|(&ns, _)| ns as f64).sum();
        let threads = profile.processes.iter().map(|process| &process.threads).filter(|threads| {
            threads.iter().flat_map(|thread| &thread.samples).any(|sample| is_in_loop[sample.stack as usize])
        });
        let mut markers = threads.flatten().flat_map(|thread| &thread.markers);
        in_loop_ns > least_ns
            && markers.any(|marker| matches!(&marker.kind, MarkerKind::Process(process) if (harness[0].adapts)(&process.command)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Fixture;

    #[test]
    fn a_harness_runs_for_a_time_unless_its_iterations_are_given() {
        let is_timed = |stack, command| {
            let mut fixture = Fixture::new();
            fixture.spend("app", stack, 9.0).process("app", command, (1, 2), (0.0, 9.0));
            runs_for_a_time(&fixture.profile)
        };
        let go = "testing.(*B).runN;work";
        assert!(is_timed(go, "app -test.bench=.") && is_timed(go, "app -test.benchtime=2s"));
        assert!(!is_timed(go, "app -test.benchtime=900x") && !is_timed(go, "app -test.benchtime 9x -test.v"));
        assert!(!is_timed("main;work", "app --bench"));
    }
}

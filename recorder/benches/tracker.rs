//! What a sample, a fork and an mmap cost the tracker's thread.

use std::hint::black_box;

use forkprof_recorder::live::bench;

/// Takes one of three ways down, so that stacks differ as a real program's do.
#[inline(never)]
fn descend<const WAY: u64>(depth: u32, seed: u64) -> u64 {
    let locals = black_box([seed + WAY; 12]);
    let next = locals[0].wrapping_mul(6_364_136_223_846_793_005).rotate_left(23) >> 1;
    black_box(match (depth, next % 3) {
        (0, _) => (0..5000).fold(next, |sum, step| black_box(sum ^ step)),
        (_, 0) => descend::<0>(depth - 1, next),
        (_, 1) => descend::<1>(depth - 1, next),
        _ => descend::<2>(depth - 1, next),
    })
}

fn main() -> Result<(), forkprof_recorder::Error> {
    for depth in [10, 40, 200] {
        let mut seed = 1;
        let work = || (0..500).for_each(|_| seed = descend::<0>(depth, seed));
        let bench::SampleCost { each, mean_depth } = bench::sample(work, 100, 20)?;
        println!(
            "sample of {mean_depth:>3} frames: {each:>8.2?}, or {:.0} a second",
            1.0 / each.as_secs_f64()
        );
    }
    for modules in [10, 1000, 50_000] {
        let (fork, mmap) = (bench::fork_and_exit(modules), bench::mmap(modules));
        println!("with {modules:>5} modules: fork and exit {fork:>8.2?}, mmap {mmap:>8.2?}");
    }
    Ok(())
}

//! Leaves out light stacks, so that a page stays small.
//!
//! **Goal.** Fewer stacks, with no bias against functions whose time is spread over many of them.
//!
//! **Invariant.** The sum is kept exactly, and any run of neighbours keeps its own to within twice the grain. With stacks in
//! the order of the call tree, each frame of a flame graph is such a run.
//!
//! **Example.** At a grain of 10, `4 4 4 30 4 4 4 4 4` becomes `0 10 0 30 0 10 0 12 0`: about one light stack in each 10 stands for all.

/// `phase` is below `grain`, and should differ between calls, so that no place in the order is favoured.
pub fn thin(weights: &mut [u64], grain: u64, phase: u64) {
    let total: u64 = weights.iter().sum();
    let (mut passed, mut heaviest) = (phase, (0, 0));
    for (index, weight) in weights.iter_mut().enumerate() {
        heaviest = heaviest.max((*weight, index));
        if *weight < grain {
            passed += *weight;
            *weight = if passed >= grain { grain } else { 0 };
            passed -= *weight;
        }
    }
    // What is left over, or owed, is less than one grain.
    let kept: u64 = weights.iter().sum();
    let last = weights.iter().rposition(|&weight| weight > 0).unwrap_or(heaviest.1);
    if let Some(weight) = weights.get_mut(last) {
        *weight = *weight + total - kept;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_holds() {
        let mut weights = [4, 4, 4, 30, 4, 4, 4, 4, 4];
        thin(&mut weights, 10, 2);
        assert_eq!(weights, [0, 10, 0, 30, 0, 10, 0, 12, 0]);
    }

    #[test]
    fn every_run_of_stacks_keeps_its_weight() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let before = Vec::from_iter((0..random.usize(..60)).map(|_| random.u64(1..40).pow(2)));
            let (mut after, grain) = (before.clone(), random.u64(1..3000));
            thin(&mut after, grain, random.u64(..grain));
            let sum = |weights: &[u64]| weights.iter().sum::<u64>();
            assert_eq!(sum(&before), sum(&after));
            let (start, end) =
                (random.usize(..=before.len() / 2), random.usize(before.len() / 2..=before.len()));
            assert!(sum(&before[start..end]).abs_diff(sum(&after[start..end])) <= 2 * grain);
            assert!(after.iter().filter(|&&weight| weight > 0).count() as u64 <= sum(&before) / grain + 2);
        }
    }
}

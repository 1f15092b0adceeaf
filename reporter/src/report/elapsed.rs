//! What a report of elapsed time says beside its rows.

use forkprof_profile::model::WaitKind;
use serde::Serialize;

use crate::critical_path::Activity;
use crate::select::Selection;
use crate::text::ms;
use crate::timeline::Load;

/// Waits of unknown kind get a note from this share of the time on.
const NOTABLE_SHARE: f64 = 0.05;

#[derive(Debug, Serialize)]
pub struct Elapsed {
    pub wall_ms: f64,
    /// Nothing in the tree was running.
    pub idle_ms: f64,
    pub busy_cores: f64,
}

impl Elapsed {
    pub fn of(selection: &Selection) -> Self {
        let (load, wall_ns) = (Load::of(&selection.timeline().tasks), selection.total_ns());
        let sum = |figure: fn(&Load, &_) -> f64| -> f64 {
            let parts = selection.path.iter().map(|stretch| {
                figure(&load, &stretch.span) * stretch.ns as f64
                    / (stretch.span.end - stretch.span.start) as f64
            });
            parts.sum()
        };
        let busy_ns =
            if selection.filter.is_narrow() { sum(Load::busy_ns) } else { selection.coverage.cpu_ns as f64 };
        let busy_cores = (1e3 * busy_ns / wall_ns.max(1) as f64).round() / 1e3;
        Self { wall_ms: ms(wall_ns), idle_ms: ms(sum(Load::idle_ns) as u64), busy_cores }
    }
}

/// What is missing from the path, if that is much.
pub fn note(selection: &Selection) -> Option<String> {
    if !selection.timeline().has_waits {
        return Some(
            "This profile holds no waits, so they are inferred from the gaps between its samples. Their kinds are \
             unknown, and a wait for a CPU looks like any other. A new `forkprof record` has them."
                .into(),
        );
    }
    let unknown = selection
        .path
        .iter()
        .filter(|stretch| matches!(stretch.activity, Activity::Waiting(WaitKind::Unknown, _)));
    let unknown_ns: u64 = unknown.map(|stretch| stretch.ns).sum();
    (unknown_ns as f64 > NOTABLE_SHARE * selection.total_ns() as f64).then(|| {
        format!(
            "{} is in waits of unknown kind, under [off-cpu]. They were too short to look at, or their process may \
             not be read.",
            selection.unit().amount(ms(unknown_ns))
        )
    })
}

//! The few lines that follow a recording.

mod advice;

use anstyle::Style;
use forkprof_profile::model::{Coverage, Loss, Marker, MarkerKind, Profile, Recording};

use crate::report::{Limit, Report, View};
use crate::select::{Filter, Selection};
use crate::text::{Terminal, count, duration, ms, percent};

const TOP_PROGRAMS: usize = 5;
const TOP_FUNCTIONS: usize = 8;
const LISTED_LOSSES: usize = 3;
/// Every command has a little time that its clock misses, which is not worth a line.
const NOTABLE_UNMEASURED_MS: f64 = 5.0;
const NOTABLE_UNMEASURED_SHARE: f64 = 0.01;

/// Where the time went, how much of it is known, and what would tell more. Ends with `closing`.
pub fn summary(profile: &Profile, closing: &str, terminal: Terminal) -> String {
    let Ok(selection) = Selection::new(profile, Filter::default()) else { return String::new() };
    let mut out = terminal.paragraph(Style::new().bold(), &headline(&selection));
    let has_programs = profile.processes.iter().any(|process| process.name != profile.processes[0].name);
    let views = [(View::Program, TOP_PROGRAMS), (View::Function, TOP_FUNCTIONS)];
    for (view, top) in views.into_iter().skip(usize::from(!has_programs)) {
        out.extend(
            Report::new(&selection, view, Limit::Top(top))
                .ok()
                .and_then(|report| report.into_table(terminal))
                .map(|table| format!("\n{table}")),
        );
    }
    out.push('\n');
    let recording = profile.meta.recording.clone().unwrap_or_default();
    let mut lines = vec![coverage(&selection.coverage, &recording)];
    lines.extend(measured_share(&selection.coverage, &recording));
    lines.extend(losses(&recording));
    lines.extend(advice::for_gaps(&selection, &recording));
    lines.extend(recording.notes.iter().map(|note| format!("Warning: {note}.")));
    lines.push(closing.to_owned());
    out.extend(lines.iter().map(|line| terminal.paragraph(Style::new(), line)));
    out
}

fn headline(selection: &Selection) -> String {
    let profile = selection.profile;
    let markers = profile.threads().flat_map(|thread| &thread.markers);
    let runs: Vec<_> = markers.filter(|marker| matches!(marker.kind, MarkerKind::Run { .. })).collect();
    let wall_ns = match runs.len() {
        0 => profile.processes.iter().map(|process| process.end_ns).max().unwrap_or(0),
        _ => runs.iter().map(|run| run.end_ns - run.start_ns).sum(),
    };
    let mut line = format!(
        "{}: {} wall, {} CPU",
        profile.meta.name,
        duration(ms(wall_ns)),
        duration(ms(selection.coverage.cpu_ns))
    );
    if selection.off_cpu_ns > 0 {
        line += &format!(", {} blocked", duration(ms(selection.off_cpu_ns)));
    }
    let processes = selection.tree.process_count();
    line += &format!(", {processes} process{}", if processes == 1 { "" } else { "es" });
    if runs.len() > 1 {
        line += &format!(", {}", count(runs.len(), "run"));
    }
    line + &failures(&runs)
}

/// The end of the headline; empty if every run succeeded.
fn failures(runs: &[&Marker]) -> String {
    let failed_status = |run: &&Marker| match run.kind {
        MarkerKind::Run { exit_status, .. } if exit_status != 0 => Some(exit_status),
        _ => None,
    };
    let mut statuses: Vec<_> = runs.iter().filter_map(failed_status).collect();
    let who = match (statuses.len(), runs.len()) {
        (0, _) => return String::new(),
        (_, 1) => "it".to_owned(),
        (failed, _) => failed.to_string(),
    };
    statuses.sort_unstable();
    statuses.dedup();
    let statuses: Vec<_> = statuses.iter().map(i32::to_string).collect();
    format!("; {who} failed with status {}", statuses.join(" or "))
}

fn coverage(coverage: &Coverage, recording: &Recording) -> String {
    format!(
        "{} of the CPU time has stacks; {} of those are truncated, and {} of their frames unnamed. {} lost.",
        percent(coverage.stack_share(), 1.0),
        percent(coverage.truncated_share(), 1.0),
        percent(coverage.unnamed_share(), 1.0),
        count(recording.lost_samples as usize, "sample"),
    )
}

fn measured_share(coverage: &Coverage, recording: &Recording) -> Option<String> {
    let (cpu_ms, unmeasured_ms) = (ms(coverage.cpu_ns), recording.unmeasured_ms?);
    (unmeasured_ms >= NOTABLE_UNMEASURED_MS.max(NOTABLE_UNMEASURED_SHARE * cpu_ms)).then(|| {
        format!(
            "{} of the CPU time was measured on its threads. The kernel gave the other {} only as a sum.",
            percent(cpu_ms - unmeasured_ms, cpu_ms),
            duration(unmeasured_ms),
        )
    })
}

fn losses(recording: &Recording) -> Vec<String> {
    let mut lines = Vec::new();
    if !recording.losses.is_empty() {
        let span = |loss: &Loss| match [loss.start_ms, loss.end_ms].map(|ms| format!("{:.2}", ms / 1e3)) {
            [start, end] if start == end => format!("{start} s"),
            [start, end] => format!("{start}–{end} s"),
        };
        let mut spans: Vec<_> = recording.losses.iter().take(LISTED_LOSSES).map(span).collect();
        let more = recording.losses.len() - spans.len();
        spans.extend((more > 0).then(|| format!("and {}", count(more, "more time"))));
        let fix = match &*recording.source {
            "perf.data" => "A lower -F or a higher -m for `perf record`",
            _ => "A lower --rate or --stack-size, or a higher `ulimit -l`,",
        };
        lines.push(format!(
            "The recording lost {} at {}, and with them {} of its samples. {fix} loses fewer.",
            count(
                recording.losses.iter().fold(0, |sum, loss| loss.records.saturating_add(sum)) as usize,
                "record"
            ),
            spans.join(", "),
            percent(recording.lost_share(), 1.0),
        ));
    }
    if recording.throttles > 0 {
        let times = count(recording.throttles as usize, "time");
        lines.push(format!(
            "The kernel throttled sampling {times}; the profile's markers show when. Lower --rate."
        ));
    }
    lines
}

//! The functions that a change is blamed on.

use serde::Serialize;

use super::analysis::{Change, Finding, NEGLIGIBLE};
use super::measure::{Measurement, POOL_NAME, TestedFunction};
use super::origins::Origin;

/// A new or removed function gets a row if it has this share of the change that it was counted in, and its caller
/// keeps one if this share is its own. Both only keep the table short: no verdict depends on them.
const LEAST_ONE_SIDED_SHARE: f64 = 0.05;
const LEAST_CALLER_SHARE: f64 = 0.25;

pub const LAYOUT_NOTE: &str = "No sampled function's machine code differs. Unless the functions were given other work, the \
                               cause may be their layout in memory.";

#[derive(Debug, Serialize)]
pub struct Row {
    pub name: String,
    pub base_ms: f64,
    pub new_ms: f64,
    pub change_ms: f64,
    pub interval_ms: Option<[f64; 2]>,
    pub percent_of_whole: f64,
    #[serde(flatten)]
    pub origin: Origin,
}

/// With the largest rise first.
pub fn of(measurement: &Measurement, finding: &Finding) -> Vec<Row> {
    let changes = finding.functions.iter().filter(|_| !measurement.is_brief);
    let rows = changes.flat_map(|(function, change)| {
        rows_of(&measurement.tested[*function], change, measurement, finding.cpu.base_ms)
    });
    let mut rows = merge_namesakes(rows.collect());
    rows.sort_by(|a, b| b.change_ms.total_cmp(&a.change_ms));
    rows
}

/// Whether no function's code differs, and that of the one that changed most is known.
pub fn may_be_layout(measurement: &Measurement, rows: &[Row]) -> bool {
    let largest = rows.iter().max_by(|a, b| a.change_ms.abs().total_cmp(&b.change_ms.abs()));
    let has_changed = measurement.origins.iter().filter_map(|origin| origin.code_changed).max();
    has_changed == Some(false)
        && !measurement.has_scripts
        && largest.is_none_or(|row| row.origin.code_changed.is_some())
}

/// A changed function's row, and one for each new or removed function that was counted with it.
fn rows_of(tested: &TestedFunction, change: &Change, measurement: &Measurement, whole_ms: f64) -> Vec<Row> {
    let row = |name: Option<usize>, base_ms: f64, new_ms: f64, interval_ms| Row {
        name: name.map_or(POOL_NAME, |name| &measurement.matching.names[name]).to_owned(),
        origin: name.map(|name| measurement.origins[name].clone()).unwrap_or_default(),
        base_ms,
        new_ms,
        change_ms: new_ms - base_ms,
        interval_ms,
        percent_of_whole: if whole_ms > 0.0 { 100.0 * (new_ms - base_ms) / whole_ms } else { 0.0 },
    };
    let least_ms = (LEAST_ONE_SIDED_SHARE * change.ms().abs()).max(NEGLIGIBLE * whole_ms);
    let one_sided = tested.one_sided.iter().filter(|(_, [base, new])| base + new >= least_ms);
    let mut rows: Vec<Row> =
        one_sided.map(|(&name, &[base, new])| row(Some(name), base, new, None)).collect();
    let name = tested.name;
    let base_ms = (change.base_ms - rows.iter().map(|row| row.base_ms).sum::<f64>()).max(0.0);
    let new_ms = (change.new_ms - rows.iter().map(|row| row.new_ms).sum::<f64>()).max(0.0);
    if rows.is_empty() {
        let interval_ms = change.interval_percent.map(|ends| ends.map(|percent| percent / 100.0 * base_ms));
        rows.push(row(name, base_ms, new_ms, interval_ms));
    } else if (new_ms - base_ms).abs() >= LEAST_CALLER_SHARE * change.ms().abs() {
        rows.push(row(name, base_ms, new_ms, None));
    }
    rows
}

/// A new function may be counted with several callers.
fn merge_namesakes(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort_by(|a, b| a.name.cmp(&b.name));
    rows.dedup_by(|row, kept| {
        if row.name == kept.name {
            kept.base_ms += row.base_ms;
            kept.new_ms += row.new_ms;
            kept.change_ms += row.change_ms;
            kept.percent_of_whole += row.percent_of_whole;
            kept.interval_ms = None;
        }
        row.name == kept.name
    });
    rows
}

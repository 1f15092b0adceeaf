//! What forkprof adds to a profile's `meta`.

use serde_json::{Map, Value, json};

use crate::model::{Coverage, Profile, Recording};

pub fn additions(profile: &Profile) -> Map<String, Value> {
    let Some(recording) = &profile.meta.recording else { return Map::new() };
    let entries = [
        ("CPUName", json!(recording.cpu_model)),
        ("logicalCPUs", json!(recording.cpu_count)),
        ("extra", json!([{"label": "forkprof", "entries": facts(profile, recording)}])),
        ("forkprof", json!(recording)),
    ];
    entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

/// For the viewer's panel on the profile.
fn facts(profile: &Profile, recording: &Recording) -> Vec<Value> {
    let coverage = Coverage::of(profile, &profile.self_ns_by_stack());
    let fact =
        |label: &str, format: &str, value: Value| json!({"label": label, "format": format, "value": value});
    let facts = [
        match &recording.counted {
            Some(counted) => fact(&counted.event, "integer", counted.events(coverage.cpu_ns as f64).into()),
            None => fact("CPU time", "duration", (coverage.cpu_ns as f64 / 1e6).into()),
        },
        fact("Share with stacks", "percentage", coverage.stack_share().into()),
        fact("Truncated stacks", "percentage", coverage.truncated_share().into()),
        fact("Unnamed frames", "percentage", coverage.unnamed_share().into()),
        fact("Lost samples", "integer", recording.lost_samples.into()),
    ];
    facts
        .into_iter()
        .chain(recording.notes.iter().map(|note| fact("Note", "string", note.as_str().into())))
        .collect()
}

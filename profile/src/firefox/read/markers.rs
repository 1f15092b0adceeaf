//! The markers that the model knows. All others are skipped.

use std::sync::Arc;

use serde_json::Value;

use super::raw::{self, cell};
use super::{CheckedSum, Result, at, nanoseconds};
use crate::model::{
    Marker, MarkerKind, ProcessMarker, RegionCount, StackIndex, ThreadMarker, Wait, WaitKind,
};

const INSTANT: u32 = 0;

pub struct MarkerReader {
    /// The marker types and keys whose numbers are indexes of strings.
    indexed: Vec<(String, String)>,
    /// The weight of one event, in a profile of counts.
    event_ms: Option<f64>,
    cpu: CheckedSum,
    waited: CheckedSum,
}

impl MarkerReader {
    pub fn new(schemas: &[raw::MarkerSchema], event_ms: Option<f64>) -> Self {
        let mut indexed: Vec<(String, String)> = Vec::new();
        for schema in schemas.iter().filter(|schema| schema.name.len() < 16) {
            let fields = schema.fields.iter().filter(|field| field["format"] == "unique-string");
            indexed.extend(
                fields.filter_map(|field| Some((schema.name.clone(), field["key"].as_str()?.into()))),
            );
        }
        indexed.sort();
        Self { indexed, event_ms, cpu: CheckedSum::default(), waited: CheckedSum::default() }
    }

    /// `stacks` has the model's index for each row of the stack table.
    pub fn read(
        &mut self,
        table: &raw::Markers,
        strings: &[Arc<str>],
        stacks: &[StackIndex],
    ) -> Result<(Vec<Marker>, Vec<Wait>)> {
        table.check()?;
        let (mut markers, mut waits) = (Vec::new(), Vec::new());
        for (row, data) in table.data.iter().enumerate() {
            let Some(data) = data else { continue };
            let name = at(strings, table.name[row] as usize, "stringArray")?;
            let start = table.start_time[row];
            let end = table.end_time[row].filter(|_| cell(&table.phase, row).number() != Some(INSTANT));
            let start_ns = nanoseconds(start.or(end).unwrap_or(0.0));
            let end_ns = end.map_or(0, nanoseconds).max(start_ns);
            if data.kind == "Wait" && data.wall.is_number() {
                let kind = self.text(data, "kind", &data.wait_kind, strings)?;
                let kind = WaitKind::ALL.into_iter().find(|known| Some(known.name()) == kind.as_deref());
                let stack = data.cause["stack"].as_u64().map(|row| at(stacks, row as usize, "stackTable"));
                waits.push(Wait {
                    start_ns,
                    end_ns,
                    kind: kind.unwrap_or(WaitKind::Unknown),
                    stack: stack.transpose()?.copied(),
                    waited_ns: self.waited.add(number(&data.wall))?.min(end_ns - start_ns),
                    count: (number(&data.count) as u32).max(1),
                });
            } else if let Some(kind) = self.kind(data, name, strings)? {
                markers.push(Marker { start_ns, end_ns, kind });
            }
        }
        waits.sort_by_key(|wait| wait.start_ns);
        Ok((markers, waits))
    }

    /// The text in a marker's field, which may be given by its index.
    fn text(
        &self,
        data: &raw::MarkerData,
        key: &str,
        value: &Value,
        strings: &[Arc<str>],
    ) -> Result<Option<Arc<str>>> {
        let kind = data.kind.as_str().unwrap_or_default();
        let is_indexed = || self.indexed.binary_search_by(|(t, k)| (&**t, &**k).cmp(&(kind, key))).is_ok();
        match (value.as_str(), value.as_u64()) {
            (_, Some(index)) if is_indexed() => at(strings, index as usize, "stringArray").cloned().map(Some),
            (text, _) => Ok(text.map(Arc::from)),
        }
    }

    fn kind(
        &mut self,
        data: &raw::MarkerData,
        name: &Arc<str>,
        strings: &[Arc<str>],
    ) -> Result<Option<MarkerKind>> {
        let text = |key: &str, value: &Value| -> Result<_> {
            Ok(self.text(data, key, value, strings)?.unwrap_or_else(|| name.clone()))
        };
        let parent_tid = Some(number(&data.thread) as u32).filter(|&tid| tid != 0);
        let (weight, unit_ms) = self.event_ms.map_or((&data.cpu, 1.0), |ms| (&data.events, ms));
        Ok(Some(match data.kind.as_str().unwrap_or_default() {
            "Process" if weight.is_number() => MarkerKind::Process(ProcessMarker {
                command: text("command", &data.command)?,
                pid: number(&data.pid) as u32,
                parent_pid: number(&data.parent) as u32,
                parent_tid: parent_tid.filter(|&tid| tid != number(&data.parent) as u32),
                cpu_ns: self.cpu.add(number(weight) * unit_ms)?,
                wall_ns: nanoseconds(number(&data.wall)),
                is_fork: data.fork.as_f64().map(|flag| flag != 0.0),
                count: (number(&data.count) as u32).max(1),
                peak_resident_kib: (number(&data.peak_resident) / 1024.0) as u32,
                setuid: number(&data.setuid) != 0.0,
            }),
            "Thread" if data.tid.is_number() => MarkerKind::Thread(ThreadMarker {
                tid: number(&data.tid) as u32,
                pid: number(&data.pid) as u32,
                parent_tid,
            }),
            "CriticalPath" => MarkerKind::PathStep(text("name", &data.name)?),
            "Iteration" => MarkerKind::Run {
                number: number(&data.number) as u32,
                exit_status: number(&data.status) as i32,
            },
            "Region" => MarkerKind::Region(name.clone()),
            "RegionCount" => MarkerKind::RegionCount(RegionCount {
                name: name.clone(),
                count: number(&data.count) as u64,
                wall_ns: nanoseconds(number(&data.wall)),
            }),
            // samply gives all such markers one name, and puts the span's own in a field.
            "SimpleMarker" => MarkerKind::Region(text("name", &data.name)?),
            "Compilation" => MarkerKind::Compilation(text("function", &data.function)?),
            "Loss" => MarkerKind::Loss { records: number(&data.records) as u64 },
            "Throttled" => MarkerKind::Throttled,
            _ => return Ok(None),
        }))
    }
}

/// Ids may be written as text, and a reused one with a suffix: `"412.1"`.
pub fn number(value: &Value) -> f64 {
    value.as_f64().or_else(|| value.as_str()?.parse().ok()).unwrap_or(0.0)
}

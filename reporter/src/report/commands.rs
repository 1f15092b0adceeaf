//! Time by command line.

use std::collections::BTreeMap;

use super::Row;
use super::tracks::{self, Totals};
use crate::command_lines::shorten;
use crate::select::Selection;
use crate::text::ms;

pub fn by_command(selection: &Selection) -> Vec<Row> {
    if selection.tree.processes.is_empty() {
        return tracks::by_program(selection);
    }
    let mut programs: BTreeMap<&str, BTreeMap<&str, Totals>> = BTreeMap::new();
    for (index, process) in selection.processes() {
        let commands = programs.entry(&selection.profile.processes[process.track].name).or_default();
        let command = commands.entry(&process.marker.command).or_default();
        command.ns += selection.process_ns(index);
        command.count(process);
    }
    let mut rows = Vec::new();
    for (program, commands) in programs {
        let names = shorten(&commands.keys().copied().collect::<Vec<_>>());
        rows.extend(commands.into_iter().zip(names).map(|((line, command), name)| Row {
            program: Some(program.to_owned()),
            command: Some(line.to_owned()),
            wall_ms: Some(ms(command.wall_ns)),
            ..command.row(name)
        }));
    }
    rows.retain(|row| row.self_ms > 0.0 || !selection.filter.time.is_wall());
    rows
}

//! The process tree, with like siblings folded into one row.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{Limit, Row};
use crate::command_lines::brief_of_all;
use crate::select::Selection;
use crate::text::ms;

/// Fewer siblings of one program than this are not folded.
const LEAST_FOLDED: usize = 4;
/// A process keeps its own row if it took one part in this many of the elapsed time, and twice as long as most of its like.
const NOTABLE_PARTS: u64 = 20;
const SCREENFUL_ROWS: usize = 30;

struct Group {
    members: Vec<usize>,
    parent: Option<usize>,
    depth: usize,
    /// No less than that of any group below it.
    weight_ns: u64,
}

/// Also returns the number of rows left out.
pub fn tree(selection: &Selection, limit: Limit) -> (Vec<Row>, usize) {
    let processes = &selection.tree.processes;
    let (mut own_ns, mut selected) = (vec![0; processes.len()], vec![0; processes.len()]);
    for (index, _) in selection.processes() {
        (own_ns[index], selected[index]) = (selection.process_ns(index), 1);
    }
    let (total_ns, selected_below) = (selection.tree.totals(&own_ns), selection.tree.totals(&selected));
    // A process lives on through its execs.
    let mut wall_ns: Vec<_> = processes.iter().map(|process| process.marker.wall_ns).collect();
    let (mut roots, mut children) = (Vec::new(), vec![Vec::new(); processes.len()]);
    for (index, process) in processes.iter().enumerate().rev() {
        if let Some(earlier) = process.before_exec {
            wall_ns[earlier] = wall_ns[earlier].saturating_add(wall_ns[index]);
        }
        if selected_below[index] > 0 {
            process.starter().map_or(&mut roots, |starter| &mut children[starter]).push(index);
        }
    }
    let sum = |members: &[usize], figures: &[u64]| {
        members.iter().fold(0, |sum, &index| figures[index].saturating_add(sum))
    };
    let notable_ns = sum(&roots, &wall_ns) / NOTABLE_PARTS;
    let folded = |siblings| fold(selection, siblings, &wall_ns, notable_ns).into_iter().rev();
    let mut groups: Vec<Group> = Vec::new();
    let mut waiting: Vec<_> = folded(roots).map(|members| (members, None::<usize>)).collect();
    while let Some((members, parent)) = waiting.pop() {
        let below = members.iter().flat_map(|&member| &children[member]).copied().collect();
        waiting.extend(folded(below).map(|members| (members, Some(groups.len()))));
        let elapsed_ns = if selection.filter.time.is_wall() { 0 } else { sum(&members, &wall_ns) };
        let weight_ns = sum(&members, &total_ns).max(elapsed_ns);
        groups.push(Group {
            depth: parent.map_or(0, |parent| groups[parent].depth + 1),
            members,
            parent,
            weight_ns,
        });
    }
    let kept = heaviest(&mut groups, limit);
    let row = |&index: &usize| {
        let Group { members, depth, .. } = &groups[index];
        let first = &processes[members[0]];
        let command = Some(&*first.marker.command)
            .filter(|&line| members.iter().all(|&member| &*processes[member].marker.command == line));
        let name = brief_of_all(members.iter().map(|&member| &*processes[member].marker.command));
        let count = Some(members.iter().map(|&member| u64::from(processes[member].marker.count)).sum());
        Row {
            program: Some(selection.profile.processes[first.track].name.clone()),
            command: command.map(String::from),
            runs: count.filter(|_| !first.is_fork),
            forks: count.filter(|_| first.is_fork),
            start_ms: Some(ms(first.start_ns)),
            wall_ms: Some(ms(sum(members, &wall_ns))),
            depth: Some(*depth),
            ..Row::new(name, sum(members, &own_ns), sum(members, &total_ns))
        }
    };
    (kept.iter().map(row).collect(), groups.len() - kept.len())
}

/// Groups siblings by their program. The groups, and the members of each, are in order of start.
fn fold(
    selection: &Selection,
    mut siblings: Vec<usize>,
    wall_ns: &[u64],
    notable_ns: u64,
) -> Vec<Vec<usize>> {
    siblings.sort_unstable();
    let mut alike: FxHashMap<_, Vec<usize>> = FxHashMap::default();
    for index in siblings {
        let process = &selection.tree.processes[index];
        alike
            .entry((&selection.profile.processes[process.track].name, process.is_fork))
            .or_default()
            .push(index);
    }
    let mut groups = Vec::new();
    for mut members in alike.into_values() {
        let mut lengths: Vec<_> = members.iter().map(|&member| wall_ns[member]).collect();
        let (_, &mut median_ns, _) = lengths.select_nth_unstable((members.len() - 1) / 2);
        let is_few = members.len() < LEAST_FOLDED;
        let stands_out =
            |member: &mut usize| is_few || wall_ns[*member] >= notable_ns && wall_ns[*member] / 2 > median_ns;
        groups.extend(members.extract_if(.., stands_out).map(|member| vec![member]));
        groups.extend(Some(members).filter(|rest| !rest.is_empty()));
    }
    groups.sort_unstable();
    groups
}

/// The indexes of the groups to show, in order. They form a tree.
fn heaviest(groups: &mut [Group], limit: Limit) -> Vec<usize> {
    for index in (0..groups.len()).rev() {
        if let Some(parent) = groups[index].parent {
            groups[parent].weight_ns = groups[parent].weight_ns.max(groups[index].weight_ns);
        }
    }
    let mut kept: Vec<_> = (0..groups.len()).collect();
    // The sort is stable, so a group ranks before those below it.
    kept.sort_by_key(|&index| Reverse(groups[index].weight_ns));
    kept.truncate(match limit {
        Limit::All => groups.len(),
        Limit::Top(count) => count,
        Limit::Screenful => SCREENFUL_ROWS,
    });
    kept.sort_unstable();
    kept
}

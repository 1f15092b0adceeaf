//! Cuts the tracks into tasks by their markers, and links those.

use forkprof_profile::model::{MarkerKind, Profile, ThreadTrack, Wait, WaitKind};
use rustc_hash::FxHashMap;

use super::gaps;
use super::task::{Task, TaskIndex, part_of};
use crate::process_tree::ProcessTree;

/// The tasks, and their indexes by process track and thread track.
pub fn tasks<'a>(
    profile: &'a Profile,
    tree: &ProcessTree,
    has_waits: bool,
) -> (Vec<Task<'a>>, Vec<Vec<Vec<TaskIndex>>>) {
    let mut tasks = Vec::with_capacity(tree.processes.len() + profile.threads().count());
    for (track, process) in profile.processes.iter().enumerate() {
        for (thread, own) in process.threads.iter().enumerate() {
            let first = tasks.len();
            add_tasks(tree, (track, thread), own, has_waits, &mut tasks);
            tasks[first..].sort_unstable_by_key(|task| (task.life.start, task.process));
            share_out(own, &mut tasks[first..]);
        }
    }
    // A stable sort would need as much memory again.
    tasks.sort_unstable_by_key(|task| (task.life.start, task.process, task.thread, task.track));
    let mut by_thread: Vec<Vec<Vec<_>>> =
        profile.processes.iter().map(|process| vec![Vec::new(); process.threads.len()]).collect();
    for (index, task) in tasks.iter().enumerate() {
        by_thread[task.track][task.thread].push(index);
    }
    link(tree, &mut tasks);
    for task in tasks.iter_mut().filter(|_| !has_waits) {
        // A short process may have no sample at all, but its marker has its CPU time.
        let marker =
            task.process.filter(|_| task.samples.len() < 2).map(|process| tree.processes[process].marker);
        if marker.is_none_or(|marker| marker.cpu_ns < marker.wall_ns / 2) {
            task.blocks = gaps::waits(profile, task);
        }
    }
    (tasks, by_thread)
}

fn add_tasks<'a>(
    tree: &ProcessTree,
    (track, thread): (usize, usize),
    own: &ThreadTrack,
    has_waits: bool,
    tasks: &mut Vec<Task<'a>>,
) {
    let task = |life, process, is_single| Task { track, thread, life, process, is_single, ..Task::default() };
    let count = tasks.len();
    for &index in tree.on_track(track).iter().filter(|_| thread == 0) {
        let (process, marker) = (&tree.processes[index], tree.processes[index].marker);
        let task = task(process.start_ns..process.end_ns, Some(index), true);
        tasks.push(Task { tid: marker.pid, parent_tid: marker.parent_tid.unwrap_or(0), ..task });
    }
    for marker in own.markers.iter().filter(|_| thread > 0) {
        if let MarkerKind::Thread(life) = marker.kind {
            let task = task(marker.start_ns..marker.end_ns, tree.process_at(track, marker.start_ns), true);
            tasks.push(Task { tid: life.tid, parent_tid: life.parent_tid.unwrap_or(0), ..task });
        }
    }
    if thread == 0 && tree.processes.is_empty() && own.samples.is_empty() {
        tasks.push(task(own.start_ns..own.end_ns.max(own.start_ns), None, false));
    }
    if tasks.len() > count {
        return;
    }
    let process_of = |time_ns| tree.process_at(track, time_ns);
    for samples in own.samples.chunk_by(|a, b| process_of(a.time_ns) == process_of(b.time_ns)) {
        let (first_ns, last_ns) = (samples[0].time_ns, samples[samples.len() - 1].time_ns);
        let process = process_of(first_ns);
        let within =
            process.map_or(0..u64::MAX, |index| tree.processes[index].start_ns..tree.processes[index].end_ns);
        let life = own.start_ns.max(within.start).min(first_ns)..own.end_ns.min(within.end).max(last_ns);
        // With no tree, each track stands for one process. With one, this is the time that belongs to none.
        let is_shadow = has_waits || process.is_none() && !tree.processes.is_empty();
        tasks.push(Task { is_shadow, ..task(life, process, false) });
    }
}

/// Gives each task on a track what lies between its start and the next one's.
fn share_out<'a>(own: &'a ThreadTrack, tasks: &mut [Task<'a>]) {
    let (mut samples, mut waits) = (&own.samples[..], &own.waits[..]);
    for (index, task) in tasks.iter_mut().enumerate().rev() {
        let since = if index == 0 { 0 } else { task.life.start };
        (samples, task.samples) = samples.split_at(samples.partition_point(|sample| sample.time_ns < since));
        let (earlier, later) = waits.split_at(waits.partition_point(|wait| wait.start_ns < since));
        waits = earlier;
        for wait in later {
            let list = if wait.kind == WaitKind::Cpu { &mut task.queued } else { &mut task.blocks };
            let start_ns = wait.start_ns.max(list.last().map_or(task.life.start, |last| last.end_ns));
            let end_ns = wait.end_ns.min(task.life.end);
            if start_ns < end_ns {
                let waited_ns = part_of(wait.waited_ns, end_ns - start_ns, wait.end_ns - wait.start_ns);
                list.push(Wait { start_ns, end_ns, waited_ns, ..*wait });
            }
        }
    }
}

fn link(tree: &ProcessTree, tasks: &mut [Task]) {
    let (mut mains, mut latest_with_tid) = (FxHashMap::default(), FxHashMap::default());
    // For each task, the one that forked it or its process.
    let (mut forkers, mut has_execed) = (Vec::<Option<TaskIndex>>::new(), vec![false; tasks.len()]);
    for index in 0..tasks.len() {
        let mut task = std::mem::take(&mut tasks[index]);
        let (tid, is_main) = (task.tid, task.thread == 0);
        let key = |process: Option<usize>| process.ok_or(task.track);
        let main_of = |process: Option<usize>| process.and_then(|_| mains.get(&key(process))).copied();
        let by_tid = latest_with_tid.get(&task.parent_tid).copied().filter(|_| task.parent_tid != 0);
        let process = task.process.map(|process| &tree.processes[process]);
        let (main, mut before_exec) = (mains.get(&key(task.process)).copied().filter(|_| !is_main), None);
        task.main = main.unwrap_or(index);
        task.parent = match (main, process) {
            // A main thread that has given itself a name stands on a track of that name.
            (Some(main), Some(process)) if tid == process.marker.pid => {
                (tasks[main].is_shadow, has_execed[main], task.main) = (true, true, index);
                (before_exec, task.life.end) = (Some(main), task.life.end.max(process.end_ns));
                Some(main)
            }
            (Some(main), _) => by_tid.or(Some(main)),
            (None, Some(process)) => {
                before_exec = main_of(process.before_exec);
                before_exec.or(by_tid).or(main_of(process.parent))
            }
            (None, None) => None,
        };
        if let Some(earlier) = before_exec {
            has_execed[earlier] = true;
        }
        forkers.push(before_exec.map_or(task.parent, |earlier| forkers[earlier]));
        if task.main == index {
            mains.insert(key(task.process), index);
        }
        latest_with_tid.insert(tid, index);
        tasks[index] = task;
    }
    let mut by_end: Vec<_> =
        (0..tasks.len()).filter(|&task| !has_execed[task] && !tasks[task].is_shadow).collect();
    by_end.sort_by_key(|&task| tasks[task].life.end);
    for child in by_end {
        let Some(forker) = forkers[child] else { continue };
        tasks[forker].children.push(child);
        if tasks[child].main == child {
            let main = tasks[forker].main;
            tasks[main].child_processes.push(child);
        }
    }
}

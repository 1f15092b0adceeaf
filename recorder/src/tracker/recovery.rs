//! Lost records, and processes whose start was not seen.

use rustc_hash::FxHashSet;

use super::Tracker;
use crate::event::{Ending, Event, Origin};
use crate::ids::{Pid, Task};
use crate::record::{Cpu, Shortage, Snapshot};

const UNKNOWN_NAME: &str = "[unknown]";

impl Tracker {
    pub(super) fn lost(&mut self, time: u64, cpu: Option<Cpu>, records: u64) {
        let mut since = time;
        if self.is_polling {
            self.threads.values_mut().for_each(|thread| thread.clock.note_loss());
        }
        if let Some(cpu) = cpu.filter(|_| self.has_switches()) {
            let state = self.cpu(cpu);
            state.pending_loss += records;
            since = Some(state.last_record).filter(|&last| last > 0).unwrap_or(time).min(time);
            state.drops_samples = true;
        }
        self.output.push(Event::Lost { span: since..time, records });
    }

    pub(super) fn ring_full(&mut self, time: u64, cpu: Cpu, shortage: Shortage) {
        self.cpu(cpu).drops_samples = true;
        if shortage == Shortage::Switches {
            self.cpu(cpu).is_full = true;
            if let Some(tid) = self.cpu(cpu).occupant {
                self.stop_thread(time, tid);
                self.cpu(cpu).interrupted = Some((tid, time));
            }
        }
    }

    /// Makes sure that there is a process of this pid, until a snapshot tells more.
    pub(super) fn meet_process(&mut self, time: u64, pid: Pid) {
        if !self.processes.contains_key(&pid) && !self.is_ours(pid) {
            self.start_process(time, pid, Pid(0), UNKNOWN_NAME.into(), Origin::Found);
            self.strangers.push(pid);
        }
    }

    pub(super) fn adopt(&mut self, time: u64, Snapshot { pid, parent, name, threads, mappings }: Snapshot) {
        let leader = self.threads.get(&pid.leader());
        match self.processes.get_mut(&pid) {
            Some(process) if &*process.name == UNKNOWN_NAME => {
                process.name = name.clone();
                self.output.push(Event::ProcessNamed { pid, name });
            }
            Some(process)
                if process.name.starts_with(&*name) || leader.is_none_or(|leader| leader.name == name) => {}
            // It is new to us, or its exec was lost.
            _ => drop(self.start_process(time, pid, parent, name, Origin::Found)),
        }
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.space.replace_mappings(mappings);
        process.is_in_exec = false;
        let mut gone = process.threads.clone();
        for (tid, name) in threads {
            if !gone.remove(&tid) || self.threads.get(&tid).is_some_and(|thread| thread.name != name) {
                self.rename(time, Task { pid, tid }, name);
            }
        }
        for tid in gone {
            self.end_thread(time, tid);
        }
    }

    pub(super) fn catch_up(&mut self, time: u64, alive: &[Pid]) {
        let alive: FxHashSet<_> = alive.iter().collect();
        for pid in self.processes.keys().filter(|pid| !alive.contains(pid)).copied().collect::<Vec<_>>() {
            self.end_process(time, pid, Ending::Exit);
        }
        self.is_blind = false;
    }
}

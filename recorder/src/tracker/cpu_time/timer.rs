//! Tells which of a thread's samples were due and did not come.
//!
//! The kernel gives a thread one timer on each CPU, which runs only while the thread runs there. So 6 ms on one CPU
//! make six ticks due, but 6 ms spread over eight CPUs make none due. Only a tick that was due says anything: for
//! an ordinary user, that it fell in the kernel.

use rustc_hash::FxHashMap;

use crate::record::Cpu;

#[derive(Default)]
pub(super) struct Timers {
    /// On each CPU, the time that the thread has run less the time that samples stand for. It falls below 0 where
    /// the kernel has handed the thread the running timer of a sibling.
    balances: FxHashMap<Cpu, i64>,
    sum: i64,
}

impl Timers {
    pub fn run(&mut self, cpu: Cpu, ns: u64) {
        self.adjust(cpu, ns.try_into().unwrap_or(i64::MAX));
    }

    /// A sample has come that stands for this much time.
    pub fn fire(&mut self, cpu: Cpu, ns: u64) {
        self.adjust(cpu, 0i64.saturating_sub_unsigned(ns));
    }

    pub fn adjust(&mut self, cpu: Cpu, ns: i64) {
        let balance = self.balances.entry(cpu).or_default();
        *balance = balance.saturating_add(ns);
        self.sum = self.sum.saturating_add(ns);
    }

    /// Takes the time of the periods that have passed on this CPU with no sample, if they are at least `least`.
    /// A period counts as passed when no more than `slack_ns` of it is left.
    pub fn take_overdue(&mut self, cpu: Cpu, period_ns: u64, least: u64, slack_ns: u64) -> u64 {
        // A sibling's timer can make up on one CPU for what is missing on another.
        let balance = self.balances.get(&cpu).map_or(0, |&balance| balance.min(self.sum).max(0)) as u64;
        let periods = (balance + slack_ns) / period_ns;
        if periods < least {
            return 0;
        }
        let ns = (periods * period_ns).min(balance);
        self.fire(cpu, ns);
        ns
    }

    /// Takes what is overdue on all CPUs.
    pub fn take_all_overdue(&mut self, period_ns: u64) -> u64 {
        let overdue = self.balances.iter().filter(|&(_, &balance)| balance >= period_ns as i64);
        let cpus: Vec<_> = overdue.map(|(&cpu, _)| cpu).collect();
        cpus.into_iter().map(|cpu| self.take_overdue(cpu, period_ns, 1, 0)).sum()
    }
}

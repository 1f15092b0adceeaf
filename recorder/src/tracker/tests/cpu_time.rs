//! CPU time, losses and waits.

use super::*;
use crate::event::{Reason, Stage};
use crate::record::Shortage;

fn cpu_time(events: &[Event], thread: u32) -> u64 {
    let of = |event: &Event| {
        if let Event::ThreadEnded { tid, cpu_ns, .. } = event {
            (tid.0 == thread).then_some(*cpu_ns)
        } else {
            None
        }
    };
    events.iter().filter_map(of).sum()
}

fn kernel_time(events: &[Event]) -> u64 {
    let of = |event: &Event| match event {
        Event::Unsampled { cpu_ns, reason: Reason::Kernel, .. } => *cpu_ns,
        _ => 0,
    };
    events.iter().map(of).sum()
}

#[test]
fn cpu_time_comes_from_switches_and_missing_ticks_are_labelled() {
    let mut script = Script::new();
    script.map(10, 1..2, Some("a")).after(1000).tick(10, 10, 1).after(300);
    script.then(Body::SwitchOut { tid: Tid(10), cpu: 0, preempted: false }).after(50_000);
    script.then(Body::SwitchIn { tid: Tid(10), cpu: 0 }).after(2700).tick(10, 10, 1).after(400);
    let events = script.finish();
    let label = |event: &Event| {
        if let Event::Unsampled { cpu_ns, reason, .. } = event { Some((*cpu_ns, *reason)) } else { None }
    };
    assert_eq!(events.iter().filter_map(label).collect::<Vec<_>>(), [(2000, Reason::Kernel)]);
    assert_eq!(cpu_time(&events, 10), 4400);
}

#[test]
fn while_polling_readings_replace_what_ticks_estimated() {
    let mut script = Script::new();
    script.map(10, 1..2, Some("a")).after(1000).tick(10, 10, 1).then(Body::Polling { on: true });
    script.after(20_000).tick(10, 10, 1).then(Body::SwitchIn { tid: Tid(10), cpu: 0 });
    let usage = crate::record::Usage { cpu_ns: 9000, ..Default::default() };
    script.after(20_000).then(Body::Ran { tid: Tid(10), since: 1, usage }).after(5000).tick(10, 10, 1);
    script.then(Body::Polling { on: false }).after(1000).tick(10, 10, 1);
    let events = script.finish();
    assert_eq!((leaves(&events).len(), cpu_time(&events, 10)), (4, 12_000));
    assert!(
        events
            .iter()
            .any(|event| matches!(event, Event::Unsampled { cpu_ns: 8000, reason: Reason::Kernel, .. }))
    );
}

#[test]
fn time_while_sampling_is_off_is_left_out_and_mappings_are_not() {
    let mut script = Script::new();
    script.after(100).then(Body::Sampling { on: false }).after(9000).map(10, 1..2, Some("a")).tick(10, 10, 1);
    script.then(Body::Sampling { on: true }).after(1000).tick(10, 10, 1);
    let events = script.finish();
    assert_eq!((leaves(&events), cpu_time(&events, 10)), (vec!["a+0".to_owned()], 1100));
}

#[test]
fn no_sample_is_named_while_mappings_are_being_lost() {
    let mut script = Script::new();
    script.map(10, 1..2, Some("a")).then(Body::Blind).after(1000).tick(10, 10, 1);
    script.then(Body::CaughtUp { alive: vec![Pid(10)] }).after(1000).tick(10, 10, 1);
    let events = script.finish();
    assert_eq!(leaves(&events), ["a+0"]);
    assert!(
        events
            .iter()
            .any(|event| matches!(event, Event::Unsampled { cpu_ns: 1000, reason: Reason::Lost, .. }))
    );
}

#[test]
fn a_program_that_starts_while_switches_are_being_lost_is_not_charged_for_its_sleep() {
    let mut script = Script::new();
    script
        .after(100)
        .then(Body::RingFull { cpu: 0, shortage: Shortage::Switches })
        .after(100)
        .fork(11, 11, 10)
        .exec(11, "sleep");
    script.after(50_000).then(Body::Lost { cpu: Some(0), records: 7 });
    script.then(Body::SwitchIn { tid: Tid(11), cpu: 0 }).after(30).exit(11, 11);
    let events = script.finish();
    assert_eq!(cpu_time(&events, 11), 30);
    assert!(events.iter().any(|event| matches!(event, Event::Lost { span, .. } if span.start < 200)));
}

#[test]
fn ticks_that_a_loss_or_throttling_explains_are_labelled_as_lost() {
    for sign in [
        Body::Lost { cpu: Some(0), records: 9 },
        Body::RingFull { cpu: 0, shortage: Shortage::Samples },
        Body::Throttled { cpu: 0 },
    ] {
        let mut script = Script::new();
        script.then(sign).after(5000).then(Body::SwitchOut { tid: Tid(10), cpu: 0, preempted: true });
        script.then(Body::SwitchIn { tid: Tid(10), cpu: 0 }).after(9000).exit(10, 10);
        let is_lost =
            |event: &Event| matches!(event, Event::Unsampled { cpu_ns: 9000, reason: Reason::Lost, .. });
        assert!(script.finish().iter().any(is_lost));
    }
}

#[test]
fn a_short_task_that_lost_samples_stands_for_no_other() {
    let mut script = Script::new();
    script.then(Body::Bursts(BurstState::Random)).after(300).then(Body::Bursts(BurstState::Random));
    script.then(Body::Lost { cpu: Some(0), records: 2 });
    let is_left_out = |event: &Event| matches!(event, Event::Youth { stages, .. } if stages == &[Stage { cpu_ns: 300, ..Stage::default() }]);
    assert!(script.finish().iter().any(is_left_out));
}

#[test]
fn a_wait_that_began_before_the_sampling_counts_from_its_start() {
    let mut script = Script::with(TrackerOptions {
        reporting: Reporting { waits: true, off_cpu: true },
        ..TrackerOptions::default()
    });
    script.map(10, 1..2, Some("a")).fork(10, 11, 10).then(Body::Sampling { on: false });
    script.after(500).then(Body::Sampling { on: true }).after(1000).tick(10, 10, 1);
    let wait = |event: &Event| match event {
        Event::Blocked { span, tid, .. } => Some((tid.0, span.end - span.start)),
        _ => None,
    };
    assert_eq!(script.finish().iter().filter_map(wait).collect::<Vec<_>>(), [(11, 1000)]);
}

#[test]
fn a_task_that_crosses_64_cpus_with_no_tick_due_was_not_in_the_kernel() {
    let mut script = Script::new();
    (1..64).for_each(|cpu| _ = script.after(900).migrate(10, cpu));
    let events = script.finish();
    assert_eq!((cpu_time(&events, 10), kernel_time(&events)), (63 * 900, 0));
}

#[test]
fn no_sample_of_a_burst_is_due_from_a_task_that_leaves_each_cpu_sooner() {
    let mut script = Script::new();
    script.then(Body::Bursts(BurstState::Random));
    (1..64).for_each(|cpu| _ = script.after(if cpu == 1 { 250 } else { 60 }).migrate(10, cpu));
    let stages = script.finish().into_iter().flat_map(|event| match event {
        Event::Youth { stages, .. } => stages,
        _ => Vec::new(),
    });
    let sums =
        stages.fold([0, 0], |[in_burst, due], stage| [in_burst + stage.in_burst_ns, due + stage.due_ns]);
    assert_eq!(sums, [250 + 62 * 60, 200]);
}

#[test]
fn a_switch_in_elsewhere_ends_a_turn_whose_switch_out_was_lost() {
    let mut script = Script::new();
    script.map(10, 1..2, Some("a")).after(1000).tick(10, 10, 1).after(7000);
    script.then(Body::SwitchIn { tid: Tid(10), cpu: 40 }).after(500).then(Body::Bursts(BurstState::Off));
    assert_eq!(cpu_time(&script.finish(), 10), 1500);
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// The script plays the kernel: a timer on each CPU, whose ticks an ordinary user gets only in user code.
    #[test]
    fn on_many_cpus_kernel_time_is_that_of_the_ticks_that_fell_there(
        turns in prop::collection::vec((0..64u32, 1..50u64, any::<bool>()), 1..200)
    ) {
        let (mut script, mut timers) = (Script::new(), [0; 64]);
        let (mut total, mut dropped) = (0, 0);
        script.map(10, 1..2, Some("a"));
        for (cpu, steps, is_in_kernel) in turns {
            script.migrate(10, cpu);
            for _ in 0..steps {
                script.after(50);
                (total, timers[cpu as usize]) = (total + 50, (timers[cpu as usize] + 50) % 1000);
                match (timers[cpu as usize], is_in_kernel) {
                    (0, true) => dropped += 1000,
                    (0, false) => _ = script.tick(10, 10, 1),
                    _ => {}
                }
            }
        }
        let events = script.finish();
        prop_assert_eq!((cpu_time(&events, 10), kernel_time(&events)), (total, dropped));
    }
}

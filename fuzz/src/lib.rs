//! What the command does with an input once it has parsed it.

use std::io::sink;

use forkprof_converter::{Converter, Options};
use forkprof_profile::firefox;
use forkprof_profile::model::Profile;
use forkprof_recorder::event::Event;
use forkprof_reporter::report::{Limit, Report, View};
use forkprof_reporter::{Filter, Selection, Terminal, Time, export};

/// Whatever the events, the profile must be one that can be written and read again.
pub fn convert(batches: impl Iterator<Item = Vec<Event>>) {
    let mut converter = Converter::new(Options::default());
    batches.for_each(|events| converter.add(events.into_iter().map(without_large_tables)));
    let mut profile = converter.finish().profile;
    forkprof_reporter::mark_critical_path(&mut profile);
    forkprof_reporter::summary(&mut profile, "", None, Terminal::default());
    let mut json = Vec::new();
    firefox::write_json(&mut json, &profile).unwrap();
    firefox::read_bytes(&json).unwrap();
}

/// To read the symbols of the kernel or the C library for each input would leave a few runs a second.
fn without_large_tables(mut event: Event) -> Event {
    match &mut event {
        Event::Start(setup) => setup.boot_id = "another".into(),
        Event::Image(info) => info.image = info.image.take().filter(|image| image.size() < 200_000),
        _ => {}
    }
    event
}

/// Makes every report and the plain exports.
pub fn answer(profile: &Profile) {
    use View::*;
    let mut profile = profile.clone();
    for time in [Time::Cpu, Time::Blocked, Time::wall(&mut profile)] {
        let Ok(selection) = Selection::new(&profile, Filter { time, ..Filter::default() }) else {
            continue;
        };
        for view in [
            Function,
            Program,
            Command,
            Process,
            Thread,
            Library,
            Line,
            Region,
            Test,
            Tree,
            Callers("main".into()),
        ] {
            if let Ok(report) = Report::new(&selection, view, Limit::Screenful) {
                report.to_text(Terminal { width: Some(80), colour: false });
            }
        }
        let _ = export::write_folded(&selection, sink());
        let _ = export::write_pprof(&selection, sink());
    }
}

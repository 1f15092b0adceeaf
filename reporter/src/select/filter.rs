//! What the user has asked to keep, and whether the profile has it.

use std::rc::Rc;

use forkprof_profile::model::{MarkerKind, ProcessTrack, Profile, RegionCount, ThreadTrack};

use super::wall::WaitStacks;
use crate::process_tree::{Process, ProcessTree};
use crate::suites::Suites;
use crate::text::plain;

/// The kernel cuts the name of a process or a thread to this many bytes.
const KERNEL_NAME_BYTES: usize = 15;

/// Each list keeps all if it is empty.
#[derive(Debug, Default, Clone)]
pub struct Filter {
    pub programs: Vec<String>,
    /// Parts of command lines.
    pub commands: Vec<String>,
    pub threads: Vec<String>,
    /// Names, or parts that only one name has.
    pub tests: Vec<String>,
    pub region: Option<String>,
    pub time: Time,
}

#[derive(Debug, Default, Clone)]
pub enum Time {
    #[default]
    Cpu,
    Blocked,
    /// Elapsed time, along the critical path.
    Wall(Rc<WaitStacks>),
}

impl Time {
    pub fn wall(profile: &mut Profile) -> Self {
        Self::Wall(Rc::new(WaitStacks::add_to(profile)))
    }

    pub fn is_wall(&self) -> bool {
        matches!(self, Self::Wall(_))
    }

    /// As JSON and pprof call it.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Blocked => "off-cpu",
            Self::Wall(_) => "wall",
        }
    }

    /// What follows an amount of it in a sentence.
    pub(crate) fn phrase(&self) -> &'static str {
        match self {
            Self::Cpu => " of CPU time",
            Self::Blocked => " blocked",
            Self::Wall(_) => " of elapsed time",
        }
    }
}

/// A name that the profile does not hold, with the ones that it does.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotFound(pub(crate) String);

impl NotFound {
    fn among<'a>(noun: &str, name: &str, known: impl Iterator<Item = &'a str>, if_none: &str) -> Self {
        let mut known: Vec<&str> = known.collect();
        known.sort_unstable();
        known.dedup();
        let advice = match known.len() {
            0 => if_none.to_owned(),
            1..=12 => format!("it has: {}", known.join(", ")),
            many => format!("`forkprof report --by {noun}` lists all {many}"),
        };
        Self(plain(&format!("the profile has no {noun} named `{name}`; {advice}")).into_owned())
    }
}

impl Filter {
    pub(crate) fn is_narrow(&self) -> bool {
        self.region.is_some()
            || [&self.programs, &self.commands, &self.threads, &self.tests]
                .iter()
                .any(|list| !list.is_empty())
    }

    /// What follows an amount in a sentence, such as ` in cc1`.
    pub(crate) fn describe(&self) -> String {
        let lists = [
            ("", &self.programs[..]),
            ("commands with ", &self.commands),
            ("the thread ", &self.threads),
            ("the test ", &self.tests),
            ("the region ", self.region.as_slice()),
        ];
        let given = lists.into_iter().filter(|(_, names)| !names.is_empty());
        given.map(|(what, names)| format!(" in {what}{}", names.join(", "))).collect()
    }

    pub(super) fn keeps(&self, process: &ProcessTrack) -> bool {
        self.programs.is_empty() || self.programs.iter().any(|name| is_named(&process.name, name))
    }

    pub(super) fn keeps_thread(&self, thread: &ThreadTrack) -> bool {
        self.threads.is_empty() || self.threads.iter().any(|name| is_named(&thread.name, name))
    }

    pub(super) fn keeps_command(&self, process: &Process) -> bool {
        self.commands.is_empty() || self.commands.iter().any(|text| process.marker.command.contains(text))
    }

    pub(super) fn check_names(&self, profile: &Profile, tree: &ProcessTree) -> Result<(), NotFound> {
        if let Some(counted) = profile.counted()
            && (matches!(self.time, Time::Blocked) || self.time.is_wall() && !counted.follows_time)
        {
            let problem = format!(
                "the profile counts {}, and holds no time; record again without --event",
                counted.event
            );
            return Err(NotFound(plain(&problem).into_owned()));
        }
        let programs = || profile.processes.iter().map(|process| &*process.name);
        if let Some(name) = self.programs.iter().find(|name| !programs().any(|known| is_named(known, name))) {
            return Err(NotFound::among("program", name, programs(), "it has no processes"));
        }
        let threads = || profile.threads().map(|thread| &*thread.name);
        if let Some(name) = self.threads.iter().find(|name| !threads().any(|known| is_named(known, name))) {
            return Err(NotFound::among("thread", name, threads(), "it has no threads"));
        }
        let is_missing =
            |text: &&String| !tree.processes.iter().any(|process| process.marker.command.contains(*text));
        if let Some(text) = self.commands.iter().find(is_missing) {
            let problem =
                format!("no command line holds `{text}`; `forkprof report --by command` lists them");
            return Err(NotFound(plain(&problem).into_owned()));
        }
        let regions = || {
            profile.threads().flat_map(|thread| &thread.markers).filter_map(|marker| match &marker.kind {
                MarkerKind::Region(name) | MarkerKind::RegionCount(RegionCount { name, .. }) => Some(&**name),
                _ => None,
            })
        };
        match &self.region {
            Some(name) if !regions().any(|known| known == name) => {
                Err(NotFound::among("region", name, regions(), "no process wrote a marker file"))
            }
            _ => Ok(()),
        }
    }
}

/// The test with this name, or else the only one whose name ends in it, or else the only one whose name holds it.
pub(super) fn find_test(suites: &Suites, wanted: &str) -> Result<usize, NotFound> {
    let tests = suites.all();
    // pytest writes `::` between a class and its method, where Python has a dot.
    let alike = |name: &str| name.replace("::", ".");
    let part = alike(wanted);
    let rules: [&dyn Fn(&str) -> bool; 3] = [
        &|name| name == wanted,
        &|name| {
            alike(name)
                .strip_suffix(&part)
                .is_some_and(|scope| scope.is_empty() || scope.ends_with(['.', '/']))
        },
        &|name| alike(name).contains(&part),
    ];
    let found = rules
        .iter()
        .map(|rule| Vec::from_iter(tests.iter().filter(|(_, name)| rule(name))))
        .find(|found| !found.is_empty());
    match found.as_deref() {
        Some([(only, _)]) => Ok(*only),
        Some(many) => {
            let some: Vec<_> = many.iter().take(8).map(|(_, name)| &**name).collect();
            let problem = format!(
                "{} tests have `{wanted}` in their name; choose one, such as `{}`",
                many.len(),
                some.join("`, `")
            );
            Err(NotFound(plain(&problem).into_owned()))
        }
        None => {
            Err(NotFound::among("test", wanted, tests.iter().map(|(_, name)| &**name), "no test was sampled"))
        }
    }
}

fn is_named(known: &str, name: &str) -> bool {
    known == name || (known.len() == KERNEL_NAME_BYTES && name.starts_with(known))
}

//! Where each matched function is written, and whether its machine code differs between the sides.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use forkprof_profile::model::Profile;
use serde::Serialize;

use super::matching::Matching;
use crate::library_code::library_functions;
use crate::names::base_name;

#[derive(Debug, Default, Clone, Serialize)]
pub struct Origin {
    pub file: Option<String>,
    /// Its hottest.
    pub line: Option<u32>,
    /// For a library's function, the user's own under which it rose most.
    pub called_from: Option<String>,
    /// `None` if either side's code is not known.
    pub code_changed: Option<bool>,
}

/// What has been seen of one function. Each pair is of the base and the new side.
#[derive(Default)]
struct Seen<'a> {
    /// Each is a share of its side's time.
    places: [BTreeMap<(&'a str, Option<u32>), f64>; 2],
    callers: BTreeMap<usize, [f64; 2]>,
    /// The functions whose machine code holds it: itself, and any that it is inlined into.
    hosts: BTreeSet<usize>,
    hashes: [BTreeSet<u64>; 2],
    /// Whether it has a body in a file that only one side has.
    is_in_own_file: bool,
}

impl Origin {
    /// Such as `parse.rs:12`, or `parse/mod.rs:12` where only the folder tells.
    pub fn place(&self) -> Option<String> {
        let path = self.file.as_deref()?;
        let file = match path.rsplit_once('/') {
            Some((folder, "mod.rs" | "__init__.py" | "index.js")) => {
                &path[folder.len() - base_name(folder).len()..]
            }
            _ => base_name(path),
        };
        Some(self.line.map_or_else(|| file.to_owned(), |line| format!("{file}:{line}")))
    }

    /// All of it in a few words.
    pub fn describe(&self) -> String {
        let code =
            self.code_changed.map(|has_changed| if has_changed { "code changed" } else { "same code" });
        let caller = self.called_from.as_ref().map(|caller| format!("under {caller}"));
        [self.place(), caller, code.map(String::from)].into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

/// By matched name.
pub fn of(sides: [&[Profile]; 2], matching: &Matching) -> Vec<Origin> {
    let mut all: Vec<Seen> = matching.names.iter().map(|_| Seen::default()).collect();
    let [base_builds, new_builds] = sides.map(build_ids);
    let shared_builds = &base_builds & &new_builds;
    for (side, profiles) in sides.into_iter().enumerate() {
        for (profile, names) in profiles.iter().zip(&matching.numbers[side]) {
            note_code(profile, names, side, &shared_builds, &mut all);
            note_stacks(profile, names, side, &mut all);
        }
    }
    // One name may have several bodies, as `brk` has in libc and the loader. A side need not have been sampled in each.
    let differs = |host: &usize| {
        let Seen { hashes: [base, new], is_in_own_file, .. } = &all[*host];
        let differs = !base.is_subset(new) && !new.is_subset(base);
        // Bodies that both sides have may differ by the chance of sampling alone.
        (!base.is_empty() && !new.is_empty() && (*is_in_own_file || !differs)).then_some(differs)
    };
    let origin = |seen: &Seen| {
        let places = seen.places.iter().rfind(|places| !places.is_empty());
        let place =
            places.and_then(|places| places.iter().max_by(|a, b| a.1.total_cmp(b.1))).map(|(place, _)| place);
        let caller = seen.callers.iter().max_by(|(_, a), (_, b)| (a[1] - a[0]).total_cmp(&(b[1] - b[0])));
        Origin {
            file: place.map(|(file, _)| (*file).to_owned()),
            line: place.and_then(|(_, line)| *line),
            called_from: caller.map(|(&name, _)| matching.names[name].clone()),
            code_changed: seen.hosts.iter().filter_map(differs).max(),
        }
    };
    all.iter().map(origin).collect()
}

fn build_ids(profiles: &[Profile]) -> HashSet<&[u8]> {
    let libraries = profiles.iter().flat_map(|profile| &profile.libraries);
    libraries.map(|library| &library.build_id[..]).filter(|id| !id.is_empty()).collect()
}

fn note_code(
    profile: &Profile,
    names: &[usize],
    side: usize,
    shared_builds: &HashSet<&[u8]>,
    all: &mut [Seen],
) {
    let Some(recording) = &profile.meta.recording else { return };
    for frame in profile.frames.iter().filter(|frame| frame.inline_depth == 0) {
        let library = profile.function(frame).library.map(|index| profile.libraries[index as usize].clone());
        if let Some(key) = library.zip(frame.function_start)
            && let Some(&hash) = recording.code_hashes.get(&key)
        {
            let seen = &mut all[names[frame.function as usize]];
            seen.hashes[side].insert(hash);
            seen.is_in_own_file |= !shared_builds.contains(&key.0.build_id[..]);
        }
    }
}

fn note_stacks<'a>(profile: &'a Profile, names: &[usize], side: usize, all: &mut [Seen<'a>]) {
    let (self_ns, is_library) = (profile.self_ns_by_stack(), library_functions(profile));
    let whole_ns = self_ns.iter().map(|&ns| ns as f64).sum::<f64>().max(1.0);
    // By stack: the name of its leaf's host, and that of its innermost function that is the user's.
    let mut contexts: Vec<(usize, Option<usize>)> = Vec::with_capacity(profile.stacks.len());
    for (stack, &ns) in profile.stacks.iter().zip(&self_ns) {
        let (frame, parent) =
            (&profile.frames[stack.frame as usize], stack.parent.map(|parent| contexts[parent as usize]));
        let (name, is_library) = (names[frame.function as usize], is_library[frame.function as usize]);
        let host = parent.filter(|_| frame.inline_depth > 0).map_or(name, |(host, _)| host);
        let caller = parent.and_then(|(_, own)| own).filter(|_| is_library);
        contexts.push((host, if is_library { caller } else { Some(name) }));
        let (seen, share) = (&mut all[name], ns as f64 / whole_ns);
        seen.hosts.insert(host);
        if let Some(file) = &profile.function(frame).file {
            *seen.places[side].entry((file, frame.line)).or_default() += share;
        }
        if let Some(caller) = caller.filter(|_| ns > 0) {
            seen.callers.entry(caller).or_default()[side] += share;
        }
    }
}

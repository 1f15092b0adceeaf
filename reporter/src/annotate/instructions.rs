//! A function's machine code, with the time of each instruction.

use std::ops::Range;
use std::sync::Arc;

use forkprof_profile::model::{Frame, Library, Recording};
use rustc_hash::FxHashMap;

use super::listing::{Annotation, Part, Row};
use super::tally::Tally;
use crate::select::{NotFound, Selection};
use crate::text::{ms, percent, plain};

const SKID: &str =
    "A sample falls on the next instruction to finish, so the slow one is often the one above.";

pub struct Instruction {
    /// As the profile has them.
    pub addresses: Range<u64>,
    /// As the file states it.
    pub address: u64,
    pub text: String,
    pub source: Option<(Arc<str>, u32)>,
}

impl Annotation {
    /// `disassemble` gives the instructions of the code that starts at an address, in order, or else why it cannot.
    pub fn of_instructions(
        selection: &Selection,
        function: &str,
        mut disassemble: impl FnMut(&Library, u32) -> Result<Vec<Instruction>, String>,
    ) -> Result<Self, NotFound> {
        let (tally, profile) = (Tally::new(selection, function)?, selection.profile);
        let refuse = |problem: &str| Err(NotFound(plain(problem).into_owned()));
        if !profile.meta.recording.as_ref().is_none_or(Recording::has_sampled_addresses) {
            return refuse(
                "this profile is from an earlier release, which kept no sampled addresses; record again",
            );
        }
        let body = |frame: &Frame| {
            let function = Some(profile.function(frame)).filter(|function| !function.is_script)?;
            frame.address.and(function.library.zip(frame.function_start))
        };
        let (mut listings, mut problems) = (FxHashMap::default(), Vec::new());
        let bodies = tally.by_code(body);
        for &(library, start) in bodies.keys() {
            match disassemble(&profile.libraries[library as usize], start) {
                Ok(instructions) => drop(listings.insert((library, start), instructions)),
                Err(problem) => problems.push(problem),
            }
        }
        problems.dedup();
        if listings.is_empty() {
            let no_code = format!(
                "`{}` is not native code from a file, so the profile has no addresses for it",
                tally.name
            );
            return refuse(problems.first().unwrap_or(&no_code));
        }
        let place = |frame: &Frame| {
            let (body, address) = (body(frame)?, u64::from(frame.address?));
            let instructions: &Vec<Instruction> = listings.get(&body)?;
            let index = instructions.partition_point(|instruction| instruction.addresses.end <= address);
            instructions.get(index)?.addresses.contains(&address).then_some((body, index))
        };
        let weights = tally.by_code(place);
        let outermost = profile.frames.iter().filter(|frame| frame.inline_depth == 0);
        let hosts = FxHashMap::from_iter(
            outermost.filter_map(|frame| Some((body(frame)?, &*profile.function(frame).name))),
        );
        let part = |body: &(u32, u32)| {
            let row = |(index, instruction): (usize, &Instruction)| Row {
                address: Some(instruction.address),
                file: instruction.source.as_ref().map(|(file, _)| file.to_string()),
                line: instruction.source.as_ref().map(|&(_, line)| line),
                text: instruction.text.clone(),
                ..Row::weighing(&tally, weights.get(&(*body, index)).copied().unwrap_or_default())
            };
            let host = hosts
                .get(body)
                .filter(|&&host| host != tally.name)
                .map(|host| format!(", inlined into {host}"));
            let title = format!("{}{}", profile.libraries[body.0 as usize].path, host.unwrap_or_default());
            Some(Part {
                title,
                warning: None,
                rows: listings.get(body)?.iter().enumerate().map(row).collect(),
            })
        };
        let mut notes = Vec::from_iter(selection.unit().is_time().then(|| SKID.to_owned()));
        if let Some(rest) = tally.by_code(|frame| place(frame).is_none().then_some(())).remove(&()) {
            notes.push(format!(
                "{} is in code that cannot be shown.",
                percent(ms(rest.total_ns), ms(tally.whole.total_ns))
            ));
        }
        notes.extend(problems.into_iter().map(|problem| format!("Warning: {problem}.")));
        Ok(Self::new(&tally, bodies.keys().filter_map(part).collect(), notes))
    }
}

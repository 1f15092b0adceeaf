//! Time by function, library or source line.

use std::collections::BTreeMap;
use std::hash::Hash;

use forkprof_profile::model::{Category, Frame, Function, Profile, StackIndex, WaitKind, labels};

use super::Row;
use crate::interpreter::is_named_python;
use crate::library_code::library_functions;
use crate::names::{Numbering, base_name};
use crate::select::Selection;
use crate::text::ms;

pub fn by_function(selection: &Selection) -> Vec<Row> {
    let profile = selection.profile;
    // Scripts share a library, and one name often stands in many of their files.
    let key = |frame: &Frame| {
        let function = profile.function(frame);
        (&*function.name, library(profile, function), function.file.as_deref().filter(|_| function.is_script))
    };
    let row = |((name, library, _), frame, time): ((&str, Option<&str>, _), &Frame, Time)| Row {
        library: library.map(String::from),
        file: profile.function(frame).file.as_deref().map(String::from),
        ..time.row(name)
    };
    tally(selection, key).map(row).collect()
}

pub fn by_library(selection: &Selection) -> Vec<Row> {
    let profile = selection.profile;
    let key = |frame: &Frame| {
        let function = profile.function(frame);
        match (frame.category, library(profile, function)) {
            (Category::JavaScript(_) | Category::Python | Category::Java | Category::DotNet, _) => {
                (frame.category.name(), true)
            }
            (_, Some(name)) => (name, false),
            (Category::Kernel, None) => ("kernel", true),
            (_, None) if function.name.starts_with('[') => (&*function.name, false),
            (Category::Jit, None) => ("JIT", true),
            (_, None) => ("no library", true),
        }
    };
    let name = |(name, is_label): (&str, bool)| if is_label { format!("[{name}]") } else { name.to_owned() };
    tally(selection, key).map(|(key, _, time)| time.row(name(key))).collect()
}

pub fn by_line(selection: &Selection) -> Vec<Row> {
    type Place<'a> = (&'a str, u32);
    let profile = selection.profile;
    let key = |frame: &Frame| {
        let function = profile.function(frame);
        (&*function.name, function.file.as_deref().zip(frame.line))
    };
    let row = |((function, place), _, time): ((&str, Option<Place>), _, Time)| match place {
        Some((file, line)) => Row {
            file: Some(file.to_owned()),
            line: Some(line),
            function: Some(function.to_owned()),
            ..time.row(format!("{}:{line}", base_name(file)))
        },
        None if function.starts_with('[') => time.row(function),
        None => Row { function: Some(function.to_owned()), ..time.row(format!("[no line] {function}")) },
    };
    tally(selection, key).map(row).collect()
}

fn library<'a>(profile: &'a Profile, function: &Function) -> Option<&'a str> {
    function.library.map(|index| &*profile.libraries[index as usize].name)
}

/// Says which frame of a stack gets its time as self time.
pub struct Charger<'a> {
    profile: &'a Profile,
    /// By function; empty unless the time is elapsed time.
    is_library: Vec<bool>,
}

impl<'a> Charger<'a> {
    pub fn new(selection: &Selection<'a>) -> Self {
        let (profile, mut is_library) = (selection.profile, Vec::new());
        if selection.filter.time.is_wall() {
            is_library = library_functions(profile);
            for (is_library, function) in is_library.iter_mut().zip(&profile.functions) {
                *is_library |= library(profile, function).is_some_and(is_named_python);
            }
        }
        Self { profile, is_library }
    }

    /// All waits end in the same few frames. So blocked time goes to the last frame outside the kernel, and a wait
    /// on the critical path to the last of the user's own.
    pub fn charged(&self, stack: StackIndex) -> StackIndex {
        let profile = self.profile;
        if !profile.is_off_cpu(stack) {
            return stack;
        }
        let is_user = |&stack: &StackIndex| {
            !matches!(profile.leaf(stack).category, Category::OffCpu | Category::Kernel)
        };
        self.telling_caller(stack).or_else(|| self.ancestry(stack).find(is_user)).unwrap_or(stack)
    }

    /// The innermost of the user's own functions, or else of any script's.
    pub fn telling_caller(&self, stack: StackIndex) -> Option<StackIndex> {
        let is_script = |&stack: &StackIndex| {
            let function = self.profile.function(self.profile.leaf(stack));
            !self.is_library.is_empty() && function.is_script && !function.name.starts_with('[')
        };
        self.own_callers(stack).next().or_else(|| self.ancestry(stack).find(is_script))
    }

    /// Innermost first, and none from above a runner's frame for a test.
    pub fn own_callers(&self, stack: StackIndex) -> impl Iterator<Item = StackIndex> {
        self.ancestry(stack).take_while(|&stack| !self.name(stack).starts_with(labels::TEST)).filter(
            |&stack| {
                let (frame, name) = (self.profile.leaf(stack), self.name(stack));
                self.is_library.get(frame.function as usize) == Some(&false)
                    && !name.starts_with('[')
                    && name != "_start"
            },
        )
    }

    pub fn name(&self, stack: StackIndex) -> &'a str {
        &self.profile.function(self.profile.leaf(stack)).name
    }

    /// Of a stack that ends in the label of a wait.
    pub fn wait_kind(&self, stack: StackIndex) -> Option<WaitKind> {
        let is_wait = !self.is_library.is_empty() && self.profile.is_off_cpu(stack);
        WaitKind::ALL.into_iter().find(|kind| is_wait && kind.label() == self.name(stack))
    }

    fn ancestry(&self, stack: StackIndex) -> impl Iterator<Item = StackIndex> {
        std::iter::successors(Some(stack), |&stack| self.profile.stacks[stack as usize].parent)
    }
}

#[derive(Default, Clone)]
struct Time {
    self_ns: u64,
    total_ns: u64,
    /// The part of the self time that was spent waiting.
    waits: BTreeMap<WaitKind, u64>,
}

impl Time {
    fn row(self, name: impl Into<String>) -> Row {
        let waits = self.waits.into_iter().map(|(kind, ns)| (kind.name(), ms(ns))).collect();
        Row { waits, ..Row::new(name, self.self_ns, self.total_ns) }
    }
}

/// The time of each key that has any, with one of its frames.
fn tally<'a, K: Clone + Eq + Hash>(
    selection: &Selection<'a>,
    key: impl Fn(&Frame) -> K,
) -> impl Iterator<Item = (K, &'a Frame, Time)> {
    let profile = selection.profile;
    let mut keys = Numbering::default();
    let key_of_frame: Vec<usize> = profile.frames.iter().map(|frame| keys.number(key(frame))).collect();
    let key_of = |stack: usize| key_of_frame[profile.stacks[stack].frame as usize];
    let mut times = vec![Time::default(); keys.keys.len()];
    let mut below = vec![0; profile.stacks.len()];
    let charger = Charger::new(selection);
    for (stack, &ns) in (0..).zip(&selection.self_ns).filter(|(_, ns)| **ns > 0) {
        let (charged, kind) = (charger.charged(stack), charger.wait_kind(stack));
        below[if kind.is_some() { stack } else { charged } as usize] += ns;
        let time = &mut times[key_of(charged as usize)];
        time.self_ns += ns;
        if let Some(kind) = kind {
            *time.waits.entry(kind).or_default() += ns;
        }
    }
    let mut children = vec![Vec::new(); profile.stacks.len()];
    let mut waiting = Vec::new();
    for stack in (0..profile.stacks.len()).rev() {
        match profile.stacks[stack].parent {
            _ if below[stack] == 0 => {}
            Some(parent) => {
                below[parent as usize] += below[stack];
                children[parent as usize].push(stack);
            }
            None => waiting.push((stack, true)),
        }
    }
    // A key counts once however often it recurs, so only its outermost frames add to its total.
    let mut depth = vec![0u32; times.len()];
    let mut frames = vec![None; times.len()];
    while let Some((stack, entering)) = waiting.pop() {
        let key = key_of(stack);
        if !entering {
            depth[key] -= 1;
            continue;
        }
        if depth[key] == 0 {
            times[key].total_ns += below[stack];
            frames[key].get_or_insert(profile.leaf(stack as StackIndex));
        }
        depth[key] += 1;
        waiting.push((stack, false));
        waiting.extend(children[stack].iter().map(|&child| (child, true)));
    }
    keys.keys.into_iter().zip(frames).zip(times).filter_map(|((key, frame), time)| Some((key, frame?, time)))
}

//! Time by command line.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Row;
use super::tracks::{self, Totals};
use crate::names::{arguments, base_name};
use crate::select::Selection;
use crate::text::ms;

/// A program's command lines are shown whole unless one is longer than this.
const LONG_COMMAND: usize = 60;
const LONG_ARGUMENT: usize = 40;
const SOURCE_EXTENSIONS: [&str; 7] = ["c", "cc", "cpp", "cxx", "m", "rs", "f90"];

pub fn by_command(selection: &Selection) -> Vec<Row> {
    if selection.tree.processes.is_empty() {
        return tracks::by_program(selection);
    }
    let times = time_by_process(selection);
    let mut programs: BTreeMap<&str, BTreeMap<&str, Totals>> = BTreeMap::new();
    for (index, process) in selection.processes() {
        let commands = programs.entry(&selection.profile.processes[process.track].name).or_default();
        let command = commands.entry(&process.marker.command).or_default();
        command.ns += times[index];
        command.count(process);
    }
    let mut rows = Vec::new();
    for (program, commands) in programs {
        let names = shorten(&commands.keys().copied().collect::<Vec<_>>());
        rows.extend(commands.into_iter().zip(names).map(|((line, command), name)| Row {
            program: Some(program.to_owned()),
            command: Some(line.to_owned()),
            wall_ms: Some(ms(command.wall_ns)),
            ..command.row(name)
        }));
    }
    rows
}

/// A marker has a process's exact CPU time; only samples can tell a part of it.
fn time_by_process(selection: &Selection) -> Vec<u64> {
    let tree = &selection.tree;
    if selection.filter.region.is_none() && !selection.filter.off_cpu {
        return tree.processes.iter().map(|process| process.marker.cpu_ns).collect();
    }
    let mut times = vec![0; tree.processes.len()];
    for thread in &selection.threads {
        for sample in &thread.samples {
            if let Some(process) = tree.process_at(thread.track, sample.time_ns) {
                times[process] += sample.weight_ns;
            }
        }
    }
    times
}

/// Short names for the distinct command lines of one program. No two come out alike.
fn shorten(commands: &[&str]) -> Vec<String> {
    let mut names: Vec<String> = commands.iter().map(|&command| command.to_owned()).collect();
    if commands.iter().all(|command| command.len() <= LONG_COMMAND) {
        return names;
    }
    let split: Vec<Vec<String>> = commands.iter().map(|command| arguments(command)).collect();
    let mut kept: Vec<FxHashSet<&str>> = vec![FxHashSet::default(); commands.len()];
    let mut groups = vec![Vec::from_iter(0..commands.len())];
    // Lines that still look alike get the arguments in which they differ, from the most telling kind to any.
    let kinds: [fn(&str) -> bool; 4] =
        [is_source, |word| !word.starts_with('-') && !is_scratch(word), |word| !is_scratch(word), |_| true];
    for is_telling in kinds {
        let mut alike: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        for group in groups {
            let words = |index: usize| {
                split[index].iter().skip(1).map(String::as_str).filter(|word| is_telling(word))
            };
            let mut users: FxHashMap<&str, usize> = FxHashMap::default();
            for word in group.iter().flat_map(|&index| words(index).collect::<FxHashSet<_>>()) {
                *users.entry(word).or_default() += 1;
            }
            for &index in &group {
                kept[index].extend(
                    words(index).filter(|word| users[word] <= group.len().div_ceil(2) || is_source(word)),
                );
                alike.entry(abridge(&split[index], &kept[index])).or_default().push(index);
            }
        }
        groups = Vec::new();
        for (name, group) in alike {
            match group[..] {
                [only] if !kept[only].is_empty() => names[only] = name,
                _ => groups.push(group),
            }
        }
    }
    let mut uses: FxHashMap<String, usize> = FxHashMap::default();
    names.iter().for_each(|name| *uses.entry(name.clone()).or_default() += 1);
    names
        .into_iter()
        .zip(commands)
        .map(|(name, &whole)| if uses[&name] > 1 { whole.to_owned() } else { name })
        .collect()
}

/// Whether an argument is a file that a compiler reads.
fn is_source(word: &str) -> bool {
    let extension =
        word.rsplit_once('.').filter(|_| !word.starts_with('-') && !word.contains(char::is_whitespace));
    extension.is_some_and(|(stem, extension)| !stem.is_empty() && SOURCE_EXTENSIONS.contains(&extension))
}

/// Whether an argument differs only because a tool made it up: a temporary file or a hash.
fn is_scratch(word: &str) -> bool {
    let has_hash = word.split(|c: char| !c.is_ascii_hexdigit()).any(|digits| digits.len() == 16);
    let name = base_name(word);
    let is_gcc_temporary = word.contains("/tmp/") && name.starts_with("cc") && name.find('.') == Some(8);
    has_hash || is_gcc_temporary
}

fn abridge(words: &[String], kept: &FxHashSet<&str>) -> String {
    let Some((program, arguments)) = words.split_first() else { return String::new() };
    let mut parts = vec![base_name(program).to_owned()];
    // gcc repeats a file's name, without its folder.
    let mut shown = FxHashSet::default();
    for word in arguments {
        if kept.contains(&**word) && !shown.contains(&**word) {
            shown.extend([&**word, base_name(word)]);
            // A long path keeps its last three parts.
            let tail = word.rmatch_indices('/').nth(2).filter(|_| word.len() > LONG_ARGUMENT);
            let is_path = !word.starts_with('-') && !word.contains(' ');
            parts.push(match tail {
                Some((start, _)) if is_path && start > 0 => format!("…{}", &word[start..]),
                _ if word.contains(char::is_whitespace) => shell_words::quote(word).into_owned(),
                _ => word.clone(),
            });
        } else if parts.last().is_some_and(|last| last != "…") {
            parts.push("…".to_owned());
        }
    }
    parts.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const FLAGS: &str = "-quiet -I include -I vendor/include -D NDEBUG -O2 -Wall -Wextra";

    #[test]
    fn a_build_shows_its_source_files() {
        let cc1 =
            |file| format!("/usr/lib/gcc/cc1 {FLAGS} {file}.c -dumpbase {file}.c -o /tmp/cc{file}12345.s");
        assert_eq!(
            shorten(&[&cc1("a"), &cc1("b"), &cc1("c")]),
            ["cc1 … a.c …", "cc1 … b.c …", "cc1 … c.c …"]
        );
    }

    #[test]
    fn two_builds_of_one_file_show_where_they_differ() {
        let rustc = |name, file, kind| format!("/bin/rustc --crate-name {name} {file} {FLAGS} {kind}");
        let commands = [
            rustc("a", "a/lib.rs", "--test"),
            rustc("a", "a/lib.rs", "--emit=link"),
            rustc("b", "b/lib.rs", "--test"),
        ];
        assert_eq!(
            shorten(&commands.each_ref().map(String::as_str)),
            ["rustc … a/lib.rs … --test", "rustc … a/lib.rs … --emit=link", "rustc … b/lib.rs …"]
        );
    }

    #[test]
    fn short_commands_stay_whole() {
        assert_eq!(shorten(&["./once 1 a", "./once 1 b"]), ["./once 1 a", "./once 1 b"]);
    }

    #[test]
    fn commands_that_differ_never_look_alike() {
        let tails = ["a b", "b a", "a b -o /tmp/ccAAAAAA.s", "a b -o /tmp/ccBBBBBB.s", "a a b", "'cut"];
        let commands = tails.map(|tail| format!("cc {FLAGS} {tail}"));
        let names = shorten(&commands.each_ref().map(String::as_str));
        assert_eq!(names.iter().collect::<FxHashSet<_>>().len(), commands.len(), "{names:?}");
    }
}

//! Short names for long command lines.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::names::{arguments, base_name};

/// A program's command lines are shown whole unless one is longer than this.
const LONG_COMMAND: usize = 60;
const LONG_ARGUMENT: usize = 40;
const SOURCE_EXTENSIONS: [&str; 12] = ["c", "cc", "cpp", "cxx", "C", "m", "mm", "S", "cu", "rs", "f", "f90"];

/// Lines that this many more arguments do not tell apart are shown whole.
const MOST_EXTRA_ARGUMENTS: usize = 4;
/// A brief name has at most this many source files, or other arguments.
const BRIEF_ARGUMENTS: usize = 2;

/// A name for a command line by itself. Lines that do the same to the same file come out alike.
pub fn brief(command: &str) -> String {
    let words = arguments(command);
    let (program, tail) = command.split_once(' ').unwrap_or((command, ""));
    let program = if program.starts_with('/') { base_name(program) } else { program };
    if program.len() + tail.len() < LONG_COMMAND && !words.iter().any(|word| is_scratch(word)) {
        return [program, tail].join(" ").trim_end().to_owned();
    }
    let rest = || words.iter().skip(1).map(String::as_str);
    let after = |option: &str| rest().skip_while(|&word| word != option).nth(1);
    if let Some(script) = after("-c").filter(|script| script.contains(char::is_whitespace)) {
        let start: String =
            script.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(LONG_ARGUMENT).collect();
        return format!("{program} -c '{start}…'");
    }
    let mut kept: Vec<&str> = sources(&words).take(BRIEF_ARGUMENTS).collect();
    let is_plain = |word: &&str| !word.starts_with('-') && !is_scratch(word) && !word.contains('=');
    if kept.is_empty() {
        let output = after("-o").filter(is_plain);
        let follows_no_option = |pair: &&[String]| !pair[0].starts_with('-') || pair[0] == "-m";
        let operands = words.windows(2).filter(follows_no_option).map(|pair| &*pair[1]).filter(is_plain);
        kept = output.map_or_else(|| operands.take(BRIEF_ARGUMENTS).collect(), |output| vec![output]);
    }
    // A module, a script or a subcommand comes first.
    kept.extend(after("-m").filter(|module| kept.contains(module)).map(|_| "-m"));
    kept.extend(rest().next().filter(|word| is_plain(word) && !word.ends_with(".o")));
    abridge(&words, &kept.into_iter().collect())
}

/// What the brief names of several command lines start with.
pub fn brief_of_all<'c>(commands: impl Iterator<Item = &'c str>) -> String {
    let mut names = FxHashSet::from_iter(commands).into_iter().map(brief);
    let first = names.next().unwrap_or_default();
    let words: Vec<_> = first.split(' ').collect();
    let shared = names.map(|name| {
        name.split(' ')
            .zip(&words)
            .take_while(|(a, b)| a == *b)
            .count()
            .min(words.len() - usize::from(name != first))
    });
    match shared.min().filter(|&shared| shared < words.len()) {
        Some(shared) => format!("{} …", words[..shared.max(1)].join(" ").trim_end_matches(" …")),
        None => first,
    }
}

/// Short names for the distinct command lines of one program. No two come out alike.
pub fn shorten(commands: &[&str]) -> Vec<String> {
    let mut names: Vec<String> = commands.iter().map(|&command| command.to_owned()).collect();
    if commands.iter().all(|command| command.len() <= LONG_COMMAND) {
        return names;
    }
    let split: Vec<Vec<String>> = commands.iter().map(|command| arguments(command)).collect();
    let mut kept: Vec<FxHashSet<&str>> = vec![FxHashSet::default(); commands.len()];
    let mut groups = vec![Vec::from_iter(0..commands.len())];
    for (index, words) in split.iter().enumerate() {
        kept[index].extend(sources(words));
    }
    // Lines that still look alike each get one more argument that few of the others have, the most telling first.
    for round in 0..=MOST_EXTRA_ARGUMENTS {
        let mut alike: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        for index in groups.drain(..).flatten() {
            alike.entry(abridge(&split[index], &kept[index])).or_default().push(index);
        }
        for (name, group) in alike {
            if let [only] = group[..] {
                names[only] = if kept[only].is_empty() || commands[only].len() <= LONG_COMMAND {
                    brief(commands[only])
                } else {
                    name
                };
                continue;
            }
            let words = |index: usize| split[index].iter().skip(1).map(String::as_str);
            let mut users: FxHashMap<&str, usize> = FxHashMap::default();
            for word in group.iter().flat_map(|&index| words(index).collect::<FxHashSet<_>>()) {
                *users.entry(word).or_default() += 1;
            }
            let mut has_plain_one = round > 0;
            for &index in &group {
                let has_source = kept[index].iter().any(|word| is_source(word));
                // Beside a source file, an option says more than the files that are made from it.
                let rank = |word: &&str| {
                    (
                        is_scratch(word),
                        is_noise(word),
                        word.starts_with('-') != has_source,
                        users[word],
                        word.len(),
                    )
                };
                let telling =
                    words(index).filter(|word| users[word] < group.len() && !kept[index].contains(word));
                // One line of a group may go without, if it has only noise to offer.
                let best = telling.min_by_key(rank).filter(|word| {
                    !(is_scratch(word) || is_noise(word))
                        || !has_source
                        || std::mem::replace(&mut has_plain_one, true)
                });
                kept[index].extend(best);
            }
            groups.push(group);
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

fn sources(words: &[String]) -> impl Iterator<Item = &str> {
    let is_input = |pair: &&[String]| {
        is_source(&pair[1]) && !["-o", "-dumpbase", "-main-file-name"].contains(&&*pair[0])
    };
    words.windows(2).filter(is_input).map(|pair| &*pair[1])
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

/// Whether an argument only concerns a compiler's files of dependencies or its dumps.
fn is_noise(word: &str) -> bool {
    word.starts_with("-M")
        || word.starts_with("-dump")
        || word.ends_with('/')
        || [".d", ".Tpo"].iter().any(|end| word.ends_with(end))
}

fn abridge(words: &[String], kept: &FxHashSet<&str>) -> String {
    let Some((program, arguments)) = words.split_first() else { return String::new() };
    let mut parts = vec![base_name(program).to_owned()];
    // gcc repeats a file's name, without its folder.
    let mut shown = FxHashSet::default();
    for word in arguments {
        if kept.contains(&**word) && !shown.contains(&**word) {
            shown.extend([&**word, base_name(word)]);
            // A long path keeps its last three parts, or two if a tool made up the third.
            let starts = word.rmatch_indices('/').map(|(start, _)| start).take(3);
            let start = starts.take_while(|&start| !is_scratch(&word[start..])).last();
            let is_long_path = word.len() > LONG_ARGUMENT && !word.starts_with('-') && !word.contains(' ');
            let part = match start {
                Some(start @ 1..) if is_long_path => format!("…{}", &word[start..]),
                _ if word.contains(char::is_whitespace) => shell_words::quote(word).into_owned(),
                _ => word.clone(),
            };
            parts.pop_if(|last| last == "…" && part.starts_with('…'));
            parts.push(part);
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
    fn a_file_that_libtool_builds_twice_keeps_its_name_and_one_option() {
        let plain =
            format!("cc1 {FLAGS} -MD scanner.d -MF .deps/scanner.Tpo src/scanner.c -o /tmp/ccAAAAAA.s");
        let pic = format!(
            "cc1 {FLAGS} -MD .libs/scanner.d -D PIC src/scanner.c -dumpdir .libs/ -fPIC -o /tmp/ccBBBBBB.s"
        );
        assert_eq!(shorten(&[&plain, &pic]), ["cc1 … src/scanner.c …", "cc1 … src/scanner.c … -fPIC …"]);
    }

    #[test]
    fn a_brief_name_has_the_script_and_the_source_or_else_the_output() {
        assert_eq!(
            brief(&format!("/bin/bash ./libtool --mode=compile gcc {FLAGS} a.c")),
            "bash ./libtool … a.c"
        );
        assert_eq!(brief(&format!("/usr/bin/ld {FLAGS} -o app a.o b.o")), "ld … app …");
        assert_eq!(brief("as --64 -o /tmp/ccAAAAAA.o /tmp/ccBBBBBB.s"), "as …");
        assert_eq!(brief("/usr/bin/sleep 1"), "sleep 1");
        assert_eq!(brief_of_all(["sh ./libtool a.c", "sh ./libtool b.c"].into_iter()), "sh ./libtool …");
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

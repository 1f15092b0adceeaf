//! Names under which a function is the same in two builds.

use std::collections::BTreeSet;

use forkprof_profile::model::{Function, Profile, is_unnamed};

use crate::names::{Numbering, is_hex, without_cargo_hash};

/// What compilers append to the name of a clone or a part of a function.
const CLONE_SUFFIXES: [&str; 10] =
    ["isra", "constprop", "part", "cold", "llvm", "lto_priv", "localalias", "__uniq", "specialized", "abi0"];

pub struct Matching {
    pub names: Vec<String>,
    /// By side, profile and function: the index of its name.
    pub numbers: [Vec<Vec<usize>>; 2],
}

impl Matching {
    pub fn of(sides: [&[Profile]; 2]) -> Self {
        let [base_crates, new_crates] = sides.map(own_crates);
        let mut only_base = base_crates.difference(&new_crates);
        let mut only_new = new_crates.difference(&base_crates);
        // A Rust binary's name begins the names of its functions too.
        let renamed = match (only_base.next(), only_base.next(), only_new.next(), only_new.next()) {
            (Some(base), None, Some(new), None) => Some((format!("{base}::"), format!("{new}::"))),
            _ => None,
        };
        let mut names = Numbering::default();
        let mut number = |side: usize, profile: &Profile, function: &Function| {
            let name = stable_name(profile, function);
            names.number(match &renamed {
                Some((base, new)) if side == 0 => replace_path_start(&name, base, new),
                _ => name,
            })
        };
        let numbers = [0, 1].map(|side| {
            let of_profile =
                |profile: &Profile| profile.functions.iter().map(|f| number(side, profile, f)).collect();
            sides[side].iter().map(of_profile).collect()
        });
        Self { names: names.keys, numbers }
    }
}

fn library_name<'a>(profile: &'a Profile, function: &Function) -> Option<&'a str> {
    function.library.map(|index| without_cargo_hash(&profile.libraries[index as usize].name))
}

/// The crates whose functions are in a binary of the same name.
fn own_crates(profiles: &[Profile]) -> BTreeSet<&str> {
    let mut crates = BTreeSet::new();
    for profile in profiles {
        for function in &profile.functions {
            let first = function.name.split_once("::").map(|(first, _)| first);
            let is_own = |first: &&str| {
                library_name(profile, function).is_some_and(|name| name.replace('-', "_") == *first)
            };
            crates.extend(first.filter(is_own));
        }
    }
    crates
}

fn replace_path_start(name: &str, from: &str, to: &str) -> String {
    let mut replaced = String::new();
    let mut pieces = name.split(from).peekable();
    while let Some(piece) = pieces.next() {
        replaced += piece;
        let is_inside_path =
            replaced.ends_with(|last: char| last.is_alphanumeric() || last == '_' || last == ':');
        if pieces.peek().is_some() {
            replaced += if is_inside_path { from } else { to };
        }
    }
    replaced
}

fn stable_name(profile: &Profile, function: &Function) -> String {
    match library_name(profile, function) {
        // Offsets mean nothing in another build.
        Some(library) if is_unnamed(function) => format!("[unnamed code in {library}]"),
        None if is_unnamed(function) && !function.name.starts_with('[') => "[unnamed code]".to_owned(),
        _ if function.is_script => function.name.to_string(),
        _ => without_build_marks(
            &function.name,
            function.file.as_deref().is_some_and(|file| file.ends_with(".go")),
        ),
    }
}

fn without_build_marks(mut name: &str, is_go: bool) -> String {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    for opening in [" [clone .", " (."] {
        name = name.split_once(opening).map_or(name, |(head, _)| head);
    }
    // In Go, `main.part` is a whole name.
    let own_parts = if is_go || name.starts_with("main.") && !name.starts_with("main.cold") { 2 } else { 1 };
    let mut rest = name;
    while let Some((head, last)) = rest.rsplit_once('.').filter(|_| rest.split('.').count() > own_parts) {
        if CLONE_SUFFIXES.contains(&last) {
            name = head;
        } else if !is_number(last) {
            break;
        } else if !head.contains('.') {
            // LLVM tells static functions of one name apart by a bare number.
            name = head;
        }
        rest = head;
    }
    if let Some((head, hash)) = name.rsplit_once("::h")
        && hash.len() == 16
        && is_hex(hash)
    {
        name = head;
    }
    without_crate_hashes(name)
}

/// Rust's v0 names may carry one after each crate: `std[d8f2a1c07e3b4f56]::rt`.
fn without_crate_hashes(name: &str) -> String {
    let mut pieces = name.split('[');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once(']') {
            Some((hash, rest)) if hash.len() >= 8 && is_hex(hash) && rest.starts_with("::") => plain += rest,
            _ => plain.extend(["[", piece]),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_of_a_build_are_dropped() {
        for (marked, plain) in [
            ("parse.isra.0", "parse"),
            ("parse.constprop.3.part.1.cold", "parse"),
            ("parse.42", "parse"),
            ("main.cold", "main"),
            ("a::parse(int) [clone .isra.0] [clone .cold]", "a::parse(int)"),
            ("a::parse::h0123456789abcdef.llvm.887766", "a::parse"),
            ("<a[0123456789abcdef]::T as b[fedcba987654321]::U>::f", "<a::T as b::U>::f"),
        ] {
            assert_eq!(without_build_marks(marked, false), plain);
        }
    }

    #[test]
    fn names_that_only_look_marked_are_kept() {
        for name in ["main.part", "main.run.func1.2", "<[u8; 16]>::hash", "a::handle", "f[abi:cxx11]()"] {
            assert_eq!(without_build_marks(name, false), name);
        }
        assert_eq!(without_build_marks("mime.part", true), "mime.part");
    }

    #[test]
    fn only_the_start_of_a_path_is_renamed() {
        assert_eq!(
            replace_path_start("<old::A as bold::B>::old::f", "old::", "new::"),
            "<new::A as bold::B>::old::f"
        );
    }
}

//! Recognises a dynamic loader that was run as a command, as in `/lib64/ld-linux-x86-64.so.2 ./app`.
//!
//! The kernel names such a process after the loader, but the user means the program that it loads.

/// The options of glibc's and musl's loaders that take the next argument as their value.
const OPTIONS_WITH_VALUE: [&str; 7] = [
    "--argv0",
    "--audit",
    "--glibc-hwcaps-mask",
    "--glibc-hwcaps-prepend",
    "--inhibit-rpath",
    "--library-path",
    "--preload",
];

/// Whether this is a loader's file name, whole or as the kernel cuts it. musl's loader is also its `libc.so`.
pub fn is_loader(name: &str) -> bool {
    let is_versioned = name.strip_prefix("ld-2.").is_some_and(|rest| rest.ends_with(".so"));
    is_versioned
        || name == "libc.so"
        || ["ld-linux", "ld-musl-", "ld.so"].iter().any(|start| name.starts_with(start))
}

/// The program in a loader's command line.
pub fn program_in(arguments: &[String]) -> Option<&str> {
    let mut arguments = arguments.iter().skip(1);
    while let Some(argument) = arguments.next() {
        if !argument.starts_with("--") {
            return Some(argument);
        }
        if OPTIONS_WITH_VALUE.contains(&argument.as_str()) {
            arguments.next();
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loaders_are_told_from_linkers() {
        for name in
            ["ld-linux-x86-64", "ld-linux-aarch6", "ld-linux.so.2", "ld-musl-x86_64.", "ld.so", "ld-2.31.so"]
        {
            assert!(is_loader(name), "{name}");
        }
        for name in ["ld", "ld.lld", "ld.gold", "ld-new", "ld-2.40", "ldd", "ldconfig"] {
            assert!(!is_loader(name), "{name}");
        }
    }

    #[test]
    fn the_program_follows_the_options_and_their_values() {
        let program =
            |line: &str| program_in(&Vec::from_iter(line.split(' ').map(String::from))).map(String::from);
        assert_eq!(
            program("ld.so --inhibit-cache --library-path lib -- ./app --preload x").unwrap(),
            "./app"
        );
        assert_eq!(program("ld.so --argv0 other"), None);
    }
}

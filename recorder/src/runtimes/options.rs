//! How each managed runtime is asked to describe its code.

use std::ffi::{OsStr, OsString};

use forkprof_profile::model::Runtime;

/// Variables that take a list of options, and what `--jit` puts before the user's own, which so win.
const OPTIONS: [(&str, &str); 2] = [
    ("NODE_OPTIONS", "--perf-basic-prof --interpreted-frames-native-stack"),
    (
        "JAVA_TOOL_OPTIONS",
        "-XX:+IgnoreUnrecognizedVMOptions -XX:+UnlockDiagnosticVMOptions -XX:+PreserveFramePointer -XX:+DumpPerfMapAtExit",
    ),
];
/// Variables that `--jit` sets unless the user has.
const SWITCHES: [(&str, &str); 3] = [
    // Only .NET's jitdump names precompiled code. .NET 10 abandons it at its first whole block of stubs.
    ("DOTNET_PerfMapEnabled", "1"),
    ("DOTNET_PerfMapStubGranularity", "2"),
    // A method that is replaced while it runs hides its caller from the chain of frame pointers.
    ("DOTNET_TC_QuickJitForLoops", "0"),
];
/// Where CPython's frames cannot be read, it must name them itself, which slows its calls. Not by its jitdump, which
/// it buffers: a fork corrupts that, and a pool's workers never flush theirs.
const PYTHON_SWITCH: (&str, &str) = ("PYTHONPERFSUPPORT", "1");

/// Whether the runtime would have written its files without `--jit`, given a process's arguments and
/// its environment, as `/proc` has it.
pub(crate) fn was_asked_by_user(runtime: Runtime, arguments: &[String], environment: &[u8]) -> bool {
    let variables: &[&str] = match runtime {
        Runtime::Node => &["NODE_OPTIONS"],
        Runtime::Java => &["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS"],
        _ => &[],
    };
    let switches: &[&str] = match runtime {
        Runtime::Python => &["PYTHONPERFSUPPORT", "PYTHON_PERF_JIT_SUPPORT"],
        Runtime::DotNet => &["DOTNET_PerfMapEnabled", "COMPlus_PerfMapEnabled"],
        _ => &[],
    };
    let environment = String::from_utf8_lossy(environment);
    let users_part = |name: &&str| {
        let mut values =
            environment.split('\0').filter_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
        let without_ours =
            |value: &str| OPTIONS.iter().fold(value.to_owned(), |rest, (_, ours)| rest.replacen(ours, "", 1));
        values.next().map(without_ours).or_else(|| std::env::var(name).ok())
    };
    let from_variables: Vec<_> = variables.iter().filter_map(users_part).collect();
    let own_arguments = if runtime == Runtime::Node { before_script(arguments) } else { arguments };
    let mut words =
        own_arguments.iter().chain(&from_variables).flat_map(|text| text.split_ascii_whitespace());
    switches.iter().any(|name| std::env::var_os(name).is_some())
        || words.any(|word| writes_files_for(runtime, word))
        || runtime == Runtime::Python
            && arguments.windows(2).any(|pair| pair[0] == "-X" && pair[1].starts_with("perf"))
}

fn writes_files_for(runtime: Runtime, option: &str) -> bool {
    match runtime {
        Runtime::Node => {
            let mut parts = option.strip_prefix("--").unwrap_or_default().split(['-', '_', '=']);
            matches!(parts.next(), Some("perf" | "prof" | "log" | "logfile"))
        }
        Runtime::Java => option == "-XX:+DumpPerfMapAtExit",
        Runtime::Python => option.starts_with("-Xperf"),
        _ => false,
    }
}

/// Ends at the first word that can be neither an option nor an option's value.
fn before_script(arguments: &[String]) -> &[String] {
    let is_script =
        |pair: &[String]| !pair[1].starts_with('-') && (!pair[0].starts_with('-') || pair[0].contains('='));
    &arguments[..arguments.windows(2).position(is_script).map_or(arguments.len(), |index| index + 1)]
}

/// What to set so that every runtime describes its code, given the user's own variables.
pub(crate) fn jit_environment(
    may_read_memory: bool,
    current: impl Fn(&str) -> Option<OsString>,
) -> Vec<(&'static str, OsString)> {
    let options = OPTIONS.into_iter().map(|(name, ours)| {
        let parts: Vec<OsString> = [ours.into()].into_iter().chain(current(name)).collect();
        (name, parts.join(OsStr::new(" ")))
    });
    let switches = SWITCHES.into_iter().chain((!may_read_memory).then_some(PYTHON_SWITCH));
    let switches = switches.filter(|(name, _)| current(name).is_none());
    options.chain(switches.map(|(name, value)| (name, value.into()))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_settings_are_kept() {
        let set = jit_environment(false, |name| {
            matches!(name, "NODE_OPTIONS" | "PYTHONPERFSUPPORT").then(|| "mine".into())
        });
        let value =
            |name| set.iter().find(|&&(set, _)| set == name).map(|(_, value)| value.to_str().unwrap());
        assert_eq!(value("NODE_OPTIONS"), Some("--perf-basic-prof --interpreted-frames-native-stack mine"));
        assert_eq!((value("PYTHONPERFSUPPORT"), value("DOTNET_PerfMapEnabled")), (None, Some("1")));
    }

    #[test]
    fn python_is_slowed_only_where_it_cannot_be_read() {
        let has_switch =
            |may_read| jit_environment(may_read, |_| None).iter().any(|(name, _)| *name == PYTHON_SWITCH.0);
        assert!(has_switch(false) && !has_switch(true));
    }

    #[test]
    fn options_that_a_script_has_added_are_the_users() {
        let was_asked = |options: &str| {
            was_asked_by_user(Runtime::Node, &[], format!("A=1\0NODE_OPTIONS={options}\0").as_bytes())
        };
        let ours = OPTIONS[0].1;
        assert!(!was_asked(ours) && !was_asked(&format!("{ours} --title=a")));
        assert!(was_asked("--perf-basic-prof") && was_asked(&format!("{ours} --perf-basic-prof")));
        assert!(was_asked(&format!("{ours} {ours}")));
    }

    #[test]
    fn a_scripts_own_options_are_not_the_runtimes() {
        let was_asked = |line: &str| {
            let arguments: Vec<_> = line.split(' ').map(String::from).collect();
            was_asked_by_user(Runtime::Node, &arguments, b"NODE_OPTIONS=\0")
        };
        assert!(was_asked("node -r hook --prof app.js") && was_asked("node --perf_basic_prof app.js"));
        assert!(!was_asked("node app.js --log-level=debug") && !was_asked("node --inspect app.js --profile"));
    }
}

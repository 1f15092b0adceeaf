//! Advice on runtimes and generated code, where the functions that the user wrote are missing.

use forkprof_profile::model::Runtime;

use super::gaps::{Gaps, RuntimeTime};
use crate::text::percent;

/// Less than this is counted only among the unnamed frames.
const NOTABLE_UNREAD_SHARE: f64 = 0.02;
const NOTABLE_UNREAD_NS: u64 = 10_000_000;

pub fn for_missing_functions(gaps: &Gaps) -> Vec<String> {
    let mut advice = Vec::new();
    let mut unexplained = gaps.generated.clone();
    for (&runtime, time) in &gaps.runtimes {
        if let Some(text) = for_runtime(gaps, runtime, time) {
            advice.push(text);
            unexplained.remove(&Some(runtime));
        }
    }
    if let Some(share) = gaps.large(unexplained.values().sum()) {
        advice.push(format!(
            "{share} of the time is in or under generated code with no name. No perf map or jitdump described it."
        ));
    }
    advice
}

pub fn for_unread_python(gaps: &Gaps) -> Option<String> {
    let (unread, all) = (gaps.unread_python_ns as f64, gaps.python_ns as f64);
    (gaps.unread_python_ns >= NOTABLE_UNREAD_NS && unread >= NOTABLE_UNREAD_SHARE * all).then(|| {
        format!(
            "{} of the time in Python has [unknown] in place of its functions, as the thread ran on before they could \
             be read. That happens most where more threads are busy than there are CPUs.",
            percent(unread, all)
        )
    })
}

fn for_runtime(gaps: &Gaps, runtime: Runtime, time: &RuntimeTime) -> Option<String> {
    let (name, has_jit) = (runtime.name(), gaps.recording.jit);
    let in_generated = gaps.large(gaps.generated.get(&Some(runtime)).copied().unwrap_or(0));
    if let (Runtime::Java, true, Some(share)) = (runtime, has_jit, &in_generated) {
        return Some(format!(
            "{share} of the time is in or under unnamed Java code, whose names could not be read from the JVM's \
             memory. The JVM itself names compiled methods only as it exits, and only from version 17 on."
        ));
    }
    // A runtime that names its functions still spends time of its own, in starting or collecting garbage.
    let share = gaps.large(time.without_script_ns).filter(|_| !time.has_script)?;
    let remedy = match (runtime, has_jit) {
        (Runtime::Ruby | Runtime::Php | Runtime::Perl, _) => {
            format!("forkprof shows the interpreter's functions, and not those of the {name} program")
        }
        // Either it ran no Python code, or a warning says why that was not read.
        (Runtime::Python | Runtime::OldPython, _) if !gaps.is_imported() => return None,
        (Runtime::Python | Runtime::OldPython, _) => {
            "`forkprof record` shows the functions that it runs; perf needs 3.12 or later, and PYTHONPERFSUPPORT=1".into()
        }
        (_, false) if gaps.recording.source == "launch" => {
            "Record with --jit to see the functions that it runs".into()
        }
        (_, false) => format!("To see the functions that it runs, start it with {}", setting(runtime)?),
        (_, true) => {
            in_generated?;
            "It named none of its functions, as happens where a script clears or replaces its variables"
                .into()
        }
    };
    Some(format!("{share} of the time is in {name}. {remedy}."))
}

/// What has a runtime write a perf map, where forkprof does not start it.
fn setting(runtime: Runtime) -> Option<&'static str> {
    match runtime {
        Runtime::Node => Some("--perf-basic-prof --interpreted-frames-native-stack"),
        Runtime::Java => {
            Some("-XX:+UnlockDiagnosticVMOptions -XX:+PreserveFramePointer -XX:+DumpPerfMapAtExit")
        }
        Runtime::DotNet => Some("DOTNET_PerfMapEnabled=1"),
        Runtime::Python | Runtime::OldPython | Runtime::Ruby | Runtime::Php | Runtime::Perl => None,
    }
}

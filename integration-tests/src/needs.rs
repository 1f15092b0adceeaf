//! What a test needs of the machine. Each says aloud what is missing, and fails for it when `CI` is set.

use std::io::Write;
use std::process::Command;

/// Always gives `false`.
pub fn skip(lacking: &str) -> bool {
    assert!(std::env::var_os("CI").is_none(), "this test needs {lacking}");
    let thread = std::thread::current();
    // The test harness would swallow `eprintln!`.
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: it needs {lacking}", thread.name().unwrap_or("a test"));
    false
}

fn succeeds(script: &str) -> bool {
    Command::new("sh").args(["-c", script]).output().is_ok_and(|output| output.status.success())
}

pub fn has(tools: &[&str]) -> bool {
    tools.iter().all(|tool| succeeds(&format!("command -v '{tool}'")) || skip(tool))
}

pub fn has_kernel_access() -> bool {
    let found = Command::new(crate::lab::tool()).arg("doctor").output().unwrap().stdout;
    let allows = |line: &str| line.starts_with("Kernel stacks") && line.ends_with("yes");
    String::from_utf8_lossy(&found).lines().any(allows)
        || skip("root, or kernel.perf_event_paranoid at 1 or lower")
}

pub fn has_namespaces() -> bool {
    succeeds("unshare -Urpfm mount -t tmpfs none /tmp") || skip("user and mount namespaces")
}

/// The programs that `variable` lists; if it is not set, `usual` alone, where the path has it.
pub fn versions(variable: &str, usual: &str) -> Vec<String> {
    let found = has(&[usual]).then(|| usual.to_owned());
    let listed = std::env::var(variable).unwrap_or_default();
    if listed.trim().is_empty() {
        skip(&format!("{variable}, to try more versions than the path's {usual}"));
    }
    found.into_iter().chain(listed.split_whitespace().map(str::to_owned)).collect()
}

/// Whether `fixtures/browser/pages.cjs` can run.
pub fn has_browser() -> bool {
    has(&["chromium", "node"])
        && (std::env::var_os("FORKPROF_TEST_PLAYWRIGHT").is_some()
            || skip("FORKPROF_TEST_PLAYWRIGHT, the folder of playwright-core"))
}

//! The central cases under other kernels and on AArch64, in emulated guests. `scripts/test-machines` fetches
//! the kernels, builds forkprof for both processors, and runs these tests.

mod cases;
mod guest;

use std::panic::{AssertUnwindSafe, catch_unwind};

use guest::{Guest, Machine, Processor};

/// Boots the machine once, runs every case in it as root and as an ordinary user, and names all that fail.
fn run_cases(machine: Machine) {
    let guest = Guest::new(machine);
    let mut cases = cases::prepare(&guest);
    if let Ok(names) = std::env::var("FORKPROF_GUEST_CASES") {
        cases.retain(|case| names.split_whitespace().any(|name| name == case.name));
        assert!(!cases.is_empty(), "no case is named {names}");
    }
    let lines: Vec<_> = cases.iter().map(|case| (case.name.as_str(), case.line.as_str())).collect();
    let results = guest.boot(cases::SETUP, &lines);
    let mut failed = Vec::new();
    for case in &cases {
        for user in ["root", "nobody"] {
            if catch_unwind(AssertUnwindSafe(|| (case.check)(&results.outcome(&case.name, user)))).is_err() {
                eprintln!("That was the case {}, as {user}.\n", case.name);
                failed.push(format!("{} as {user}", case.name));
            }
        }
    }
    assert!(failed.is_empty(), "{failed:?} failed; the guest's files are in {}", results.keep().display());
}

#[test]
#[ignore = "scripts/test-machines runs it"]
fn x86_64_linux_5_10() {
    run_cases(Machine { processor: Processor::X86_64, kernel: "5.10", cpus: 1 });
}

#[test]
#[ignore = "scripts/test-machines runs it"]
fn x86_64_linux_6_1() {
    run_cases(Machine { processor: Processor::X86_64, kernel: "6.1", cpus: 1 });
}

#[test]
#[ignore = "scripts/test-machines runs it"]
fn x86_64_linux_6_12_with_8_cpus() {
    run_cases(Machine { processor: Processor::X86_64, kernel: "6.12", cpus: 8 });
}

#[test]
#[ignore = "scripts/test-machines runs it"]
fn aarch64_linux_6_1() {
    run_cases(Machine { processor: Processor::Aarch64, kernel: "6.1", cpus: 1 });
}

#[test]
#[ignore = "scripts/test-machines runs it"]
fn aarch64_linux_6_12() {
    run_cases(Machine { processor: Processor::Aarch64, kernel: "6.12", cpus: 1 });
}

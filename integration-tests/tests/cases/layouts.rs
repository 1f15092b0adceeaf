//! Addresses are placed rightly, whoever linked the file and however it is loaded.

use forkprof_integration_tests::{Lab, has};

#[track_caller]
fn check(lab: &Lab, command: &str) {
    lab.record(&format!("-- {command}")).assert_calls(&["main", "outer", "middle", "inner"], 40.0);
}

#[test]
fn programs_and_libraries_of_every_linker() {
    let lab = Lab::new();
    lab.cc("loader", "");
    for linker in ["bfd", "gold", "lld", "mold"].into_iter().filter(|linker| has(&[&format!("ld.{linker}")]))
    {
        for kind in ["-pie", "-no-pie", "-static", "-static-pie"] {
            if (linker, kind) != ("gold", "-static-pie") {
                lab.cc("calls", &format!("-fuse-ld={linker} {kind} -o {linker}{kind}"));
                check(&lab, &format!("./{linker}{kind} 60"));
            }
        }
        lab.cc("calls", &format!("-fuse-ld={linker} -DLIBRARY -fPIC -shared -o {linker}.so"));
        check(&lab, &format!("./loader 60 ./{linker}.so"));
    }
}

#[test]
fn several_code_segments_and_other_page_sizes() {
    let lab = Lab::new();
    let layouts = [
        "-DFAR_SECTION -Wl,--section-start=.far=0x4000000",
        "-DFAR_SECTION -no-pie -Wl,--section-start=.far=0x4000000",
        "-Wl,-z,noseparate-code",
        "-Wl,-z,max-page-size=0x200000",
    ];
    for flags in layouts {
        lab.cc("calls", flags);
        check(&lab, "./calls 60");
    }
}

#[test]
fn a_program_that_the_dynamic_linker_is_told_to_run() {
    let lab = Lab::new();
    lab.cc("calls", "");
    check(&lab, r"$(readelf -l calls | sed -n 's/.*interpreter: \(.*\)]/\1/p') ./calls 60");
}

#[test]
fn musl() {
    if has(&["musl-gcc"]) {
        let lab = Lab::new();
        for kind in ["", "-static"] {
            lab.ok(&format!("musl-gcc -O2 {kind} -o calls $FIXTURES/calls.c"));
            check(&lab, "./calls 60");
            // musl has no unwind tables.
            lab.ok(&format!("musl-gcc -O2 {kind} -o sorter $FIXTURES/sorter.c"));
            let profile = lab.record("-- ./sorter");
            profile.assert_stacks("compare", 70.0, |stack| {
                stack.has(&["sort", "compare"]) && !stack.is_truncated()
            });
        }
    }
}

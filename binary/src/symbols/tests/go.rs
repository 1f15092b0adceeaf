//! Go's function table, from the `go` that is first in `PATH`.

use std::collections::BTreeSet;

use super::lab::{Lab, assert_finds};
use crate::image::GoRole;

const PROGRAM: &str = "\
package main

var sink int

func leaf(n int) { sink = n * 7 }
func middle(n int) { leaf(n) }

//go:noinline
func host(n int) {
    middle(n)
}

func main() { host(sink) }
";
const INLINED: &str = "main.host main.go:10 > main.middle main.go:6 > main.leaf main.go:5";

/// Builds `full`, and from it the stripped `app`.
pub fn build(flags: &str, uses_c: bool) -> Option<Lab> {
    let lab = Lab::with(&["go", "strip", "ld.lld"])?;
    lab.write("main.go", PROGRAM);
    lab.write(
        "c.go",
        "package main\n// int in_c(void) { return 1; }\nimport \"C\"\nfunc init() { C.in_c() }",
    );
    let (cgo, sources) = if uses_c { (1, "main.go c.go") } else { (0, "main.go") };
    lab.run(&format!("CC=gcc CGO_ENABLED={cgo} go build {flags} -o full {sources}; strip full -o app"));
    Some(lab)
}

#[test]
fn stripped_programs_have_names_lines_and_inlined_calls() {
    for flags in ["", "-buildmode=pie"] {
        let Some(lab) = build(flags, false) else { return };
        lab.drop_section_table("app", "bare");
        let host = lab.symbol("full", "main.host");
        for binary in ["full", "app", "bare"] {
            assert_finds(lab.symbolizer(binary), host.clone(), INLINED, &format!("{binary} {flags}"));
        }
        assert!(lab.symbolizer("app").symbols().contains(&(host, "main.host".into())));
    }
}

#[test]
fn programs_with_c_code_have_both_kinds_of_name() {
    for flags in
        ["", "-buildmode=pie", "-buildmode=c-shared", "-buildmode=pie -ldflags=-extldflags=-fuse-ld=lld"]
    {
        let Some(lab) = build(flags, true) else { return };
        assert_finds(lab.symbolizer("app"), lab.symbol("full", "main.host"), INLINED, flags);
        let in_c = lab.symbol("full", "in_c").start;
        assert!(lab.symbolizer("full").describe(in_c).starts_with("in_c"), "{flags}");
        assert_eq!(lab.image("app").go_table().unwrap().frame_at(in_c), None, "{flags}");
    }
}

#[test]
fn frames_have_their_sizes_and_roles() {
    let Some(lab) = build("", false) else { return };
    let image = lab.image("app");
    let frame_at = |address| image.go_table().unwrap().frame_at(address).unwrap();
    let sizes = |name| -> BTreeSet<_> {
        lab.symbol("full", name).map(|address| frame_at(address).sp_delta).collect()
    };
    assert_eq!(sizes("main.host"), [0].into(), "a leaf has no frame");
    assert!(sizes("runtime.main").contains(&0) && sizes("runtime.main").last() > Some(&16));
    for (name, role) in [
        ("main.host", GoRole::Ordinary),
        ("runtime.goexit.abi0", GoRole::Root),
        ("runtime.systemstack.abi0", GoRole::EntersSystemStack),
        ("runtime.asmcgocall.abi0", GoRole::SwitchesStack),
        ("runtime.asyncPreempt.abi0", GoRole::Injected),
        ("runtime.sigpanic", GoRole::Injected),
    ] {
        let frame = frame_at(lab.symbol("full", name).start);
        assert_eq!(frame.role, role, "{name}");
    }
}

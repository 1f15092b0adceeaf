//! `forkprof annotate`.

use forkprof_integration_tests::{Lab, assert_near, has};
use serde_json::Value;

fn recorded(flags: &str) -> Lab {
    let lab = Lab::new();
    lab.build(&format!("cp $FIXTURES/{{lines.c,spend.h}} . && gcc -O2 -g -o lines lines.c {flags}"));
    lab.record("-- ./lines 100");
    lab
}

fn rows(annotation: &Value) -> impl Iterator<Item = &Value> {
    annotation["parts"].as_array().unwrap().iter().flat_map(|part| part["rows"].as_array().unwrap())
}

/// The self and total time of the rows with this in their text.
fn times(annotation: &Value, text: &str) -> [f64; 2] {
    let with_text = || rows(annotation).filter(|row| row["text"].as_str().unwrap().contains(text));
    ["self", "total"].map(|field| with_text().map(|row| row[field].as_f64().unwrap()).sum())
}

#[test]
fn each_line_gets_its_time_and_a_call_its_callees() {
    let lab = recorded("");
    let source = lab.json("annotate --json uneven");
    for (text, ms) in [("heavy", 300.0), ("light", 100.0), ("callee(", 200.0)] {
        assert_near(text, times(&source, text)[1], ms, 0.15);
    }
    assert!(times(&source, "heavy")[0] > 200.0 && times(&source, "callee(")[0] < 5.0, "{source}");
    let text = lab.ok("forkprof annotate uneven").stdout;
    assert!(
        text.contains("void uneven(") && !text.contains("void host") && !text.contains("changed"),
        "{text}"
    );
    lab.fails("forkprof annotate absent", 2, "no sampled function");
}

#[test]
fn instructions_are_objdumps_and_hold_all_the_time() {
    for flags in ["", "-no-pie -Wl,--build-id=none"] {
        let lab = recorded(flags);
        let code = lab.json("annotate --json --asm uneven");
        let listed = lab
            .ok("objdump --disassemble=uneven --no-show-raw-insn lines | grep -oP '^ +\\K[0-9a-f]+(?=:)'")
            .stdout;
        let addresses =
            Vec::from_iter(rows(&code).map(|row| format!("{:x}", row["address"].as_u64().unwrap())));
        assert_eq!(addresses, Vec::from_iter(listed.lines()));
        assert_near("all instructions", times(&code, "")[1], code["total"].as_f64().unwrap(), 0.001);
        assert_near("the call", times(&code, "<callee>")[1], 200.0, 0.15);
        let heavy = rows(&code)
            .filter(|row| row["line"] == 12)
            .map(|row| row["total"].as_f64().unwrap())
            .sum::<f64>();
        assert!((200.0..345.0).contains(&heavy), "{code}");
        let inlined = lab.ok("forkprof annotate --asm inlined").stdout;
        assert!(inlined.contains("inlined into host") && inlined.contains("% "), "{inlined}");
    }
}

#[test]
fn a_changed_binary_is_refused_and_a_changed_source_flagged() {
    for flags in ["", "-Wl,--build-id=none"] {
        let lab = recorded(flags);
        lab.ok("echo >>lines.c");
        assert!(lab.ok("forkprof annotate uneven").stdout.contains("has changed since the recording"));
        lab.record("-- ./lines 10");
        assert!(
            lab.ok("forkprof annotate uneven").stdout.contains("has changed since the program was built")
        );
        lab.ok(&format!("gcc -O0 -g -o lines lines.c {flags}"));
        lab.fails("forkprof annotate --asm uneven", 2, "has changed since it was recorded");
        lab.ok("rm lines lines.c");
        lab.fails("forkprof annotate --asm uneven", 2, "cannot read");
        let text = lab.ok("forkprof annotate uneven").stdout;
        assert!(text.contains("text is missing") && text.contains("%    12"), "{text}");
    }
}

#[test]
fn a_source_file_reads_the_same_however_it_was_saved() {
    let lab = recorded("");
    let listing = |saving: &str| {
        lab.ok(&format!(
            "({saving}) <$FIXTURES/lines.c >lines.c && touch -d yesterday lines.c && forkprof annotate uneven"
        ))
        .stdout
    };
    let clean = listing("cat");
    for saving in [r"printf '\xef\xbb\xbf'; sed 's/$/\r/'", "iconv -t UTF-16", r"sed '1s/$/ \xe9/'"] {
        assert_eq!(listing(saving), clean, "{saving}");
    }
    assert!(listing(r"sed 's/heavy/\x1b[2J/'").contains(r"\u{1b}[2J"));
}

#[test]
fn python_has_lines_and_no_instructions() {
    if !has(&["python3"]) {
        return;
    }
    let lab = Lab::new();
    lab.write(
        "slow.py",
        "def work():\n    quick = 1\n    sum(range(30_000_000))\n    return quick\n\nwork()\n",
    );
    lab.record("-- python3 slow.py");
    let source = lab.json("annotate --json work");
    assert!(
        times(&source, "sum(")[1] > 0.9 * source["total"].as_f64().unwrap() && rows(&source).count() == 4,
        "{source}"
    );
    lab.fails("forkprof annotate --asm work", 2, "not native code");
}

#[test]
fn a_profile_with_no_sampled_addresses_says_so() {
    Lab::new().fails(
        "forkprof annotate --asm compute $FIXTURES/formats/profile-1.json.gz",
        2,
        "earlier release",
    );
}

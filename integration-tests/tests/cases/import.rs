//! `forkprof import` of a perf.data gives the samples and the leaves that `perf script` does.

use forkprof_integration_tests::{Lab, Profile, has, has_kernel_access};
use serde_json::Value;

/// The cache of build ids stays in the lab.
const PERF: &str = "perf --buildid-dir \"$PWD/.debug\"";
const CLOCK: &str = "-e cpu-clock -c 1000000";
const HOT_SCRIPT: &str =
    "function hot(n) { let s = 0; for (let i = 0; i < n; i++) s = (s * 31 + i) % 1000003; return s }
function outer() { const start = process.cpuUsage(); while (process.cpuUsage(start).user < 400000) hot(100000) }
outer(); console.log(process.pid)";

#[derive(Debug)]
struct Sample {
    ms: f64,
    /// Or events.
    weight_ms: f64,
    leaf: String,
    library: String,
}

fn lab() -> Option<Lab> {
    let lab = has(&["perf", "gcc"]).then(Lab::new)?;
    lab.cc("imported", "-fno-omit-frame-pointer -Wl,--build-id");
    Some(lab)
}

fn record(lab: &Lab, flags: &str) {
    lab.ok(&format!("rm -f perf.data; {PERF} record -q {flags} -- sh -c './imported; :'"));
}

fn import_with(lab: &Lab, script: &str) -> Profile {
    let summary = lab.ok(&format!("rm -f profile.json.gz; export HOME=$PWD; {script}")).stderr;
    Profile { summary, ..lab.profile() }
}

fn import(lab: &Lab) -> Profile {
    import_with(lab, "forkprof import perf.data")
}

fn perf_script(lab: &Lab, event: &str) -> Vec<Sample> {
    let text = lab.ok(&format!("{PERF} script -i perf.data --ns -G -F time,period,event,ip,sym,dso")).stdout;
    let sample = |line: &str| {
        let (fields, library) = line.trim_end().strip_suffix(')')?.rsplit_once(" (")?;
        let fields: Vec<_> = fields.split_whitespace().collect();
        fields[2].starts_with(event).then(|| Sample {
            ms: fields[0].trim_end_matches(':').parse::<f64>().unwrap() * 1e3,
            weight_ms: fields[1].parse::<f64>().unwrap() / if event == "cpu-clock" { 1e6 } else { 1.0 },
            leaf: fields[4..].join(" "),
            library: library.rsplit('/').next().unwrap().into(),
        })
    };
    text.lines().filter_map(sample).collect()
}

/// In order of time. A leaf is the function that was called, whatever is inlined into it.
fn samples(profile: &Profile) -> Vec<Sample> {
    let index = |value: &Value| value.as_u64().unwrap() as usize;
    let mut all = Vec::new();
    for thread in profile.threads() {
        let [samples, stacks, frames, functions] =
            ["samples", "stackTable", "frameTable", "funcTable"].map(|table| &thread[table]);
        let text = |name: &Value| thread["stringArray"][index(name)].as_str().unwrap().to_owned();
        let mut ms = 0.0;
        for row in 0..index(&samples["length"]) {
            ms = samples["time"][row]
                .as_f64()
                .unwrap_or_else(|| ms + samples["timeDeltas"][row].as_f64().unwrap());
            let path = std::iter::successors(Some(index(&samples["stack"][row])), |&stack| {
                stacks["prefix"][stack].as_u64().map(|prefix| prefix as usize)
            });
            let mut path = path.map(|stack| index(&stacks["frame"][stack]));
            let function =
                index(&frames["func"][path.find(|&frame| frames["inlineDepth"][frame] == 0).unwrap()]);
            let resource = functions["resource"][function].as_u64();
            all.push(Sample {
                ms,
                weight_ms: samples["weight"][row].as_f64().unwrap(),
                leaf: text(&functions["name"][function]),
                library: resource
                    .map(|at| text(&thread["resourceTable"]["name"][at as usize]))
                    .unwrap_or_default(),
            });
        }
    }
    all.sort_by(|a, b| a.ms.total_cmp(&b.ms));
    all
}

/// The two tools choose differently among the aliases of a function in the kernel or the C library.
fn is_same_leaf(ours: &Sample, theirs: &Sample) -> bool {
    match &*theirs.library {
        // perf stretches `_init` over the PLT that follows it.
        "imported" if !["[unknown]", "_init"].contains(&&*theirs.leaf) => ours.leaf == theirs.leaf,
        "[kernel.kallsyms]" => {
            ours.library == "vmlinux" && (ours.leaf != "[unknown]" || theirs.leaf == ours.leaf)
        }
        _ if theirs.leaf.starts_with("JS:") => {
            theirs.leaf.contains(&ours.leaf) || ours.leaf.starts_with("(anonymous")
        }
        "[unknown]" => true,
        library if library.starts_with("jitted-") || library.ends_with(".map") => !ours.leaf.starts_with('['),
        library => ours.library == library,
    }
}

/// Pairs each of perf's samples with one of ours, at the same time, of the same weight and in the same leaf.
#[track_caller]
fn assert_agrees(profile: &Profile, theirs: &[Sample]) {
    let mut ours = samples(profile);
    assert_eq!(ours.len(), theirs.len(), "{}", profile.summary);
    assert!(theirs.len() > 50, "perf took only {} samples", theirs.len());
    let shift = theirs[0].ms - ours[0].ms;
    for sample in theirs {
        let is_it = |our: &Sample| {
            (our.ms + shift - sample.ms).abs() < 0.002
                && (our.weight_ms - sample.weight_ms).abs() < 0.002
                && is_same_leaf(our, sample)
        };
        let found = ours.iter().position(is_it);
        ours.remove(found.unwrap_or_else(|| panic!("perf has {sample:?}, and we have {:?}", ours[0])));
    }
}

/// Every sample in one of the fixture's functions has that function's caller too.
#[track_caller]
fn assert_has_callers(profile: &Profile) {
    for [caller, leaf] in [["main", "in_main"], ["thread", "in_thread"], ["main", "in_child"]] {
        let ms = profile.ms(&[leaf]);
        assert!(ms > 20.0 && profile.ms(&[caller, leaf]) > 0.95 * ms, "{leaf}: {:#?}", profile.stacks);
    }
}

#[test]
fn each_form_of_file_agrees_with_perf_script() {
    let Some(lab) = lab() else { return };
    let forms = [
        "--call-graph dwarf",
        "-g",
        "--call-graph dwarf -z",
        "-g --compression-level=19",
        "--call-graph dwarf --buildid-mmap",
        "-g --no-buildid -k mono --sample-cpu --switch-events",
        // Small rings make many rounds, each of which is out of order across the CPUs.
        "--call-graph dwarf,1024 -m 32 -z",
    ];
    for form in forms {
        record(&lab, &format!("{CLOCK} {form}"));
        let profile = import(&lab);
        assert_agrees(&profile, &perf_script(&lab, "cpu-clock"));
        assert_has_callers(&profile);
        assert!(!profile.summary.contains("Warning"), "{form}: {}", profile.summary);
    }
}

#[test]
fn dwarf_stacks_are_whole_without_frame_pointers_and_processes_are_recycled() {
    let Some(lab) = lab() else { return };
    lab.cc("imported", "");
    lab.ok(&format!(
        "{PERF} record -q {CLOCK} --call-graph dwarf -- sh -c 'for i in 1 2 3 4; do ./imported 30; done'"
    ));
    let profile = import(&lab);
    assert_agrees(&profile, &perf_script(&lab, "cpu-clock"));
    assert_has_callers(&profile);
    assert_eq!(profile.ms(&["[truncated]", "in_main"]), 0.0);
    let tracks = profile.threads().iter().filter(|thread| thread["processName"] == "imported");
    assert_eq!(tracks.filter(|thread| thread["isMainThread"] == true).count(), 2);
    assert_eq!(profile.json["meta"]["forkprof"]["source"], "perf.data");
}

#[test]
fn pipes_and_standard_input_agree_with_perf_script() {
    let Some(lab) = lab() else { return };
    for form in ["--call-graph dwarf", "-g -z"] {
        let live =
            format!("{PERF} record -q {CLOCK} {form} -o - ./imported | tee perf.data | forkprof import -");
        let profiles = [import_with(&lab, &live), import(&lab)];
        profiles.iter().for_each(|profile| assert_agrees(profile, &perf_script(&lab, "cpu-clock")));
        profiles.iter().for_each(assert_has_callers);
    }
    record(&lab, &format!("{CLOCK} -g"));
    for script in ["forkprof import - <perf.data", "cat perf.data | forkprof import -"] {
        assert_agrees(&import_with(&lab, script), &perf_script(&lab, "cpu-clock"));
    }
}

#[test]
fn a_process_that_perf_attached_to_has_its_name_and_stacks() {
    let Some(lab) = lab() else { return };
    lab.cc("spend", "");
    let running = lab.start("exec ./spend 100000");
    let name = || std::fs::read_to_string(format!("/proc/{}/comm", running.pid())).unwrap();
    forkprof_integration_tests::wait_until("the program runs", || name() == "spend\n");
    lab.ok(&format!("{PERF} record -q {CLOCK} --call-graph dwarf -p {} -- sleep 1", running.pid()));
    let profile = import(&lab);
    assert_agrees(&profile, &perf_script(&lab, "cpu-clock"));
    let ms = profile.ms_where(|stack| stack.program == "spend" && stack.has(&["main", "work"]));
    assert!(ms > 0.95 * profile.ms(&[]), "{}", profile.summary);
}

#[test]
fn samples_with_no_times_or_stacks_are_laid_end_to_end() {
    let Some(lab) = lab() else { return };
    lab.cc("spend", "");
    lab.ok(&format!("{PERF} record -q {CLOCK} --per-thread --no-timestamp ./spend 100"));
    let count = lab.ok(&format!("{PERF} script -i perf.data -F ip")).stdout.lines().count();
    let profile = import(&lab);
    let ours = samples(&profile);
    assert_eq!((ours.len(), ours[count - 1].ms.round()), (count, count as f64));
    assert!(profile.ms(&["[truncated]", "work"]) > 50.0);
}

#[test]
fn event_picks_one_of_several() {
    let Some(lab) = lab() else { return };
    record(&lab, "-g -e page-faults/period=2/ -e cpu-clock/period=1000000/");
    let clock = import(&lab);
    assert_agrees(&clock, &perf_script(&lab, "cpu-clock"));
    assert!(clock.summary.contains("page-faults"), "{}", clock.summary);
    let faults = import_with(&lab, "forkprof import perf.data --event page-faults");
    assert_agrees(&faults, &perf_script(&lab, "page-faults"));
    faults.assert_ms(&["touch_pages"], 500.0, 0.02);
    assert!(
        faults.summary.contains(" page-faults, ") && !faults.summary.contains("Self ms"),
        "{}",
        faults.summary
    );
    // The fields in milliseconds keep the scale that they were released with.
    let report = lab.json("report --json");
    let row = forkprof_integration_tests::row(&report, "touch_pages");
    let (count, ms) = (row["self"].as_f64().unwrap(), row["self_ms"].as_f64().unwrap());
    assert!(report["unit"] == "page-faults" && (count - 1000.0 * ms).abs() < 1.0, "{report}");
    lab.fails("forkprof import perf.data --event cycles", 2, "one of: page-faults");
}

#[test]
fn the_kernel_is_named_only_if_it_is_at_the_recorded_address() {
    let Some(lab) = lab().filter(|_| has_kernel_access()) else { return };
    lab.ok(&format!("{PERF} record -q {CLOCK} -g -- dd if=/dev/urandom of=/dev/null bs=1M count=100"));
    let (profile, theirs) = (import(&lab), perf_script(&lab, "cpu-clock"));
    assert_agrees(&profile, &theirs);
    let count = |samples: &[Sample], leaf: &str| samples.iter().filter(|sample| sample.leaf == leaf).count();
    let hottest = &theirs.iter().max_by_key(|sample| count(&theirs, &sample.leaf)).unwrap().leaf;
    assert_eq!(count(&samples(&profile), hottest), count(&theirs, hottest));

    let mut bytes = std::fs::read(lab.path("perf.data")).unwrap();
    let path = bytes.windows(18).position(|text| text == b"[kernel.kallsyms]_").unwrap();
    // The address of the symbol is the word before the path.
    bytes[path - 5] ^= 0x10;
    lab.write("perf.data", bytes);
    let moved = import(&lab);
    assert_eq!(moved.ms(&[hottest]), 0.0);
    assert!(moved.summary.contains("kernel code is left unnamed"), "{}", moved.summary);
}

#[test]
fn a_rebuilt_program_is_named_from_the_cache_or_not_at_all() {
    let Some(lab) = lab() else { return };
    record(&lab, &format!("{CLOCK} --call-graph dwarf"));
    let theirs = perf_script(&lab, "cpu-clock");
    lab.ok(&format!("{PERF} record -q {CLOCK} --call-graph dwarf -o - ./imported >pipe.data"));
    lab.ok("sleep 0.05; mkdir old; mv imported old");
    lab.cc("imported", "-fno-omit-frame-pointer -Wl,--build-id -DNAME=in_twin");
    let cached = import(&lab);
    assert_agrees(&cached, &theirs);
    assert_has_callers(&cached);

    lab.ok("mv .debug elsewhere");
    assert_agrees(&import_with(&lab, "PERF_BUILDID_DIR=elsewhere forkprof import perf.data"), &theirs);
    assert_agrees(&import_with(&lab, "forkprof import perf.data --symbol-dir old"), &theirs);
    let assert_unnamed = |profile: Profile| {
        assert_eq!(profile.ms(&["in_twin"]) + profile.ms(&["in_main"]), 0.0);
        assert!(profile.ms_where(|stack| stack.frames.last().unwrap().starts_with("imported+0x")) > 100.0);
        assert!(profile.summary.contains("Warning: left unnamed"), "{}", profile.summary);
    };
    assert_unnamed(import(&lab));
    // A pipe has no build ids: first the inode differs, and then only the time of the contents.
    assert_unnamed(import_with(&lab, "forkprof import pipe.data"));
    let by_name = import_with(&lab, "forkprof import pipe.data --symbol-dir old");
    assert!(
        by_name.ms(&["in_main"]) > 50.0 && by_name.summary.contains("matched by name alone"),
        "{}",
        by_name.summary
    );
    assert_unnamed(import_with(
        &lab,
        "cat imported >old/imported; mv old/imported .; forkprof import pipe.data",
    ));
}

#[test]
fn a_cut_file_gives_the_samples_before_the_cut() {
    let Some(lab) = lab() else { return };
    for form in
        ["--call-graph dwarf -o perf.data", "--call-graph dwarf -z -m 32 -o perf.data", "-g -o - >perf.data"]
    {
        // perf writes one CPU's ring after another, so a cut could otherwise part samples from their mappings.
        let on_one_cpu = "taskset -c $(awk '/Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)";
        lab.ok(&format!("rm -f perf.data; {on_one_cpu} {PERF} record -q {CLOCK} {form} ./imported"));
        let whole = import(&lab).ms(&[]);
        let cut = import_with(
            &lab,
            "head -c $(($(stat -c %s perf.data) / 16 * 8 + 1)) perf.data >cut; forkprof import cut",
        );
        let named = cut.ms(&["in_main"]) + cut.ms(&["in_thread"]) + cut.ms(&["in_child"]);
        assert!(named > 0.0 && cut.ms(&[]) < whole, "{form}: {}", cut.summary);
        assert!(cut.summary.contains("cut short"), "{form}: {}", cut.summary);
    }
    // When perf is killed, the header gives no size for the records.
    record(&lab, &format!("{CLOCK} -g"));
    let (theirs, mut bytes) = (perf_script(&lab, "cpu-clock"), std::fs::read(lab.path("perf.data")).unwrap());
    let [start, size] = [40, 48].map(|at| usize::from_le_bytes(*bytes[at..].first_chunk().unwrap()));
    bytes[48..56].fill(0);
    lab.write("perf.data", &bytes[..start + size]);
    let killed = import(&lab);
    assert_agrees(&killed, &theirs);
    assert!(killed.summary.contains("cut short"), "{}", killed.summary);
}

#[test]
fn generated_code_is_named_from_a_perf_map_a_jitdump_or_perf_inject() {
    let Some(lab) = lab().filter(|_| has(&["node"])) else { return };
    lab.write("hot.js", HOT_SCRIPT);
    let node = |flag: &str| {
        lab.ok(&format!(
            "{PERF} record -q {CLOCK} -k mono -g node --interpreted-frames-native-stack {flag} hot.js"
        ))
        .stdout
    };
    let assert_named = |profile: &Profile, theirs: &[Sample]| {
        assert_agrees(profile, theirs);
        assert!(profile.ms(&["outer", "hot"]) > 100.0, "{}", profile.summary);
    };
    let pid = node("--perf-basic-prof");
    let (mapped, theirs) = (import(&lab), perf_script(&lab, "cpu-clock"));
    lab.ok(&format!("rm /tmp/perf-{}.map", pid.trim()));
    assert_named(&mapped, &theirs);
    assert_eq!(import(&lab).ms(&["hot"]), 0.0);

    node("--perf-prof");
    let dumped = import(&lab);
    lab.ok(&format!("mv perf.data raw.data; {PERF} inject --jit -i raw.data -o perf.data; rm jit-*.dump"));
    let (injected, theirs) = (import(&lab), perf_script(&lab, "cpu-clock"));
    assert_named(&injected, &theirs);
    assert_eq!(injected.ms(&["outer", "hot"]), dumped.ms(&["outer", "hot"]));
}

#[test]
fn other_files_are_refused_by_name_and_nothing_is_written() {
    let lab = Lab::new();
    lab.ok("mkdir folder threads; touch empty threads/data; echo notes >text; echo forks >spoolish");
    lab.ok("printf PERFILE2 >stub; printf 2ELIFREP >swapped");
    for (name, cause) in [
        ("empty", "it is empty"),
        ("text", "it is neither"),
        ("spoolish", "it is neither"),
        ("stub", "it is cut or damaged"),
        ("swapped", "it was recorded on a big-endian machine"),
        ("absent", "No such file"),
        ("folder", "Is a directory"),
        ("threads", "it is a part of a recording made with `perf record --threads`"),
    ] {
        lab.fails(&format!("forkprof import {name}"), 2, &format!("{name}: {cause}"));
    }
    lab.fails("forkprof import - </dev/null", 2, "standard input: it is empty");
    lab.fails("forkprof import text -o text", 2, "being read");
    lab.fails("forkprof import - -o text <text", 2, "being read");
    assert!(!lab.path("profile.json.gz").exists());
}

#[test]
fn the_progress_bar_is_for_terminals_only() {
    let Some(lab) = lab().filter(|_| has(&["script"])) else { return };
    record(&lab, CLOCK);
    let on_terminal = |flags| {
        lab.ok(&format!("TERM=xterm script -qec 'forkprof import -s {flags} perf.data' /dev/null")).stdout
    };
    assert!(on_terminal("").contains("Importing"));
    assert_eq!(on_terminal("--quiet"), "");
    assert!(!import(&lab).summary.contains("Importing"));
}

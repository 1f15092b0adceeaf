use super::*;

#[test]
fn a_name_that_comes_late_holds_from_its_own_time() {
    let mut script = Script::new(Options::default());
    (0..10).for_each(|_| _ = script.tick(ROOT, &["old", "callee"]).tick(ROOT, &["old"]));
    let frame = script.frame("old");
    script.then(Event::JitName { frame, since: 15 * MS, name: "new".into(), source: None });
    let profile = script.finish();
    assert_eq!(["old", "new", "callee"].map(|leaf| microseconds(&profile, "", leaf)), [7000, 3000, 10_000]);
}

#[test]
fn namesakes_in_two_files_are_two_functions_and_two_tiers_are_one() {
    let mut script = Script::new(Options::default());
    script
        .tick(ROOT, &["JS:~run /a.js:1:1", "JS:*run /b.js:2:1"])
        .tick(ROOT, &["JS:*run /a.js:1:1", "py::run:/c.py"]);
    script.frame("never sampled");
    let profile = script.finish();
    let functions: Vec<_> = profile
        .functions
        .iter()
        .map(|function| (&*function.name, function.file.as_deref().unwrap()))
        .collect();
    assert_eq!(functions, [("run", "/a.js"), ("run", "/b.js"), ("run", "/c.py")]);
}

#[test]
fn tracks_that_start_together_keep_their_own_samples_in_the_file() {
    let mut script = Script::new(Options::default());
    for (id, name) in [(9, "z"), (100, "a"), (20, "m")] {
        script.start(id, ROOT, name, Origin::Fork).start_thread(ROOT, id + 1000, name);
    }
    for (id, name) in [(9, "z"), (100, "a"), (20, "m")] {
        script.tick(id, &[name]).tick(id + 1000, &["JS:*thread /t.js:4:1", name]);
    }
    assert_eq!(microseconds(&script.finish(), "m", "m"), 1000);
}

//! With `--jit`, the real runtimes' functions have names, and their files are gone afterwards.

use std::path::Path;

use forkprof_integration_tests::{Lab, Profile, Stack, has, skip, versions};

fn lab() -> Lab {
    let lab = Lab::new();
    lab.build("cp $FIXTURES/runtimes/[Ff]amily.* .");
    lab
}

/// The files in `/tmp` and in the lab that the processes of the last command have left, which are then removed.
fn take_leftovers(lab: &Lab) -> Vec<String> {
    let pids = lab.read("pids");
    assert!(pids.split_whitespace().count() >= 2, "{pids}");
    let of_pid = |pid| {
        [format!("/tmp/perf-{pid}.map"), format!("/tmp/perfinfo-{pid}.map"), format!("/tmp/jit-{pid}.dump")]
    };
    let mut files: Vec<_> =
        pids.split_whitespace().flat_map(of_pid).filter(|file| Path::new(file).exists()).collect();
    files.extend(lab.run("ls | grep 'v8.log$'").stdout.lines().map(str::to_owned));
    lab.ok(&format!("rm -f {}", files.join(" ")));
    files
}

#[track_caller]
fn record(lab: &Lab, command: &str) -> Profile {
    let profile = lab.record(&format!("--jit -- {command} > pids"));
    assert_eq!(take_leftovers(lab), [""; 0], "{command}");
    profile
}

#[track_caller]
fn assert_script(profile: &Profile, name: &str, category: &str, file: &str) {
    for frame in profile.frames_of(name) {
        assert!(
            frame.is_script && frame.category.starts_with(category) && frame.file.ends_with(file),
            "{frame:?}"
        );
    }
}

#[test]
fn node_with_a_worker_and_a_child() {
    for node in versions("FORKPROF_TEST_NODES", "node") {
        let profile = record(&lab(), &format!("{node} family.js"));
        for caller in ["inMain", "inWorker", "inChild"] {
            profile.assert_stacks(caller, 30.0, |stack| {
                // Before its first call, `leaf` is compiled under its caller.
                (stack.has_calls(&[caller, "leaf"]) || !stack.has(&["leaf"])) && !stack.is_truncated()
            });
            assert!(profile.ms(&[caller, "leaf"]) >= 30.0, "{node}: {}", profile.summary);
        }
        assert_script(&profile, "leaf", "JavaScript", "/family.js");
        assert!(profile.frames_of("leaf").iter().all(|frame| frame.line == Some(5) && frame.has_address));
    }
}

#[test]
fn jit_is_suggested_adds_to_the_users_options_and_leaves_the_files_that_the_user_asked_for() {
    if has(&["node"]) {
        let lab = lab();
        lab.drop_root();
        assert!(lab.record("-- node family.js").summary.contains("in Node. Record with --jit"));
        let title = lab.ok("NODE_OPTIONS=--title=mine forkprof record --jit -- node -p process.title");
        assert_eq!(title.stdout, "mine\n");
        lab.ok("forkprof record --jit -- env NODE_OPTIONS=--perf-basic-prof node family.js > pids");
        assert_eq!(take_leftovers(&lab).iter().filter(|file| file.ends_with(".map")).count(), 2);
    }
}

/// The Python functions of a stack, less those of the standard library.
fn own_functions(stack: &Stack) -> Vec<&str> {
    let own = ["start_pool", "in_pool", "in_thread", "in_child", "leaf"];
    stack.frames.iter().map(String::as_str).filter(|frame| own.contains(frame)).collect()
}

fn minor_version(lab: &Lab, python: &str) -> u32 {
    lab.ok(&format!("{python} -c 'import sys; print(sys.version_info[1])'")).stdout.trim().parse().unwrap()
}

#[test]
fn python_by_its_trampolines_with_a_pool_a_thread_and_a_child() {
    let (lab, mut newest) = (lab(), 0);
    lab.cc("without_perf_events", "-DREFUSED=SYS_process_vm_readv -o refusing");
    for python in versions("FORKPROF_TEST_PYTHONS", "python3") {
        let version = minor_version(&lab, &python);
        newest = newest.max(version);
        if version < 12 {
            continue;
        }
        // Where memory may not be read, Python is asked to name its functions itself.
        let refusing = format!("./refusing forkprof record --jit -- {python} family.py > pids");
        let profile = Profile { summary: lab.ok(&refusing).stderr, ..lab.profile() };
        assert_eq!(take_leftovers(&lab), [""; 0], "{python}");
        for calls in [&["start_pool", "in_pool", "leaf"][..], &["in_thread", "leaf"], &["in_child", "leaf"]] {
            let caller = calls[calls.len() - 2];
            profile.assert_stacks(caller, 30.0, |stack| {
                // A sample may fall in the caller itself.
                let own = own_functions(stack);
                (own == calls || own == calls[..calls.len() - 1]) && !stack.is_truncated()
            });
            assert!(profile.ms(&[caller, "leaf"]) >= 30.0, "{python}: {}", profile.summary);
        }
        assert_script(&profile, "leaf", "Python", "/family.py");
        if version >= 13 {
            // This jitdump is written late, and cut short by a fork.
            let profile = lab.record(&format!("-- {python} -X perf_jit family.py > pids"));
            take_leftovers(&lab);
            assert!(profile.ms(&["in_thread", "leaf"]) + profile.ms(&["BaseProcess.run"]) > 30.0);
            assert!(profile.ms_where(Stack::is_truncated) < 0.05 * profile.ms(&[]), "{}", profile.summary);
        }
    }
    let _ = newest >= 12 || skip("CPython 3.12 or later");
}

#[test]
fn java_with_a_thread_and_a_child() {
    if has(&["java", "javac"]) {
        let lab = lab();
        lab.build("javac Family.java");
        let profile = record(&lab, "java -XX:-Inline Family");
        profile.assert_stacks("Family.leaf()", 100.0, |stack| {
            stack.has(&[
                "JavaCalls::call_helper(JavaValue*, methodHandle const&, JavaCallArguments*, JavaThread*)",
            ]) && !stack.is_truncated()
        });
        assert_script(&profile, "Family.leaf()", "Java", "");
    }
}

#[test]
fn java_has_its_names_whether_interpreted_or_compiled_even_if_it_is_killed() {
    if has(&["java", "javac"]) {
        let lab = lab();
        lab.build("javac Family.java");
        for flags in ["-Xint", "-XX:-Inline"] {
            let profile =
                lab.record(&format!("--jit -- sh -c 'timeout -s KILL 2 java {flags} Family endless; :'"));
            let whole = profile.ms(&["java.lang.Thread.run()", "Family.inThread()", "Family.leaf()"]);
            assert!(whole > 400.0 && whole > 0.95 * profile.ms(&["Family.leaf()"]), "{}", profile.summary);
            assert_eq!(profile.ms(&["Family.leaf()", "Family.inThread()"]), 0.0);
        }
    }
}

#[test]
fn dot_net_with_a_thread_and_a_child() {
    if has(&["dotnet"]) {
        let lab = lab();
        let runtime =
            r#"{"framework":{"name":"Microsoft.NETCore.App","version":"6.0.0"},"rollForward":"LatestMajor"}"#;
        lab.write("Family.runtimeconfig.json", format!(r#"{{"runtimeOptions":{runtime}}}"#));
        // The compiler alone, since a project would want its packages restored.
        let libraries = "System.{Private.CoreLib,Runtime,Console,Threading.Thread,Diagnostics.Process,ComponentModel.Primitives}";
        lab.build(&format!(
            r#"export DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1; root=$(dirname "$(realpath "$(command -v dotnet)")")
            dotnet $(ls -d $root/sdk/* | tail -1)/Roslyn/bincore/csc.dll -optimize Family.cs \
                $(printf -- '-r:%s ' $(ls -d $root/shared/Microsoft.NETCore.App/* | tail -1)/{libraries}.dll)"#
        ));
        let profile = record(&lab, "env DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 dotnet Family.exe");
        profile.assert_calls(&["Family::InThread()", "Family::Leaf()"], 100.0);
        profile.assert_stacks("Family::Leaf()", 100.0, |stack| !stack.has(&["[generated code]"]));
        assert_script(&profile, "Family::Leaf()", ".NET", "");
    }
}

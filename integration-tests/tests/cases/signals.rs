//! Signals and job control reach the command, and its shell, as they do bare.

use forkprof_integration_tests::{Lab, Running, has, wait_until};
use nix::libc;
use nix::sys::signal::Signal;

fn start_counter(lab: &Lab, wrapper: &str, signal: i32) -> Running {
    let running = lab.start(&format!(
        "exec env --default-signal forkprof record -q -- {wrapper} ./count_signals {signal}"
    ));
    wait_until("the command is ready", || running.stderr().contains("ready"));
    running
}

fn is_stopped(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ")
}

#[test]
fn signals_are_passed_on_and_end_the_series() {
    let lab = Lab::new();
    lab.cc("spend", "");
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        let command = "sh -c './spend 100; touch ready; exec sleep 100'";
        let flags = "--iteration-count 2 --ignore-exit-code";
        let mut running =
            lab.start(&format!("exec env --default-signal forkprof record {flags} -- {command}"));
        wait_until("the command is ready", || std::fs::remove_file(lab.path("ready")).is_ok());
        running.signal(signal);
        assert_eq!(running.finish().status, 128 + signal as i32);
        lab.profile().assert_ms(&["main", "work"], 100.0, 0.2);
    }
}

#[test]
fn any_signal_arrives_once_whether_sent_to_the_recorder_or_to_the_group() {
    let lab = Lab::new();
    lab.cc("count_signals", "");
    let signals = [
        libc::SIGTERM,
        libc::SIGUSR1,
        libc::SIGWINCH,
        libc::SIGABRT,
        libc::SIGPIPE,
        libc::SIGTSTP,
        libc::SIGRTMIN() + 1,
    ];
    for signal in signals {
        for group in ["", "-"] {
            let mut running = start_counter(&lab, "", signal);
            lab.ok(&format!("kill -{signal} -- {group}{}", running.pid()));
            let finished = running.finish();
            assert_eq!(
                (finished.status, &*finished.stdout),
                (0, "1 came, with value 0\n"),
                "{signal} to {group}pid"
            );
        }
    }
}

#[test]
fn real_time_signals_keep_their_count_and_their_value() {
    let (lab, signal) = (Lab::new(), libc::SIGRTMIN());
    lab.cc("count_signals", "");
    let mut running = start_counter(&lab, "", signal);
    let pid = running.pid();
    // They wait in the stopped processes, so that the command cannot end before the last has been sent.
    lab.ok(&format!(
        "kill -STOP -- -{pid}; for i in {{1..100}}; do kill -{signal} -- {pid} -{pid}; done
         ./count_signals {signal} {pid} 42; kill -CONT {pid}"
    ));
    assert_eq!(running.finish().stdout, "201 came, with value 42\n");
}

#[test]
fn a_command_that_has_left_the_group_gets_the_groups_signals() {
    let lab = Lab::new();
    lab.cc("count_signals", "");
    let mut running = start_counter(&lab, "setsid", libc::SIGTERM);
    lab.ok(&format!("kill -TERM -- -{}", running.pid()));
    assert_eq!(running.finish().stdout, "1 came, with value 0\n");
}

#[test]
fn a_signal_to_forkprof_by_name_is_not_taken_for_the_groups() {
    if !has(&["pkill"]) {
        return;
    }
    let lab = Lab::new();
    lab.cc("count_signals", "");
    for pattern in ["forkprof", "-f 'forkprof record'"] {
        let mut running = start_counter(&lab, "", libc::SIGTERM);
        lab.ok(&format!("pkill --pgroup {} {pattern}", running.pid()));
        assert_eq!(running.finish().stdout, "1 came, with value 0\n");
    }
}

#[test]
fn a_terminals_ctrl_c_reaches_the_command_once() {
    let lab = Lab::new();
    lab.cc("count_signals", "");
    lab.cc("in_terminal", "");
    let screen = lab.ok("./in_terminal ready forkprof record --save-only -- ./count_signals 2").stdout;
    assert!(screen.contains("1 came") && screen.contains("Wrote"), "{screen}");
}

#[test]
fn forkprof_dies_of_a_key_that_killed_the_command_and_of_nothing_else() {
    let lab = Lab::new();
    lab.cc("in_terminal", "");
    let record = |key: &str, script: &str| {
        let command = format!("forkprof record -s --profile-name it -- sh -c '{script}'");
        lab.run(&format!("ulimit -c 0; KEY=$'{key}' ./in_terminal ready {command}"))
    };
    for (key, signal) in [(r"\003", 2), (r"\034", 3)] {
        let screen = record(key, "echo ready; exec sleep 100").stdout;
        assert!(
            screen.contains("Wrote") && screen.ends_with(&format!("[died of signal {signal}]\n")),
            "{screen}"
        );
    }
    for script in ["trap \"exit 130\" INT; echo ready; while :; do sleep 0.05; done", "kill -INT $$"] {
        let finished = record(r"\003", script);
        assert!(finished.status == 130 && !finished.stdout.contains("[died"), "{finished:?}");
    }
}

#[test]
fn ctrl_c_during_a_comparison_ends_the_script_around_it() {
    let lab = Lab::new();
    lab.cc("in_terminal", "");
    lab.write("slow", "echo ready >/dev/tty; exec sleep 100");
    let screen = lab
        .run("./in_terminal ready bash -c \"forkprof compare '. ./slow' '. ./slow'; echo went on\"")
        .stdout;
    assert!(screen.contains("no verdict") && !screen.contains("went on"), "{screen}");
}

#[test]
fn the_job_stops_with_the_command_and_goes_on_with_it() {
    let lab = Lab::new();
    for stop in ["kill -TSTP $$", "kill -STOP $$", "kill -TTIN 0", "kill -TSTP $PPID; read line <never"] {
        for whom in ["-- -$job", "$job", "$(cat pid)"] {
            lab.ok("rm -f never; mkfifo never");
            lab.write("command", format!("trap 'exit 7' CONT; echo $$ >pid; {stop}"));
            let mut job = lab.start("exec env --default-signal forkprof record -q -- sh command");
            wait_until("the job has stopped", || is_stopped(job.pid()));
            assert!(is_stopped(lab.read("pid").trim().parse().unwrap()));
            lab.ok(&format!("job={}; kill -CONT {whom}", job.pid()));
            assert_eq!(job.finish().status, 7, "{stop}, {whom}");
        }
    }
}

#[test]
fn ctrl_z_between_the_commands_fork_and_its_exec_stops_the_job() {
    if !has(&["pgrep"]) {
        return;
    }
    let lab = Lab::new();
    // A long search for the program holds the command in that state.
    let path = "$(printf 'a:%.0s' {1..60000})$PATH";
    let mut job =
        lab.start(&format!("exec env --default-signal PATH={path} .bin/forkprof record -q -- sleep 100"));
    let pid = job.pid();
    lab.ok(&format!("until [ $(pgrep -cP {pid}) = 2 ]; do :; done; kill -TSTP -- -{pid}"));
    wait_until("the job has stopped", || is_stopped(pid));
    job.signal(Signal::SIGTERM);
    job.signal(Signal::SIGCONT);
    assert_eq!(job.finish().status, 128 + libc::SIGTERM);
}

#[test]
fn a_recorder_that_attaches_can_be_suspended() {
    let lab = Lab::new();
    let process = lab.start("exec sleep 100");
    let mut recorder =
        lab.start(&format!("exec env --default-signal forkprof record --pid {}", process.pid()));
    wait_until("it has attached", || recorder.stderr().contains("recording"));
    recorder.signal(Signal::SIGTSTP);
    wait_until("it has stopped", || is_stopped(recorder.pid()));
    assert!(!is_stopped(process.pid()));
    recorder.signal(Signal::SIGCONT);
    recorder.signal(Signal::SIGINT);
    assert_eq!(recorder.finish().status, 0);
}

#[test]
fn the_recorders_own_broken_pipe_is_not_passed_on() {
    let lab = Lab::new();
    lab.ok("mkfifo log; exec 3<>log 4>log 3<&-; env --default-signal forkprof record -v -- sleep 0.1 2>&4");
}

#[test]
fn a_signal_ends_a_recorder_that_cannot_get_its_profile_out() {
    let lab = Lab::new();
    let mut recorder = lab.start("mkfifo unread; exec forkprof record -o unread -- touch ran");
    wait_until("the command has run", || lab.path("ran").exists());
    wait_until("the recorder gives in", || {
        recorder.signal(Signal::SIGTERM);
        !recorder.is_alive()
    });
    assert_eq!(recorder.finish().status, 128 + Signal::SIGTERM as i32);
}

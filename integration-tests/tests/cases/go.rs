//! Go programs have names, lines and right stacks, though `go test` strips and deletes them.

use forkprof_integration_tests::{Lab, Stack, versions};

fn is_whole(stack: &Stack) -> bool {
    stack.frames[0] == "runtime.goexit"
}

#[test]
fn go_test_has_right_stacks_through_frameless_leaves_and_cgo() {
    for go in versions("FORKPROF_TEST_GOS", "go") {
        let lab = Lab::new();
        lab.build("cp $FIXTURES/runtimes/go/* .");
        let test = format!("env CGO_ENABLED=1 CC=gcc GOTOOLCHAIN=local {go} test -vet=off -count=1");
        // Building the standard library is not what is to be recorded.
        lab.build(&format!("{test} -run none"));
        let profile = lab.record(&format!("-- {test}"));
        profile.assert_calls(&["example.inGo", "example.inlined", "example.leaf"], 60.0);
        profile.assert_stacks("example.TestGo", 30.0, is_whole);
        assert!(profile.ms(&["example.TestGo", "example.leaf"]) >= 30.0, "{go}: {}", profile.summary);
        profile.assert_stacks("example.callBack", 30.0, |stack| {
            is_whole(stack) && stack.has(&["example.TestCallBack", "example.throughC", "example.callBack"])
        });
        profile.assert_stacks("example.inC", 30.0, |stack| {
            is_whole(stack) && stack.has(&["example.TestC", "example.inC"])
        });
        assert!(profile.ms(&["example.inC", "runtime.asmcgocall"]) >= 30.0, "{go}: {}", profile.summary);
        for frame in profile.frames_of("example.inlined") {
            assert!(frame.is_inlined && frame.file.ends_with("/example.go"), "{go}: {frame:?}");
            assert_eq!(frame.line, Some(25), "{go}");
        }
    }
}

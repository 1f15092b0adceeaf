//! The command behaves and exits as it does bare.

use forkprof_integration_tests::Lab;

#[test]
fn the_status_is_the_commands_and_the_profile_is_still_written() {
    let lab = Lab::new();
    lab.cc("spend", "");
    for (ending, status) in [("exit 3", 3), ("kill -SEGV $$", 139), ("kill -s RTMIN $$", 162)] {
        assert_eq!(lab.run(&format!("forkprof record -- bash -c './spend 50; {ending}'")).status, status);
        lab.profile().assert_ms(&["main", "work"], 50.0, 0.2);
    }
}

//! Where an output may go, and what it must never replace.

use forkprof_integration_tests::Lab;

#[test]
fn the_profile_can_go_through_a_link_or_into_a_pipe() {
    let lab = Lab::new();
    lab.ok(
        "echo earlier >real; chmod 600 real; ln -s real link; forkprof record -o link -- true; test -L link",
    );
    assert_eq!(lab.ok("stat -c %a real").stdout, "600\n");
    lab.ok("forkprof report real && forkprof record -o /dev/null -- true && test -c /dev/null");
    lab.ok("forkprof record -o /dev/stdout -- true | cat >piped && forkprof report piped");
    lab.ok("forkprof record -o plain.json -- true && grep -q preprocessedProfileVersion plain.json");
}

#[test]
fn a_link_to_nothing_is_followed_or_refused_before_the_run() {
    let lab = Lab::new();
    lab.ok("mkdir out; ln -s new.gz out/second; ln -s out/second first; ln -s absent/p.gz dangling; ln -s loop loop");
    lab.ok("forkprof record -o first -- true && test -L first && forkprof report out/new.gz");
    lab.fails(
        "forkprof record -o dangling -- touch ran",
        125,
        "a link to absent/p.gz: its folder does not exist",
    );
    lab.fails("forkprof record -o loop -- touch ran", 125, "symbolic links");
    assert!(!lab.path("ran").exists());
}

#[test]
fn no_output_replaces_a_program_or_an_input() {
    let lab = Lab::new();
    lab.ok("forkprof record --keep-spool -- true; mkdir bin; cp /bin/true bin/app; ln -s bin/app link; ln bin/app twin
            echo 'touch ran' >bin/bare; printf '#!/bin/sh\n' >script; chmod +x bin/bare script
            echo 1 >data; ln -s data base.json.gz");
    let contents = || lab.ok("ls; cat bin/* twin script data | cksum").stdout;
    let before = contents();
    for (arguments, status) in [
        ("record -o bin/app -- bin/app", 2),
        ("record -o link -- app", 2),
        ("record -o twin -- ./link", 2),
        ("record -o bin/bare -- bare", 2),
        ("record -o bin/bare -- sh ./bin/bare", 2),
        ("record -o data -- dd if=data of=ran", 2),
        ("record -o data -- sh -c 'cat <data >ran'", 2),
        ("record -o data -- tee ran <data", 2),
        ("record -o bin/app -- env app", 125),
        ("record -o script -- touch ran", 125),
        ("compare --svg data 'cp data ran' true", 2),
        ("compare --keep . true 'cp data ran'", 2),
        ("export --format folded -o link", 2),
        ("import profile.json.gz.spool -o bin/app", 2),
    ] {
        lab.fails(&format!("PATH=bin:$PATH; forkprof {arguments}"), status, "forkprof: ");
        assert_eq!(contents(), before, "{arguments}");
    }
}

#[test]
fn an_earlier_profile_is_replaced_even_if_the_command_names_it() {
    Lab::new().ok("forkprof record -- true && forkprof record -- wc *");
}

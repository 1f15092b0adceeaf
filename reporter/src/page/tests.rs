//! What the page holds. `integration-tests/fixtures/browser/` checks what it shows.

use base64::Engine;
use forkprof_profile::model::{Sample, Stack};
use serde_json::Value;

use super::Page;
use crate::Filter;
use crate::fixture::{Fixture, MS};

#[test]
fn a_large_build_is_thinned_to_under_3_mb_and_each_command_keeps_its_time() {
    let (mut fixture, mut random) = (Fixture::new(), fastrand::Rng::with_seed(1));
    for function in 0..500 {
        fixture.spend("cc1", &format!("function{function}"), 0.0);
    }
    for process in 0..3000 {
        let start = f64::from(process) * 60.0;
        fixture.process("cc1", &format!("cc1 -O2 file{process}.c"), (1, 2 + process), (start, start + 60.0));
    }
    let profile = &mut fixture.profile;
    for time in 0..180_000 {
        let mut stack = random.u32(..500);
        for _ in 0..6 {
            profile.stacks.push(Stack { parent: Some(stack), frame: random.u32(..500) });
            stack = profile.stacks.len() as u32 - 1;
        }
        profile.processes[0].threads[0].samples.push(Sample { time_ns: time * MS, stack, weight_ns: MS });
    }
    let mut html = Vec::new();
    Page::new(profile, Filter::default()).unwrap().write(&mut html).unwrap();
    assert!(html.len() < 3_000_000, "{}", html.len());

    let html = String::from_utf8(html).unwrap();
    let packed = html.split_once("id=\"data\">").unwrap().1.split_once('<').unwrap().0;
    let bytes = base64::engine::general_purpose::STANDARD.decode(packed).unwrap();
    let data: Value =
        serde_json::from_reader(std::io::BufReader::new(flate2::read::ZlibDecoder::new(&bytes[..]))).unwrap();
    let sum =
        |group: &Value| group["weights"].as_array().unwrap().iter().filter_map(Value::as_u64).sum::<u64>();
    let groups = data["groups"][0].as_array().unwrap();
    assert!(data["grain"].as_u64() > Some(1000) && groups.len() == 3000);
    // Each weight is rounded to a microsecond.
    assert!(groups.iter().all(|group| sum(group).abs_diff(60_000) < 30));
}

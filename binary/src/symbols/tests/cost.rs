//! A benchmark: `BINARY=FILE ADDRESSES=N cargo test --release -p forkprof-binary naming_cost -- --ignored --nocapture`

use std::sync::Arc;
use std::time::Instant;

use crate::image::Image;
use crate::symbols::{SymbolOptions, Symbolizer};

/// Names addresses spread evenly over `.text`. That reaches more of the file than a profile does.
#[test]
#[ignore = "a benchmark"]
fn naming_cost() {
    let path = std::env::var_os("BINARY").expect("BINARY names the file");
    let count: u64 = std::env::var("ADDRESSES").map_or(5000, |count| count.parse().unwrap());
    let (start, memory_before) = (Instant::now(), peak_memory_kib());
    let image = Arc::new(Image::open(path.as_ref()).unwrap());
    let text = image.elf().unwrap().section(".text").unwrap().addresses();
    let mut symbolizer = Symbolizer::new(image, &SymbolOptions::default());
    let opened = start.elapsed();
    let addresses =
        (0..count).map(|index| text.start + (text.end - text.start) * (2 * index + 1) / (2 * count));
    let depths: Vec<_> = addresses.map(|address| symbolizer.resolve(address).calls.len()).collect();
    let named = depths.iter().filter(|&&depth| depth > 0).count();
    let inlined = depths.iter().filter(|&&depth| depth > 1).count();
    let (total, memory) = (start.elapsed(), peak_memory_kib() - memory_before);
    println!(
        "{count} addresses, {named} named, {inlined} inlined: {total:.1?} ({opened:.1?} to open), {memory} KiB"
    );
}

fn peak_memory_kib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

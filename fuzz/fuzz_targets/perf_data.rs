#![no_main]

use forkprof_recorder::perf_data::{Options, PerfDataReader};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(batches) = PerfDataReader::new(std::io::Cursor::new(bytes), Options::default()) {
        forkprof_fuzz::convert(batches);
    }
});

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(batches) = forkprof_recorder::spool::SpoolReader::new(bytes) {
        forkprof_fuzz::convert(batches);
    }
});

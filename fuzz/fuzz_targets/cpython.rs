#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| forkprof_recorder::fuzzing::cpython(bytes));

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(profile) = forkprof_profile::firefox::read_bytes(bytes) {
        forkprof_fuzz::answer(&profile);
    }
});

//! The input is a spool's payload, which is given right checksums so that changes reach the converter.

#![no_main]

use forkprof_recorder::spool::{SpoolReader, SpoolWriter};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut spool, mut rest) = (SpoolWriter::new(Vec::new()).unwrap(), bytes);
    while let Ok((event, after)) = postcard::take_from_bytes(rest) {
        spool.append(&event).unwrap();
        rest = after;
    }
    if let Ok(batches) = SpoolReader::new(&*spool.finish().unwrap()) {
        forkprof_fuzz::convert(batches);
    }
});

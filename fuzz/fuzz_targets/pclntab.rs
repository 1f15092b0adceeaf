#![no_main]

use forkprof_binary::image::{GoTable, Image};

const TEXT: u64 = 0x40_1000;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(table) = GoTable::from_bytes(bytes.to_vec(), TEXT) else { return };
    let image = Image::from_bytes("go", Vec::new());
    let edges = table.functions().take(64).flat_map(|(range, _)| [range.start, range.end.wrapping_sub(1)]);
    for address in edges.chain([0, TEXT, TEXT + 0x100, u64::MAX]) {
        table.frame_at(address);
        table.calls_at(&image, address);
    }
});

//! Corrupt and cut files cost their names and nothing else.

use std::ops::Range;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::TestRunner;

use super::lab::Lab;
use super::{go, seeded};
use crate::image::Image;
use crate::symbols::{SymbolOptions, Symbolizer};

/// The headers, and the start of each section, so that small sections are hit as often as large ones.
fn targets(image: &Image) -> Vec<Range<usize>> {
    let size = image.size() as usize;
    let sections = &image.elf().unwrap().sections;
    let stored = sections
        .iter()
        .map(|section| section.offset as usize..(section.offset + section.size.min(4096)) as usize);
    let mut targets: Vec<_> = stored.filter(|range| !range.is_empty() && range.end <= size).collect();
    targets.extend([0..64, 64..size.min(1024), size - 64 * sections.len()..size]);
    targets
}

/// Calls `check` with damaged copies of `file`.
fn with_damage(lab: &Lab, file: &str, cases: u32, check: impl Fn(Vec<u8>)) {
    let original = lab.read(file);
    let targets = targets(&lab.image(file));
    let bytes = prop_oneof![
        prop::collection::vec(any::<u8>(), 1..3),
        (1..9usize, prop_oneof![Just(0), Just(0xff)]).prop_map(|(count, byte)| vec![byte; count])
    ];
    let edits = prop::collection::vec((any::<Index>(), any::<Index>(), bytes), 1..8);
    let outcome = TestRunner::new(seeded(cases)).run(
        &(edits, prop::option::weighted(0.05, any::<Index>())),
        |(edits, cut)| {
            let mut damaged = original.clone();
            for (target, position, bytes) in edits {
                let target = target.get(&targets);
                let start = target.start + position.index(target.len());
                damaged[start..].iter_mut().zip(bytes).for_each(|(old, new)| *old = new);
            }
            damaged.truncate(cut.map_or(original.len(), |cut| cut.index(original.len())));
            check(damaged);
            Ok(())
        },
    );
    outcome.unwrap();
}

fn name_all(image: Image, addresses: &[u64]) {
    let image = Arc::new(image);
    let mut symbolizer = Symbolizer::new(image.clone(), &SymbolOptions::default());
    for &address in addresses.iter().chain(&[0, u64::MAX]) {
        let resolved = symbolizer.resolve(address);
        assert!(resolved.function_start <= address);
        assert!(resolved.calls.iter().all(|call| !call.name.is_empty()));
        image.go_table().and_then(|table| table.frame_at(address));
    }
    assert!(symbolizer.symbols().is_sorted_by_key(|(range, _)| range.start));
}

/// About 200 addresses spread over the code, and all those of `function`.
fn addresses(lab: &Lab, function: &str) -> Vec<u64> {
    let symbols = lab.symbolizer("app").symbols();
    let spread =
        symbols.iter().step_by(symbols.len().div_ceil(200)).map(|(range, _)| range.start.midpoint(range.end));
    spread.chain(lab.symbol("full", function)).collect()
}

#[test]
fn damaged_binaries() {
    let Some(lab) = Lab::with(&["clang", "objcopy", "xz"]) else { return };
    let check = |case: &str| {
        let addresses = addresses(&lab, "host");
        with_damage(&lab, "app", 1000, |bytes| name_all(Image::from_bytes(case, bytes), &addresses));
    };
    for build in ["gcc -gdwarf-4", "gcc -g -flto -ffunction-sections", "clang -gdwarf-5 -ffunction-sections"]
    {
        lab.run(&format!("{build} -O1 main.c -o full; cp full app"));
        check(build);
    }
    for format in ["zlib", "zstd"] {
        lab.run(&format!("objcopy --compress-debug-sections={format} full app"));
        check(format);
    }
    lab.run("xz -0k full; objcopy -S --add-section .gnu_debugdata=full.xz full app");
    check("[vdso]");

    lab.run("gcc -O1 -shared -fPIC main.c -o full; cp full app");
    let addresses = addresses(&lab, "host");
    with_damage(&lab, "app", 1000, |bytes| {
        let is_section_table_field = |index: usize| (0x28..0x30).contains(&index);
        let bare = bytes
            .into_iter()
            .enumerate()
            .map(|(index, byte)| if is_section_table_field(index) { 0 } else { byte });
        name_all(Image::from_bytes("bare", bare.collect()), &addresses);
    });
}

#[test]
fn damaged_files_beside_a_sound_binary_cost_no_symbol() {
    let Some(lab) = Lab::with(&["clang", "llvm-dwp", "dwz"]) else { return };
    let split = "clang -g -gsplit-dwarf -O1 -c main.c; gcc main.o -o app";
    for (build, file) in [
        (split.to_owned(), "main.dwo"),
        (format!("{split}; llvm-dwp main.dwo -o app.dwp; rm main.dwo"), "app.dwp"),
        ("gcc -g -O1 main.c -o app; cp app twin; dwz -m shared app twin".into(), "shared"),
    ] {
        lab.run(&build);
        let host = lab.symbol("app", "host");
        with_damage(&lab, file, 500, |bytes| {
            lab.write(file, bytes);
            let mut symbolizer = lab.symbolizer("app");
            assert!(host.clone().all(|address| &*symbolizer.resolve(address).calls[0].name == "host"));
        });
    }
}

#[test]
fn damaged_go_programs() {
    let Some(lab) = go::build("", false) else { return };
    let addresses = addresses(&lab, "main.host");
    with_damage(&lab, "app", 300, |bytes| name_all(Image::from_bytes("app", bytes), &addresses));
}

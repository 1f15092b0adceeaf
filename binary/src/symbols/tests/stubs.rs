//! PLT stubs and the vDSO.

use std::sync::Arc;

use super::lab::{Lab, assert_finds};
use crate::image::Image;
use crate::symbols::{SymbolOptions, Symbolizer};

/// Taking the address of `second` moves its stub to `.plt.got`, and `third` is chosen at load time.
const CALLER: &str = r#"
void first(void), second(void);
static void chosen(void) {}
__attribute__((used)) static void *choose(void) { return chosen; }
void third(void);
__asm__(".hidden third; .type third, %gnu_indirect_function; .set third, choose");
void *caller(void) { first(); second(); third(); return second; }
"#;

/// The targets of the calls in `caller`, as the disassembler sees them.
fn call_targets(lab: &Lab) -> Vec<u64> {
    let listing = lab.run("llvm-objdump --disassemble-symbols=caller --no-show-raw-insn library");
    let operands =
        listing.lines().filter_map(|line| line.split_once("\tcallq\t0x").or(line.split_once("\tbl\t0x")));
    operands
        .map(|(_, operand)| u64::from_str_radix(operand.split(' ').next().unwrap(), 16).unwrap())
        .collect()
}

#[test]
fn the_stubs_of_every_linker_have_names() {
    let Some(lab) = Lab::with(&["clang", "ld.gold", "ld.lld", "mold", "llvm-objdump"]) else { return };
    lab.write("caller.c", CALLER);
    let mut builds = vec![
        "clang --target=aarch64-linux-gnu -fuse-ld=lld",
        "clang --target=aarch64-linux-gnu -fuse-ld=lld -mbranch-protection=standard -Wl,-z,force-bti,-z,pac-plt",
        "clang --target=aarch64-linux-gnu -fuse-ld=mold",
    ];
    if cfg!(target_arch = "x86_64") {
        builds.extend([
            "gcc -fuse-ld=bfd -fcf-protection -Wl,-z,ibtplt",
            "gcc -fuse-ld=lld -fcf-protection -Wl,-z,force-ibt",
            "gcc -fuse-ld=lld -Wl,-z,retpolineplt",
        ]);
    }
    builds.extend([
        "gcc -fuse-ld=bfd",
        "gcc -Wl,-z,now",
        "gcc -fuse-ld=gold",
        "gcc -fuse-ld=lld",
        "gcc -fuse-ld=mold",
    ]);
    for build in builds {
        lab.run(&format!("{build} -shared -fPIC -nostdlib caller.c -o library"));
        let mut symbolizer = lab.symbolizer("library");
        let stubs = call_targets(&lab);
        let names: Vec<_> = stubs.iter().flat_map(|&stub| symbolizer.describe_all(stub..stub + 8)).collect();
        assert_eq!(names, ["first@plt", "second@plt", "third@plt"], "{build}");
        assert!(
            symbolizer
                .symbols()
                .iter()
                .any(|(range, name)| range.start == stubs[0] && &**name == "first@plt")
        );
        let image = lab.image("library");
        let whole = symbolizer.describe_all(image.elf().unwrap().section(".plt").unwrap().addresses());
        assert!(whole.contains("first@plt") && !whole.contains(""), "{build}: {whole:?}");
    }
}

#[test]
fn stubs_have_names_with_no_section_table() {
    let Some(lab) = Lab::with(&["llvm-objdump"]) else { return };
    lab.write("caller.c", CALLER);
    lab.run("gcc -shared -fPIC caller.c -o library");
    lab.drop_section_table("library", "bare");
    assert_eq!(lab.symbolizer("bare").describe(call_targets(&lab)[0] + 4), "first@plt");
}

#[test]
fn the_stubs_of_a_static_program_have_names() {
    let Some(lab) = Lab::with(&[]) else { return };
    lab.run("gcc -static main.c -o app");
    assert!(lab.symbolizer("app").symbols().iter().any(|(_, name)| &**name == "strlen@plt"));
}

#[test]
fn the_function_that_a_vdso_entry_jumps_to_takes_its_name() {
    let Some(lab) = Lab::with(&["strip"]) else { return };
    lab.write(
        "vdso.c",
        r#"static __attribute__((noinline)) int body(int *n) { return *n * 3; }
        static __attribute__((noinline)) int common(int *n) { return *n * 5; }
        int __vdso_time(int *n) { return body(n); }
        int time(int *) __attribute__((weak, alias("__vdso_time")));
        int __vdso_one(int *n) { return common(n); }
        int __vdso_two(int *n) { return common(n); }"#,
    );
    lab.run(
        "gcc -O1 -foptimize-sibling-calls -fno-builtin -shared -fPIC vdso.c -o full; strip full -o stripped",
    );
    let as_path = |path| {
        Symbolizer::new(Arc::new(Image::from_bytes(path, lab.read("stripped"))), &SymbolOptions::default())
    };
    assert_finds(as_path("[vdso]"), lab.symbol("full", "body"), "__vdso_time", "");
    assert_finds(as_path("[vdso]"), lab.symbol("full", "common"), "", "shared by two entries");
    assert_finds(as_path("library"), lab.symbol("full", "body"), "", "not the vDSO");
}

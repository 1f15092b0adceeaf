//! Lines and inlined calls.

use super::lab::{INLINED, Lab, assert_finds};
use crate::symbols::{SymbolOptions, Symbolizer};

fn assert_inlined(lab: &Lab, build: &str) {
    lab.run(&format!("rm -f app *.dwo *.dwp; {build}"));
    assert_finds(lab.symbolizer("app"), lab.symbol("app", "host"), INLINED, build);
}

#[test]
fn every_compiler_and_version_gives_inlined_calls() {
    let Some(lab) = Lab::with(&["clang", "ld.lld"]) else { return };
    for flags in [
        "gcc -gdwarf-2",
        "gcc -gdwarf-4",
        "gcc -gdwarf-5",
        "gcc -g -gdwarf64",
        "gcc -g -flto",
        "clang -gdwarf-4",
        "clang -gdwarf-5",
        "clang -gline-tables-only -ffunction-sections",
        "clang -g -flto -fuse-ld=lld",
    ] {
        assert_inlined(&lab, &format!("{flags} -O1 main.c -o app"));
    }
}

#[test]
fn source_paths_are_absolute() {
    let Some(lab) = Lab::with(&[]) else { return };
    lab.run("gcc -g -O1 ./main.c -o app");
    let calls = lab.symbolizer("app").resolve(lab.symbol("app", "main").start).calls;
    assert_eq!(calls[0].file.as_deref(), lab.path("main.c").canonicalize().unwrap().to_str());
}

#[test]
fn compressed_sections_are_read() {
    let Some(lab) = Lab::with(&["objcopy"]) else { return };
    for format in ["zlib", "zlib-gnu", "zstd"] {
        assert_inlined(
            &lab,
            &format!("gcc -g3 -O1 main.c -o app; objcopy --compress-debug-sections={format} app"),
        );
    }
}

#[test]
fn split_dwarf_is_read_from_loose_files_and_packages() {
    let Some(lab) = Lab::with(&["clang", "llvm-dwp", "dwp"]) else { return };
    lab.write("other.c", "int other(int n) { return n + 1; }");
    for (compiler, packer) in [
        ("gcc -gdwarf-4", "dwp"),
        ("gcc -gdwarf-5", ""),
        ("clang -gdwarf-4", "llvm-dwp"),
        ("clang -gdwarf-5", "llvm-dwp"),
    ] {
        let build = format!("{compiler} -gsplit-dwarf -O1 -c other.c main.c; gcc other.o main.o -o app");
        assert_inlined(&lab, &build);
        if !packer.is_empty() {
            assert_inlined(&lab, &format!("{build}; {packer} other.dwo main.dwo -o app.dwp; rm *.dwo"));
        }
    }
}

#[test]
fn a_moved_dwo_file_is_found_and_a_stale_one_is_ignored() {
    let Some(lab) = Lab::with(&[]) else { return };
    lab.run(
        "gcc -g -gsplit-dwarf -O1 -c main.c; gcc main.o -o app; mkdir moved; mv main.dwo moved
        gcc -g -gsplit-dwarf -O1 -Dmiddle=stale -c main.c",
    );
    let host = lab.symbol("app", "host");
    assert_finds(lab.symbolizer("app"), host.clone(), "host leaf.h:3", "stale");
    let options = SymbolOptions { symbol_dirs: vec![lab.path("moved")], ..SymbolOptions::default() };
    assert_finds(Symbolizer::new(lab.image("app"), &options), host, INLINED, "moved");
}

#[test]
fn what_dwz_moved_to_a_shared_file_is_read() {
    let Some(lab) = Lab::with(&["dwz"]) else { return };
    for flags in ["", "--dwarf-5"] {
        assert_inlined(
            &lab,
            &format!("gcc -g -O1 main.c -o app; cp app twin; dwz {flags} -m shared app twin"),
        );
        lab.run("rm shared");
        assert_finds(
            lab.symbolizer("app"),
            lab.symbol("app", "host"),
            "host main.c:8",
            "without the shared file",
        );
    }
}

#[test]
fn dwarf_names_a_function_that_has_no_symbol() {
    let Some(lab) = Lab::with(&["objcopy"]) else { return };
    lab.run("gcc -g -O1 main.c -o full; objcopy --strip-symbol=host full app");
    assert_finds(lab.symbolizer("app"), lab.symbol("full", "host"), INLINED, "");
}

#[test]
fn discarded_functions_lend_nothing_to_the_code_at_their_addresses() {
    let Some(lab) = Lab::with(&["ld.gold", "ld.lld", "mold"]) else { return };
    let body = "leaf(n);".repeat(2000);
    lab.write(
        "unused.c",
        format!("#include \"leaf.h\"\nvoid one(int n) {{ {body} }}\nvoid two(int n) {{ {body} }}"),
    );
    lab.run("gcc -O1 -c main.c; gcc -g -O1 -fno-ipa-icf -c unused.c");
    for linker in ["bfd", "gold", "lld", "mold"] {
        lab.run(&format!("gcc -fuse-ld={linker} -Wl,--gc-sections unused.o main.o -o app"));
        let found = lab.symbolizer("app").describe_all(0..lab.symbol("app", "main").end);
        assert!(
            found.contains("host") && found.iter().all(|calls| !calls.contains(':')),
            "{linker}: {found:?}"
        );
    }
}

#[test]
fn a_folded_function_never_shows_the_calls_of_its_twin() {
    let Some(lab) = Lab::with(&["g++", "ld.gold", "ld.lld", "mold"]) else { return };
    lab.write(
        "twins.cc",
        "volatile int sink;
        inline __attribute__((always_inline)) void in_b(int n) { sink = n * 7; }
        __attribute__((noinline)) void b(int n) { in_b(n); }
        inline __attribute__((always_inline)) void in_a(int n) { sink = n * 7; }
        __attribute__((noinline)) void a(int n) { in_a(n); }
        int main(int n, char **) { a(n); b(n); }",
    );
    for linker in ["gold", "lld", "mold"] {
        lab.run(&format!("g++ -g -O1 -ffunction-sections -fuse-ld={linker} -Wl,--icf=all twins.cc -o app"));
        let found = lab.symbolizer("app").describe_all(lab.symbol("app", "b(int)"));
        let is_mixed = |calls: &String| {
            let twins_marks =
                if calls.starts_with("a(") { ["in_b", ":2", ":3"] } else { ["in_a", ":4", ":5"] };
            calls.is_empty() || twins_marks.iter().any(|mark| calls.contains(mark))
        };
        assert!(!found.iter().any(is_mixed), "{linker}: {found:?}");
    }
}

#[test]
fn cpp_has_the_same_names_inlined_and_without_dwarf() {
    let Some(lab) = Lab::with(&["g++"]) else { return };
    lab.write(
        "app.cc",
        "volatile int sink; namespace space { template <class T> struct Box {
        __attribute__((always_inline)) void put(T n) { sink = n * 7; }
        __attribute__((noinline)) void fill(T n) { put(n); } }; }
        int main(int n, char **) { space::Box<int>().fill(n); }",
    );
    let name = "space::Box<int>::fill(int)";
    for (flag, expected) in
        [("-g", format!("{name} app.cc:3 > space::Box<int>::put(int) app.cc:2")), ("-g0", name.into())]
    {
        lab.run(&format!("g++ {flag} -O1 app.cc -o app"));
        assert_finds(lab.symbolizer("app"), lab.symbol("app", name), &expected, flag);
    }
}

#[test]
fn rust_has_inlined_calls_in_each_form_of_dwarf() {
    let Some(lab) = Lab::with(&["rustc"]) else { return };
    lab.write(
        "app.rs",
        "static mut SINK: usize = 0;
        #[inline(always)] fn leaf(n: usize) { unsafe { SINK = (n ^ 5) * 7 } }
        #[inline(never)] fn host(n: usize) { leaf(n) }
        fn main() { host(std::env::args().count()); std::hint::black_box(&raw const SINK); }",
    );
    for flags in ["", "-Csplit-debuginfo=unpacked", "-Csplit-debuginfo=packed -Csymbol-mangling-version=v0"] {
        lab.run(&format!("rm -f *.dwo; rustc -g -O {flags} app.rs"));
        let expected = "app::host app.rs:3 > app::leaf app.rs:2";
        assert_finds(lab.symbolizer("app"), lab.symbol("app", "app::host"), expected, flags);
    }
}

//! Symbol tables.

use super::lab::{Lab, assert_finds};

#[test]
fn every_linker_and_layout_gives_names() {
    let Some(lab) = Lab::with(&["ld.gold", "ld.lld", "mold"]) else { return };
    for flags in ["-fuse-ld=bfd", "-fuse-ld=gold", "-fuse-ld=lld", "-fuse-ld=mold", "-no-pie", "-static-pie"]
    {
        lab.run(&format!("gcc -O1 {flags} main.c -o app"));
        let host = lab.symbol("app", "host");
        assert_finds(lab.symbolizer("app"), host.clone(), "host", flags);
        assert_eq!(lab.symbolizer("app").resolve(host.end - 1).function_start, host.start);
        assert!(lab.symbolizer("app").symbols().contains(&(host, "host".into())));
    }
}

#[test]
fn a_stripped_library_names_its_exports_and_groups_the_rest_by_unwind_entry() {
    let Some(lab) = Lab::with(&["strip"]) else { return };
    for hash in ["gnu", "sysv"] {
        lab.run(&format!(
            "gcc -O1 -shared -fPIC -Wl,--hash-style={hash} main.c -o full; strip full -o stripped"
        ));
        lab.drop_section_table("stripped", "bare");
        let host = lab.symbol("full", "host");
        for binary in ["stripped", "bare"] {
            assert_finds(lab.symbolizer(binary), lab.symbol("full", "main"), "main", binary);
            let resolved = lab.symbolizer(binary).resolve(host.end - 1);
            assert_eq!((resolved.function_start, resolved.calls), (host.start, Vec::new()), "{binary}");
        }
    }
}

#[test]
fn of_several_aliases_the_public_one_is_chosen() {
    let Some(lab) = Lab::with(&[]) else { return };
    lab.write("versions", "V1 { global: *; };");
    lab.write(
        "alias.c",
        r#"int __libc_read(int n) { return n + 1; }
        static int r(int) __attribute__((alias("__libc_read"), used));
        int read64(int) __attribute__((alias("__libc_read")));
        int __versioned(int) __attribute__((weak, alias("__libc_read")));
        __asm__(".symver __versioned, read@@V1");"#,
    );
    lab.run("gcc -shared -fPIC -Wl,--version-script=versions alias.c -o library");
    assert_finds(lab.symbolizer("library"), lab.symbol("library", "__libc_read"), "read", "");
}

#[test]
fn a_symbol_with_no_size_ends_at_the_next_symbol_unwind_entry_or_section() {
    let Some(lab) = Lab::with(&[]) else { return };
    lab.write(
        "sizes.s",
        ".text
        to_symbol: .skip 16
        to_own_entry: .cfi_startproc; .skip 16; .cfi_endproc; .skip 16
        to_next_entry: .skip 16; .cfi_startproc; .skip 16; .cfi_endproc
        .type outer, %function; .type inner, %function
        outer: .skip 8; label: .skip 8; inner: .skip 16; .size inner, 16; .skip 16; .size outer, 48
        .skip 16
        to_section: .skip 16
        .section .more, \"ax\"; .skip 16
        ",
    );
    lab.run("gcc -shared -nostdlib sizes.s -o library");
    let start = lab.symbol("library", "to_symbol").start;
    let mut symbolizer = lab.symbolizer("library");
    let expected = [
        "to_symbol",
        "to_own_entry",
        "",
        "to_next_entry",
        "",
        "outer",
        "inner",
        "outer",
        "",
        "to_section",
        "",
    ];
    for (block, name) in (start..).step_by(16).zip(expected) {
        assert_eq!(
            Vec::from_iter(symbolizer.describe_all(block..block + 16)),
            [name],
            "at {}",
            block - start
        );
    }
}

#[test]
fn names_and_paths_need_not_be_utf8() {
    let Some(lab) = Lab::with(&["objcopy"]) else { return };
    lab.run(
        r#"name=$(printf 'caf\351'); cp main.c "$name.c"; gcc -g -O1 "$name.c" -o app
        objcopy --redefine-sym "host=$name" app renamed"#,
    );
    let expected = r"caf\xe9 caf\xe9.c:8 > middle caf\xe9.c:4 > leaf leaf.h:3";
    assert_finds(lab.symbolizer("renamed"), lab.symbol("app", "host"), expected, "");
}

#[test]
fn the_address_before_a_signal_trampoline_has_its_name() {
    let Some(lab) = Lab::with(&[]) else { return };
    lab.write("restore.s", ".cfi_startproc; nop; restore: nop; .size restore, .-restore; .cfi_endproc\n");
    lab.run("gcc -shared -nostdlib restore.s -o library");
    assert_eq!(lab.symbolizer("library").describe(lab.symbol("library", "restore").start - 1), "restore");
}

#[test]
fn every_export_is_found_by_its_hash_and_nothing_else() {
    let Some(lab) = Lab::with(&["ld.lld"]) else { return };
    let exported: String = (0..200).map(|n| format!("void shown{n}(void) {{ imported(); }}\n")).collect();
    lab.write("lib.c", format!("void imported(void);\n{exported}"));
    for linker in ["bfd", "lld"] {
        lab.run(&format!("gcc -shared -fPIC -fuse-ld={linker} -Wl,--hash-style=gnu lib.c -o lib.so"));
        let image = lab.image("lib.so");
        let exports = crate::image::Exports::of(&image).unwrap();
        assert!((0..2000).all(|n| exports.contains(&format!("shown{n}")) == (n < 200)), "{linker}");
        assert!(!exports.contains("imported") && !exports.contains("shown"), "{linker}");
    }
}

//! The layouts, line tables and qualified names, against each installed Python's own word.

use std::path::Path;
use std::process::Command;

use forkprof_binary::image::Image;
use proptest::prelude::*;

use super::lines::LineTable;
use super::qualified_names::{qualify, scopes};
use super::*;

/// `python3`, and those that `FORKPROF_TEST_PYTHONS` lists.
fn pythons() -> Vec<String> {
    let listed = std::env::var("FORKPROF_TEST_PYTHONS").unwrap_or_default();
    let mut all: Vec<_> = listed.split_whitespace().map(String::from).collect();
    if Command::new("python3").arg("-V").output().is_ok() {
        all.push("python3".into());
    } else {
        assert!(std::env::var_os("CI").is_none(), "python3 is missing");
        eprintln!("SKIPPED: python3 is missing");
    }
    all
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn run(python: &str, script: &str) -> String {
    output(Command::new(python).args(["-c", script]))
}

fn build_of(python: &str) -> Build {
    let maps = run(python, "print(open('/proc/self/maps').read())");
    let paths = maps.lines().filter_map(|line| line.find('/').map(|start| Path::new(&line[start..])));
    paths.filter_map(|path| Build::of(&Arc::new(Image::open(path).ok()?)).ok()).next().expect(python)
}

fn offset(layout: &Layout, name: &str) -> Option<u64> {
    Some(match name {
        "minor" => layout.minor.into(),
        "first_interpreter" => layout.first_interpreter,
        "next_interpreter" => layout.next_interpreter,
        "first_thread" => layout.first_thread,
        "next_thread" => layout.next_thread,
        "thread_id" => layout.thread_id,
        "native_thread_id" => layout.native_thread_id?,
        "current_frame" => layout.current_frame,
        "c_frame_current" => layout.c_frame()?.0,
        "c_frame_previous" => layout.c_frame()?.1,
        "previous_frame" => layout.previous_frame,
        "frame_code" => layout.frame_code,
        "instruction" => layout.instruction,
        "entry_mark" => layout.entry_mark,
        "entry_owner" => frames::OWNED_BY_INTERPRETER.into(),
        "index_in_frame" => layout.copies?.index_in_frame,
        "array_in_code" => layout.copies?.array_in_code,
        "locals" => layout.locals,
        "method_function" => layout.method_function(),
        "function_code" => layout.function_code(),
        "function_name" => layout.function_name(),
        "name" => layout.name,
        "file" => layout.file,
        "first_line" => layout.first_line,
        "line_table" => layout.line_table,
        "bytecode" => layout.bytecode,
        "object_type" => layout.object_type,
        "length" => layout.length(),
        "type_name" => layout.type_name(),
        "bytes_data" => layout.bytes_data(),
        "string_state" => layout.string_state(),
        "string_bits" => 0b11001 << layout.string_kind_bit,
        "ascii_data" => layout.string_data(true),
        "other_data" => layout.string_data(false),
        _ => return None,
    })
}

#[test]
fn layouts_are_those_of_the_headers() {
    let folder = tempfile::tempdir().unwrap();
    let (source, program) = (folder.path().join("layout.c"), folder.path().join("layout"));
    std::fs::write(&source, include_str!("layout.c")).unwrap();
    for python in pythons() {
        let headers = run(&python, "import sysconfig; print(end=sysconfig.get_path('include'))");
        if !Path::new(&headers).join("Python.h").exists() && std::env::var_os("CI").is_none() {
            eprintln!("SKIPPED: the headers of {python} are missing");
            continue;
        }
        let includes = ["", "/internal", "/internal/mimalloc"].map(|folder| format!("-I{headers}{folder}"));
        output(Command::new("gcc").args(includes).arg("-o").args([&program, &source]));
        let (layout, stated) = (build_of(&python).layout, output(&mut Command::new(&program)));
        assert!(stated.lines().count() > 20);
        for (name, value) in stated.lines().filter_map(|line| line.split_once(' ')) {
            assert_eq!(offset(&layout, name), value.parse().ok(), "{name} of {python}");
        }
    }
}

/// Defines `all`, the code objects of a few large modules.
const ALL_CODE: &str = "
import argparse, asyncio.base_events, dis, functools, sys, typing, unittest.mock
def walk(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, type(code)): yield from walk(constant)
modules = [argparse, asyncio.base_events, functools, typing, unittest.mock]
all = [code for m in modules for code in walk(compile(open(m.__file__, 'rb').read(), m.__file__, 'exec'))]
";

#[test]
fn lines_are_those_that_python_finds() {
    let script = "
for code in all:
    old = sys.version_info < (3, 10)
    starts = dis.findlinestarts(code) if old else [(start, line) for start, end, line in code.co_lines() if end > start]
    table = code.co_lnotab if old else code.co_linetable
    print(sys.version_info[1], code.co_firstlineno, 'x' + table.hex(), *(f'{at}:{line or 0}' for at, line in starts))";
    for python in pythons() {
        let listing = run(&python, &format!("{ALL_CODE}{script}"));
        assert!(listing.lines().count() > 500);
        for code in listing.lines() {
            let words: Vec<_> = code.split(' ').collect();
            let byte = |at: usize| u8::from_str_radix(&words[2][at..at + 2], 16).unwrap();
            let bytes: Vec<_> = (1..words[2].len()).step_by(2).map(byte).collect();
            let table = LineTable::parse(words[0].parse().unwrap(), words[1].parse().unwrap(), &bytes);
            for (offset, line) in words[3..].iter().filter_map(|word| word.split_once(':')) {
                let found = table.line_at(offset.parse().unwrap()).unwrap_or(0);
                assert_eq!(found.to_string(), line, "{python}, at {offset} of {code}");
            }
        }
    }
}

#[test]
fn names_from_the_source_are_those_that_later_versions_give() {
    let script = "
for code in all if sys.version_info[:2] in [(3, 11), (3, 12)] else []:
    print(code.co_filename, code.co_firstlineno, code.co_name, code.co_qualname, sep='|')";
    for python in pythons() {
        let mut names = QualifiedNames::default();
        for code in run(&python, &format!("{ALL_CODE}{script}")).lines() {
            let [file, line, name, qualified] = code.split('|').collect::<Vec<_>>()[..] else {
                panic!("{code}")
            };
            let function = crate::runtimes::interpreter::ScriptFunction {
                name: name.into(),
                file: file.into(),
                unqualified_at: line.parse().ok(),
            };
            // A lambda or a comprehension within another is named as if it stood beside it.
            let anonymous = ["<lambda>.<locals>.", "<genexpr>.", "<listcomp>.", "<dictcomp>."];
            let expected = anonymous.iter().fold(qualified.to_owned(), |name, part| name.replace(part, ""));
            assert_eq!(names.of(&function), expected, "{code}");
        }
    }
}

#[test]
fn a_source_gives_the_same_names_however_it_is_saved_and_none_once_it_has_changed() {
    let source = "class A:\n    '''\ndef b():\n'''\n    @c(\n1)\n    async def b(self): return lambda: 1\n";
    for source in
        [source.into(), format!("\u{feff}{}", source.replace('\n', "\r\n")), source.replace("    ", "\t")]
    {
        let scopes = scopes(&source);
        assert_eq!(qualify(&scopes, "b", 5).unwrap(), "A.b");
        assert_eq!(qualify(&scopes, "<lambda>", 7).unwrap(), "A.b.<locals>.<lambda>");
        assert_eq!((qualify(&scopes, "b", 3), qualify(&scopes, "d", 5)), (None, None));
    }
}

/// Memory in which a thread of 3.11 runs `f` of `a.py`. Its frame is at 1024.
fn one_frame() -> Vec<u8> {
    let (layout, mut bytes) = (layout::V3_11, vec![0; 4096]);
    let mut set =
        |address: u64, value: u64| bytes[address as usize..][..8].copy_from_slice(&value.to_le_bytes());
    set(layout.first_interpreter, 256);
    set(256 + layout.first_thread, 512);
    set(512 + layout.current_frame, 768);
    set(768 + 8, 1024);
    set(768 + 16, 896);
    set(1024 + layout.entry_mark, 1);
    set(1024 + layout.frame_code, 1280);
    for (field, value) in
        [(layout.object_type, 1536), (layout.name, 1792), (layout.file, 2048), (layout.line_table, 2304)]
    {
        set(1280 + field, value);
    }
    set(1536 + layout.type_name(), 1600);
    set(1600, u64::from_le_bytes(*b"code\0\0\0\0"));
    for (string, length, text) in [(1792, 1, b"f\0\0\0\0\0\0\0"), (2048, 4, b"a.py\0\0\0\0")] {
        set(string + layout.length(), length);
        set(string + layout.string_state(), 0b11001 << 2);
        set(string + layout.string_data(true), u64::from_le_bytes(*text));
    }
    bytes
}

#[test]
fn new_code_at_an_old_address_has_its_own_name_and_a_loop_gives_no_stack() {
    let (mut reader, mut bytes) = (Reader::new(layout::V3_11, 0, None), one_frame());
    let mut leaf = |bytes: &[u8]| {
        let stack = reader.read(&mut Wrapping(bytes), Task { pid: Pid(1), tid: Tid(1) }, 0)?;
        Some(stack.frames[0].function.name.clone())
    };
    assert_eq!(leaf(&bytes).unwrap(), "f");
    bytes[1792 + 48] = b'g';
    assert_eq!(leaf(&bytes).unwrap(), "g");
    bytes[1024 + 48..][..2].copy_from_slice(&1024u16.to_le_bytes());
    assert_eq!(leaf(&bytes), None);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn damaged_memory_gives_a_bounded_stack(damage in prop::collection::vec((0..2400usize, any::<u8>()), 0..200)) {
        let mut bytes = one_frame();
        for (at, byte) in damage {
            bytes[at] = byte;
        }
        prop_assert!(read_any(&bytes) <= 6 * frames::MAX_FRAMES);
    }
}

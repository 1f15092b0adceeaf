//! A folder in which a test builds binaries, with `nm` as the witness of where their functions are.

use std::collections::BTreeSet;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use crate::image::Image;
use crate::symbols::{Call, SymbolOptions, Symbolizer};

/// `host` inlines `middle`, which inlines `leaf` from a header.
const HEADER: &str = "\
extern volatile int sink;
static inline __attribute__((always_inline)) void leaf(int n) {
    sink = n * 7;
}
";
const PROGRAM: &str = r#"#include "leaf.h"
volatile int sink;
static inline __attribute__((always_inline)) void middle(int n) {
    leaf(n);
    sink = 3;
}
static __attribute__((noinline)) void host(int n) {
    middle(n);
}
int main(int count, char **arguments) { host(count); return 0; }
"#;
pub const INLINED: &str = "host main.c:8 > middle main.c:4 > leaf leaf.h:3";

pub struct Lab(tempfile::TempDir);

impl Lab {
    /// Holds `main.c` and its header. `None`, said aloud, if a tool is missing; in CI that fails.
    pub fn with(tools: &[&str]) -> Option<Self> {
        for tool in ["gcc", "nm"].iter().chain(tools) {
            if Command::new(tool).arg("--version").output().is_err() {
                assert!(std::env::var_os("CI").is_none(), "{tool} is not installed");
                // The test harness would swallow `eprintln!`.
                writeln!(std::io::stderr(), "SKIPPED: {tool} is not installed").unwrap();
                return None;
            }
        }
        let lab = Self(tempfile::tempdir().unwrap());
        lab.write("leaf.h", HEADER);
        lab.write("main.c", PROGRAM);
        Some(lab)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn run(&self, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).current_dir(self.0.path()).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// The addresses of a symbol; empty if it has no size.
    pub fn symbol(&self, binary: &str, name: &str) -> Range<u64> {
        let listing = self.run(&format!("nm --defined-only --print-size --demangle {binary}"));
        let line = listing.lines().find(|line| line.ends_with(&format!(" {name}")));
        let mut fields = line.unwrap_or_else(|| panic!("{binary} has no {name}")).split(' ');
        let mut number = || u64::from_str_radix(fields.next().filter(|field| field.len() > 1)?, 16).ok();
        let start = number().unwrap();
        start..start + number().unwrap_or(0)
    }

    pub fn image(&self, binary: &str) -> Arc<Image> {
        Arc::new(Image::open(&self.path(binary)).unwrap())
    }

    pub fn symbolizer(&self, binary: &str) -> Symbolizer {
        Symbolizer::new(self.image(binary), &SymbolOptions::default())
    }

    /// Copies `binary` without its section table, as `sstrip` would.
    pub fn drop_section_table(&self, binary: &str, copy: &str) {
        let mut bytes = self.read(binary);
        bytes[0x28..0x30].fill(0);
        bytes[0x3c..0x40].fill(0);
        self.write(copy, bytes);
    }
}

impl Symbolizer {
    /// As in `INLINED`; empty if the address has no name.
    pub(super) fn describe(&mut self, address: u64) -> String {
        let describe = |call: &Call| match (&call.file, call.line) {
            (Some(file), Some(line)) => format!("{} {}:{line}", call.name, file.rsplit('/').next().unwrap()),
            _ => call.name.to_string(),
        };
        self.resolve(address).calls.iter().map(describe).collect::<Vec<_>>().join(" > ")
    }

    pub(super) fn describe_all(&mut self, addresses: Range<u64>) -> BTreeSet<String> {
        addresses.map(|address| self.describe(address)).collect()
    }
}

#[track_caller]
pub fn assert_finds(mut symbolizer: Symbolizer, addresses: Range<u64>, expected: &str, case: &str) {
    let found = symbolizer.describe_all(addresses);
    assert!(found.contains(expected), "{case}: no `{expected}` in {found:#?}");
    let function = expected.split(' ').next().unwrap();
    assert!(found.iter().all(|calls| calls.split(' ').next() == Some(function)), "{case}: {found:#?}");
}

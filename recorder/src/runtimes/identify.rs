//! Tells which runtime lives in a file by the symbols that it defines, whatever the file is called.

use std::os::unix::ffi::OsStrExt;

use forkprof_binary::image::{Exports, Image};
use forkprof_profile::model::Runtime;

/// The smallest runtime takes a few MiB. Most programs and libraries are smaller, and are not even read.
const MIN_SIZE: u64 = 1 << 20;

struct Signature {
    runtime: Runtime,
    /// A part of the interface that the runtime offers to its hosts, extensions or debuggers.
    symbol: &'static str,
    /// How its file's name usually starts.
    usual_name: &'static str,
}

/// The first that fits holds.
const SIGNATURES: [Signature; 9] = [
    // `node::Start(int, char**)`
    Signature { runtime: Runtime::Node, symbol: "_ZN4node5StartEiPPc", usual_name: "node" },
    Signature { runtime: Runtime::Python, symbol: "PyUnstable_PerfMapState_Init", usual_name: "python" },
    Signature { runtime: Runtime::OldPython, symbol: "PyEval_EvalCode", usual_name: "python" },
    Signature { runtime: Runtime::Java, symbol: "gHotSpotVMStructs", usual_name: "libjvm" },
    Signature { runtime: Runtime::DotNet, symbol: "coreclr_initialize", usual_name: "libcoreclr" },
    // An application that was published as a single file.
    Signature { runtime: Runtime::DotNet, symbol: "DotNetRuntimeInfo", usual_name: "singlefilehost" },
    Signature { runtime: Runtime::Ruby, symbol: "ruby_init", usual_name: "ruby" },
    Signature { runtime: Runtime::Php, symbol: "zend_execute", usual_name: "php" },
    Signature { runtime: Runtime::Perl, symbol: "perl_run", usual_name: "perl" },
];

/// The runtime whose code is in this file. A program that only links to one has none.
pub fn runtime_in(image: &Image) -> Option<Runtime> {
    if image.size() < MIN_SIZE {
        return None;
    }
    let exports = Exports::of(image);
    let is_exported =
        |signature: &&Signature| exports.as_ref().is_some_and(|exports| exports.contains(signature.symbol));
    let found = SIGNATURES.iter().find(is_exported);
    // From 3.10 on, this section shows even a CPython that is linked into a program of any name.
    let by_section = || image.elf()?.section(".PyRuntime").map(|_| Runtime::Python);
    found.or_else(|| in_static_build(image)).map(|signature| signature.runtime).or_else(by_section)
}

/// A static build exports nothing. To read all its symbols' names is slow, so its own name must suggest it.
fn in_static_build(image: &Image) -> Option<&'static Signature> {
    let name = image.path().file_name()?.as_bytes();
    let mut suggested =
        SIGNATURES.iter().filter(|signature| name.starts_with(signature.usual_name.as_bytes())).peekable();
    suggested.peek()?;
    let names = image.section_data(".strtab")?;
    suggested.find(|signature| {
        memchr::memmem::find(&names, format!("{}\0", signature.symbol).as_bytes()).is_some()
    })
}

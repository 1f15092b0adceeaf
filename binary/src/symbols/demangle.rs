//! From a symbol's bytes to the name that people know.

use std::fmt::{self, Write};
use std::sync::Arc;

/// Substitutions let a short mangled name expand without bound. Past this length it stays mangled.
const MAX_DEMANGLED: usize = 16 << 10;

/// Demangles Rust (without the hash) and C++ (without the return type). Other names stay exact.
pub(super) fn demangle(symbol: &[u8]) -> Arc<str> {
    let symbol = without_module_hash(text(symbol));
    rust(&symbol).or_else(|| cpp(&symbol)).map_or(symbol, Arc::from)
}

/// LLVM adds `.llvm.NUMBER` to a function that it shares between modules. The number changes with each build.
fn without_module_hash(symbol: Arc<str>) -> Arc<str> {
    let Some((name, rest)) = symbol.split_once(".llvm.") else { return symbol };
    let suffix = rest.trim_start_matches(|c: char| c.is_ascii_digit());
    let is_hash = suffix.len() < rest.len() && (suffix.is_empty() || suffix.starts_with('.'));
    if is_hash { [name, suffix].concat().into() } else { symbol }
}

pub(super) fn is_mangled(symbol: &[u8]) -> bool {
    symbol.starts_with(b"_Z") || symbol.starts_with(b"_R")
}

/// Bytes that are not UTF-8 become `\xNN`, so that different names stay different.
pub fn text(bytes: &[u8]) -> Arc<str> {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text.into()
}

fn rust(symbol: &str) -> Option<String> {
    // The library also takes these without the underscore, which C names such as `RC4` could pass for.
    let demangled = rustc_demangle::try_demangle(symbol).ok().filter(|_| is_mangled(symbol.as_bytes()))?;
    let mut name = Bounded::default();
    write!(name, "{demangled:#}").ok()?;
    Some(name.0)
}

fn cpp(symbol: &str) -> Option<String> {
    // Without the prefix, the C function `f` would be read as the type `float`.
    let parsed = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol))?.ok()?;
    let mut name = Bounded::default();
    parsed.structured_demangle(&mut name, &cpp_demangle::DemangleOptions::new().no_return_type()).ok()?;
    Some(name.0)
}

#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_DEMANGLED {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rust_and_cpp_are_demangled() {
        for (symbol, name) in [
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.1234", "core::fmt::write"),
            ("_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar"),
            ("_ZN5space4Type4workEi", "space::Type::work(int)"),
            ("_Z5twiceIiET_S0_", "twice<int>(int)"),
            ("_Z4workv.cold", "work() [clone .cold]"),
            ("_Z4workv.llvm.5036297862800901320.warm", "work() [clone .warm]"),
            ("work.llvm.93", "work"),
        ] {
            assert_eq!(&*demangle(symbol.as_bytes()), name);
        }
    }

    #[test]
    fn other_names_stay_exact() {
        for name in [
            "f",
            "i",
            "RC4",
            "ZN3fooE",
            "_Zebra",
            "_Run",
            "work.part.0",
            "main.(*T).run",
            "a.llvm.b",
            "größe",
        ] {
            assert_eq!(&*demangle(name.as_bytes()), name);
        }
        assert_eq!(&*demangle(b"caf\xe9"), r"caf\xe9");
    }

    #[test]
    fn a_name_that_explodes_or_nests_too_deeply_stays_mangled() {
        let doubling: String =
            "0123456789ABCDEFGHIJKLMNOPQRSTUVWXY".chars().map(|n| format!("S_IS{n}_S{n}_E")).collect();
        for symbol in [format!("_Z1f1AIiE{doubling}"), format!("_Z1f{}i", "P".repeat(100_000))] {
            assert_eq!(&*demangle(symbol.as_bytes()), symbol);
        }
    }
}

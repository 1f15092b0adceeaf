//! The managed runtimes that a profile can hold frames of.

use std::ffi::OsStr;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Runtime {
    Node,
    Python,
    Java,
    DotNet,
}

impl Runtime {
    /// The runtime that lives in the program or library of this file name.
    pub fn of_file(name: &OsStr) -> Option<Self> {
        let name = name.as_encoded_bytes();
        let name = name.strip_prefix(b"lib").unwrap_or(name);
        let is = |stem: &[u8]| {
            name.strip_prefix(stem)
                .is_some_and(|rest| rest.first().is_none_or(|&next| next == b'.' || next.is_ascii_digit()))
        };
        [
            (&b"node"[..], Self::Node),
            (b"nodejs", Self::Node),
            (b"python", Self::Python),
            (b"jvm", Self::Java),
            (b"coreclr", Self::DotNet),
        ]
        .into_iter()
        .find_map(|(stem, runtime)| is(stem).then_some(runtime))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "Node",
            Self::Python => "Python",
            Self::Java => "the JVM",
            Self::DotNet => ".NET",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runtimes_are_known_by_their_files() {
        let of = |name: &str| Runtime::of_file(name.as_ref());
        assert_eq!([of("libpython3.13.so.1.0"), of("python3")], [Some(Runtime::Python); 2]);
        assert_eq!([of("node"), of("libjvm.so")], [Some(Runtime::Node), Some(Runtime::Java)]);
        assert_eq!([of("node_exporter"), of("libc.so.6")], [None; 2]);
    }
}

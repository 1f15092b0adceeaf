//! The language runtimes that forkprof can tell from other programs.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Runtime {
    Node,
    /// CPython 3.12 or later.
    Python,
    Java,
    DotNet,
    /// An earlier CPython, which cannot write a perf map.
    OldPython,
    Ruby,
    Php,
    Perl,
}

impl Runtime {
    /// As a sentence calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "Node",
            Self::Python | Self::OldPython => "Python",
            Self::Java => "the JVM",
            Self::DotNet => ".NET",
            Self::Ruby => "Ruby",
            Self::Php => "PHP",
            Self::Perl => "Perl",
        }
    }

    /// Whether it can be asked to write JIT files.
    pub fn writes_jit_files(self) -> bool {
        matches!(self, Self::Node | Self::Python | Self::Java | Self::DotNet)
    }

    /// Whether a function in the runtime's file is the runtime's. An interpreter may be linked into a larger
    /// program, such as an editor, so its functions are told by their names.
    pub fn owns(self, function: &str) -> bool {
        let prefixes: &[&str] = match self {
            Self::Node | Self::Java | Self::DotNet => return true,
            Self::Python | Self::OldPython => &["Py", "_Py"],
            Self::Ruby => &["rb_", "ruby_"],
            Self::Php => &["zend_", "php_", "execute_ex"],
            Self::Perl => &["Perl_", "perl_"],
        };
        prefixes.iter().any(|prefix| function.starts_with(prefix))
    }
}

/// The tag and the rest of a name that V8 gave a JavaScript function, such as `JS:*parse /app/main.js:12:3`.
pub fn split_v8_tag(name: &str) -> Option<(&str, &str)> {
    const TAGS: [&str; 6] = ["JS", "LazyCompile", "Function", "InterpretedFunction", "Script", "Eval"];
    name.split_once(':').filter(|(tag, _)| TAGS.contains(tag))
}

//! A line of `/tmp/perf-PID.map`: `START SIZE NAME`, in hexadecimal.

use std::sync::Arc;

use super::{JitCode, JitEntry, lines};

pub(super) fn parse(line: &str) -> Option<JitEntry> {
    let (start, size, name) = lines::three_fields(line)?;
    let (start, size) = (hexadecimal(start)?, hexadecimal(size)?);
    start.checked_add(size).filter(|_| size > 0)?;
    Some(JitEntry::Code { start, code: Arc::new(JitCode { size, name: name.into(), ..JitCode::default() }) })
}

fn hexadecimal(field: &str) -> Option<u64> {
    u64::from_str_radix(field.strip_prefix("0x").or(field.strip_prefix("0X")).unwrap_or(field), 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(line: &str) -> Option<(u64, u64, String)> {
        let JitEntry::Code { start, code } = parse(line)? else { unreachable!() };
        Some((start, code.size, code.name.to_string()))
    }

    #[test]
    fn lines_are_read_as_runtimes_write_them() {
        assert_eq!(entry("7f00 1a JS:*f /a b.js:1:2"), Some((0x7f00, 0x1a, "JS:*f /a b.js:1:2".into())));
        assert_eq!(entry("0x007F00\t 0X10  void A.b()"), Some((0x7f00, 0x10, "void A.b()".into())));
    }

    #[test]
    fn broken_lines_give_nothing() {
        for line in ["", "7f00", "7f00 10", "7f00 0 empty", "zz 10 f", "ffffffffffffffff 2 wraps"] {
            assert_eq!(entry(line), None, "{line}");
        }
    }
}

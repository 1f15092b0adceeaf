//! Splits a growing text file into lines.

/// Longer lines are dropped.
const MAX_LINE: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Lines {
    unfinished: Vec<u8>,
}

impl Lines {
    /// Gives each line that `bytes` completes, trimmed.
    pub fn feed(&mut self, bytes: &[u8], mut line: impl FnMut(&str)) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let room = (MAX_LINE + 1).saturating_sub(self.unfinished.len());
            self.unfinished.extend_from_slice(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                if self.unfinished.len() <= MAX_LINE {
                    let is_padding = |c: char| c.is_ascii_whitespace() || c == '\0' || c == '\u{feff}';
                    line(String::from_utf8_lossy(&self.unfinished).trim_matches(is_padding));
                }
                self.unfinished.clear();
            }
        }
    }
}

/// Two fields and the rest, which may hold spaces.
pub(super) fn three_fields(line: &str) -> Option<(&str, &str, &str)> {
    let (first, rest) = line.split_once([' ', '\t'])?;
    let (second, rest) = rest.trim_ascii_start().split_once([' ', '\t'])?;
    Some((first, second, rest.trim_ascii_start()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_waits_for_its_end_and_a_huge_one_is_dropped() {
        let (mut lines, mut seen) = (Lines::default(), Vec::new());
        for piece in [&b"one\r\ntw"[..], b"o \xff\n", &vec![b'x'; 2 * MAX_LINE], b"\nthree\nfou"] {
            lines.feed(piece, |line| seen.push(line.to_owned()));
        }
        assert_eq!(seen, ["one", "two \u{fffd}", "three"]);
    }
}

//! The three formats in which CPython has mapped bytecode to lines. Its `InternalDocs/code_objects.md` describes them.

const NO_LINE: u32 = 0;

pub(super) struct LineTable {
    first_line: u32,
    /// Each run of bytecode that has one line: the offset of its end, and that line.
    runs: Vec<(u32, u32)>,
}

impl LineTable {
    pub fn parse(minor: u8, first_line: u32, bytes: &[u8]) -> Self {
        let mut table = Self { first_line, runs: Vec::new() };
        let (mut line, pairs) = (first_line, bytes.as_chunks().0);
        match minor {
            ..=9 => {
                for &[size, step] in pairs {
                    table.push(size.into(), line);
                    line = line.wrapping_add_signed((step as i8).into());
                }
                table.push(u32::MAX, line);
            }
            10 => {
                for &[size, step] in pairs {
                    let step = Some(step as i8).filter(|&step| step != i8::MIN);
                    line = line.wrapping_add_signed(step.unwrap_or(0).into());
                    table.push(size.into(), step.map_or(NO_LINE, |_| line));
                }
            }
            // Only an entry's first byte has its top bit set.
            _ => {
                for entry in bytes.chunk_by(|_, next| next & 0x80 == 0) {
                    let step = match entry[0] >> 3 & 15 {
                        15 => None,
                        13 | 14 => Some(signed_varint(&entry[1..])),
                        form => Some(form.saturating_sub(10).into()),
                    };
                    line = line.wrapping_add_signed(step.unwrap_or(0));
                    table.push(2 * u32::from(entry[0] & 7) + 2, step.map_or(NO_LINE, |_| line));
                }
            }
        }
        table
    }

    fn push(&mut self, size: u32, line: u32) {
        let end = self.runs.last().map_or(0, |&(end, _)| end).saturating_add(size);
        match self.runs.last_mut() {
            Some(last) if last.1 == line => last.0 = end,
            _ => self.runs.push((end, line)),
        }
    }

    /// A frame that has not started is at its first line.
    pub fn line_at(&self, offset: i64) -> Option<u32> {
        let run = self.runs.partition_point(|&(end, _)| i64::from(end) <= offset);
        let line = if offset < 0 { self.first_line } else { self.runs.get(run)?.1 };
        (line != NO_LINE).then_some(line)
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        size_of_val(&*self.runs)
    }
}

/// Six bits to a byte, lowest first, with bit 6 set where more follow. The number's lowest bit is its sign.
fn signed_varint(bytes: &[u8]) -> i32 {
    let length = bytes.iter().position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let number = bytes[..length].iter().rev().fold(0, |number, byte| number << 6 | u32::from(byte & 0x3f));
    if number & 1 == 0 { (number >> 1) as i32 } else { -((number >> 1) as i32) }
}

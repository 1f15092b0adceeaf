//! Stops reading a small file that stands for a huge profile.
//!
//! Half a megabyte of gzip can hold millions of empty objects, each of which takes far more memory than its
//! text. No count of any one thing tells such a file from a long recording, but a long recording is also a large
//! file. So the memory that the JSON will take is estimated before the parser sees it, and may exceed a fixed
//! amount only in proportion to the bytes that have been read of the file.

use std::cell::Cell;
use std::io::{self, Read};

/// What any file may take.
pub const FREE_BYTES: u64 = 512 << 20;
/// What each byte of a file allows beyond that.
pub const PLAIN_FACTOR: u64 = 16;
pub const GZIP_FACTOR: u64 = 256;

/// The estimates, in bytes. The costliest object is a marker's data or a map in `meta`. The costliest array is one
/// in `meta`, and the costliest value is a cell of `samples`.
const OBJECT_BYTES: u64 = 640;
const ARRAY_BYTES: u64 = 128;
const VALUE_BYTES: u64 = 32;

/// How much more memory the file may take.
pub struct Allowance {
    /// `None` once it is exceeded.
    bytes: Cell<Option<u64>>,
}

impl Allowance {
    pub fn new(bytes: u64) -> Self {
        Self { bytes: Cell::new(Some(bytes)) }
    }

    pub fn is_exceeded(&self) -> bool {
        self.bytes.get().is_none()
    }

    /// Wraps the file. Each of its bytes adds `factor` to the allowance.
    pub fn earned_by(&self, file: impl Read, factor: u64) -> impl Read {
        Inspected(file, move |bytes: &[u8]| {
            self.bytes.set(self.bytes.get().map(|left| left.saturating_add(bytes.len() as u64 * factor)));
            Ok(())
        })
    }

    /// Wraps the file's JSON, which fails to read once it has used the allowance up.
    pub fn spent_by(&self, json: impl Read) -> impl Read {
        let mut estimator = Estimator::default();
        Inspected(json, move |bytes: &[u8]| {
            self.bytes.set(self.bytes.get().and_then(|left| left.checked_sub(estimator.cost(bytes))));
            if self.is_exceeded() { Err(io::ErrorKind::OutOfMemory.into()) } else { Ok(()) }
        })
    }
}

/// Shows a function all that is read.
struct Inspected<R, F>(R, F);

impl<R: Read, F: FnMut(&[u8]) -> io::Result<()>> Read for Inspected<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        (self.1)(&buffer[..length])?;
        Ok(length)
    }
}

/// Where in the JSON the last piece ended.
#[derive(Default, Clone, Copy)]
enum Estimator {
    #[default]
    OutsideString,
    InString,
    AfterBackslash,
}

impl Estimator {
    /// The memory that the next piece of JSON will take.
    fn cost(&mut self, json: &[u8]) -> u64 {
        let mut cost = json.len() as u64;
        for byte in json {
            match (*self, byte) {
                (Self::OutsideString, b'{') => cost += OBJECT_BYTES,
                (Self::OutsideString, b'[') => cost += ARRAY_BYTES,
                (Self::OutsideString, b',') => cost += VALUE_BYTES,
                (Self::OutsideString, b'"') | (Self::AfterBackslash, _) => *self = Self::InString,
                (Self::InString, b'"') => *self = Self::OutsideString,
                (Self::InString, b'\\') => *self = Self::AfterBackslash,
                _ => {}
            }
        }
        cost
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn punctuation_costs_nothing_more_within_a_string_wherever_the_pieces_end() {
        let json = br#"[{"a\"{[,":"\\"},1]"#;
        for cut in 0..json.len() {
            let mut estimator = Estimator::default();
            let cost = estimator.cost(&json[..cut]) + estimator.cost(&json[cut..]);
            assert_eq!(cost, json.len() as u64 + ARRAY_BYTES + OBJECT_BYTES + VALUE_BYTES);
        }
    }

    #[test]
    fn a_larger_file_may_take_more() {
        let is_read_whole = |json: String| {
            let allowance = Allowance::new(10_000);
            let mut reader = allowance.spent_by(allowance.earned_by(json.as_bytes(), PLAIN_FACTOR));
            io::copy(&mut reader, &mut io::sink()).is_ok() && !allowance.is_exceeded()
        };
        assert!(is_read_whole("1234,".repeat(100_000)));
        assert!(is_read_whole("{},".repeat(10)));
        assert!(!is_read_whole("{},".repeat(20)));
    }
}

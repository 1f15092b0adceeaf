//! Arithmetic on times that a damaged input cannot overflow.

/// No time or duration is taken to be longer, about 52 days, so that thousands can be added.
pub const MAX_NS: u64 = 1 << 52;

/// Times and weights in a profile are whole microseconds, which keeps the file small.
pub const GRAIN_NS: u64 = 1000;

/// Rounds down to [`GRAIN_NS`].
pub fn coarse(ns: u64) -> u64 {
    ns - ns % GRAIN_NS
}

/// Adds durations without overflow.
pub fn total(durations: impl IntoIterator<Item = u64>) -> u64 {
    durations.into_iter().fold(0, u64::saturating_add)
}

/// 0 if the whole is.
pub fn ratio(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

//! How long the scout leaves the rings alone after reading them. A wake-up costs far more than a record.

use crate::kernel::time::MILLISECOND;

/// So that one wake-up serves a whole exec.
const SHORT_NS: u64 = MILLISECOND;
/// For a storm of programs that are already open. A process of 10 ms still has its command line read.
const LONG_NS: u64 = 4 * MILLISECOND;
/// It is a storm once the rings have had no quiet this long for this long, and no file has been new.
const QUIET_NS: u64 = 2 * MILLISECOND;
const STORM_NS: u64 = 50 * MILLISECOND;

#[derive(Default)]
pub(super) struct Rest {
    pub until: u64,
    last_quiet: u64,
}

impl Rest {
    pub fn after_reading(&mut self, now: u64, last_new_file: u64) {
        if now > self.until + QUIET_NS {
            self.last_quiet = now;
        }
        let is_storm = now > self.last_quiet.max(last_new_file) + STORM_NS;
        self.until = now + if is_storm { LONG_NS } else { SHORT_NS };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storm_lengthens_the_rest_until_a_new_file_or_a_pause() {
        let mut rest = Rest::default();
        let mut next_rest = |late: u64, is_new: bool| {
            let now = rest.until + late;
            rest.after_reading(now, if is_new { now } else { 0 });
            rest.until - now
        };
        assert_eq!(next_rest(STORM_NS, false), SHORT_NS);
        assert_eq!((0..60).map(|_| next_rest(0, false)).max(), Some(LONG_NS));
        assert_eq!([next_rest(0, true), next_rest(2 * QUIET_NS, false)], [SHORT_NS; 2]);
    }
}

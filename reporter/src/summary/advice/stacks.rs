//! Advice on truncated stacks. Only those that the stack window cut are helped by a larger one.

use forkprof_profile::model::MissingNames;

use super::gaps::Gaps;

/// A window of this size is within a few frames of the most that the kernel copies.
const NEARLY_LARGEST_WINDOW: u32 = 60 << 10;

/// For stacks that went on beyond the copy in their sample.
pub fn for_cut_stacks(gaps: &Gaps) -> Option<String> {
    let causes = &gaps.recording.causes;
    let (share, window) = (gaps.large(causes.cut_ns)?, causes.stack_window);
    if window == 0 {
        let advice = "has truncated stacks, as perf did not copy the stacks. Record with `perf record --call-graph dwarf`";
        return gaps.is_imported().then(|| format!("{share} of the time {advice}."));
    }
    // Where the limit on locked memory shrank the window, a warning says so.
    let is_as_asked = causes.options.stack_size.is_none_or(|asked| asked <= window);
    let fix = match (gaps.is_imported(), window < NEARLY_LARGEST_WINDOW && is_as_asked) {
        (true, true) => "`perf record --call-graph dwarf,65528` copies the most",
        (true, false) => {
            "Only frame pointers lead further, and only as far as kernel.perf_event_max_stack frames"
        }
        (false, true) => "Raise --stack-size, to at most 64k",
        (false, false) => {
            "forkprof reads the rest, up to 8 MiB, but only from some tens of milliseconds after a program's first \
             such stack, and only where it may read the program's memory"
        }
    };
    let size = if window < 1024 { format!("{window} bytes") } else { format!("{} KiB", window >> 10) };
    Some(format!(
        "{share} of the time has truncated stacks that are larger than the {size} copied with each sample, so \
         their outer callers are missing. {fix}."
    ))
}

/// For stacks that broke off for any other reason.
pub fn for_broken_stacks(gaps: &Gaps) -> Option<String> {
    let cut_ns = gaps.recording.causes.cut_ns;
    let broken_ns = gaps.truncated.values().sum::<u64>().saturating_sub(cut_ns);
    let share = gaps.large(broken_ns)?;
    // The place must hold most of them, even if all the cut stacks stop there too.
    let (&place, _) = gaps.truncated.iter().find(|&(_, &ns)| ns > cut_ns + broken_ns / 2)?;
    // Generated code and files that could not be read have advice of their own.
    let library = place? as usize;
    if matches!(gaps.facts[library].missing_names, Some(MissingNames::Gone | MissingNames::Unreadable)) {
        return None;
    }
    Some(format!(
        "{share} of the time has truncated stacks, most of which stop in {}. The code there switches stacks, has no \
         unwind tables, or keeps a large unused buffer in its frame. Only the outer callers are missing.",
        gaps.profile.libraries[library].path
    ))
}

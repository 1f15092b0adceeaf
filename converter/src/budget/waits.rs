//! Keeps the waits and the markers of threads within their budgets.

use forkprof_profile::model::{MarkerKind, WaitKind};

use super::all_tracks::AllTracks;
use crate::tracks::PendingThreadTrack;
use crate::waits::{PendingWait, join};

/// Tells how many waits and markers of threads are left.
pub fn thin(tracks: &mut AllTracks<'_>, window_ns: u64) -> usize {
    tracks
        .threads()
        .map(|thread| merge_waits(thread, window_ns) + thin_thread_markers(thread, window_ns))
        .sum()
}

/// Joins neighbours that together span no more than `window_ns`, and tells how many waits are left.
fn merge_waits(thread: &mut PendingThreadTrack, window_ns: u64) -> usize {
    let is_cpu = |wait: &PendingWait| wait.kind == WaitKind::Cpu;
    thread.waits.sort_by_key(|wait| (is_cpu(wait), wait.start_ns));
    thread.waits.dedup_by(|next, last| {
        let is_joined = is_cpu(next) == is_cpu(last) && next.end_ns <= last.start_ns + window_ns;
        if is_joined {
            let is_same = (last.kind, last.stack) == (next.kind, next.stack);
            let kind = if last.kind == next.kind { last.kind } else { WaitKind::Unknown };
            join(last, *next);
            (last.kind, last.stack) = (kind, last.stack.filter(|_| is_same));
        }
        is_joined
    });
    thread.waits.sort_by_key(|wait| wait.start_ns);
    thread.waits.len()
}

/// Drops the markers of threads that lived no longer than `window_ns`, and tells how many are left.
fn thin_thread_markers(thread: &mut PendingThreadTrack, window_ns: u64) -> usize {
    let mut count = 0;
    thread.markers.retain(|marker| {
        let is_thread = matches!(marker.kind, MarkerKind::Thread(_));
        let is_kept = !is_thread || marker.end_ns - marker.start_ns > window_ns;
        count += usize::from(is_thread && is_kept);
        is_kept
    });
    count
}

//! Why a large share of a profile lacks names or stacks, and what would supply them.
//!
//! A piece of advice names the cause that the recording showed, or is not given. It never suggests an option that
//! was passed already, or one that cannot help.

mod gaps;
mod names;
mod runtimes;
mod stacks;
#[cfg(test)]
mod tests;
mod time;

use forkprof_profile::model::Recording;

use crate::select::Selection;
use gaps::Gaps;

/// One paragraph for each gap that is worth it.
pub fn for_gaps<'a>(selection: &Selection<'a>, recording: &'a Recording) -> Vec<String> {
    let gaps = Gaps::of(selection, recording);
    let mut advice = Vec::new();
    advice.extend(names::for_unnamed_code(&gaps));
    advice.extend(stacks::for_cut_stacks(&gaps));
    advice.extend(stacks::for_broken_stacks(&gaps));
    advice.extend(runtimes::for_missing_functions(&gaps));
    advice.extend(runtimes::for_unread_python(&gaps));
    if let Some(counted) = &recording.counted {
        // The advice above speaks of shares of the time.
        let of_events = format!("of the {}", counted.event);
        advice.iter_mut().for_each(|text| {
            *text = text
                .replacen("of the time is", &format!("{of_events} are"), 1)
                .replacen("of the time has", &format!("{of_events} have"), 1)
                .replacen("of the time", &of_events, 1)
        });
        let uncounted = || {
            format!("The {} of the kernel's own code are not counted, as it was not sampled.", counted.event)
        };
        advice.extend((!recording.kernel_sampled).then(uncounted));
        return advice;
    }
    advice.extend(time::for_unsampled_time(&gaps));
    advice.extend(time::for_setuid_execs(selection.profile));
    advice.extend(time::for_waiting(&gaps));
    advice
}

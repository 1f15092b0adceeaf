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
    advice.extend(time::for_unsampled_time(&gaps));
    advice.extend(time::for_setuid_execs(selection.profile));
    advice.extend(time::for_waiting(&gaps));
    advice
}

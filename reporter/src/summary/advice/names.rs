//! Advice on native code that has no names.

use std::collections::BTreeMap;

use forkprof_profile::model::{GivenOptions, Library, LibraryIndex, MissingNames};

use super::gaps::Gaps;
use crate::text::percent;

/// Every stripped program has a few unnamed frames at its root.
const LARGE_SHARE_OF_FRAMES: f64 = 0.25;
/// Where a distribution's packages put their files, apart from `/usr/local`.
const SYSTEM_FOLDERS: [&str; 5] = ["/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/"];

/// The library with the most unnamed time, among those that there is advice for.
struct Worst {
    library: LibraryIndex,
    advice: String,
    /// The time of all those libraries.
    total_ns: u64,
}

pub fn for_unnamed_code(gaps: &Gaps) -> Option<String> {
    let in_leaves = || {
        let worst = worst(gaps, &gaps.unnamed_leaves)?;
        Some((format!("{} of the time is in unnamed code", gaps.large(worst.total_ns)?), worst))
    };
    let in_callers = || {
        let (share, worst) = (gaps.coverage.unnamed_share(), worst(gaps, &gaps.under_unnamed)?);
        // Generated code and interpreters would swell that share, and have advice of their own.
        let in_runtimes = gaps.runtimes.values().map(|time| time.without_script_ns).sum();
        let has_other_cause = gaps.large(gaps.generated.values().sum()).or(gaps.large(in_runtimes)).is_some();
        let is_large =
            share >= LARGE_SHARE_OF_FRAMES && gaps.large(gaps.under_unnamed[&worst.library]).is_some();
        (is_large && !has_other_cause)
            .then(|| (format!("{} of the frames have no name", percent(share, 1.0)), worst))
    };
    let (gap, Worst { library, advice, .. }) = in_leaves().or_else(in_callers)?;
    Some(format!("{gap}, most of all in {}. {advice}", gaps.profile.libraries[library as usize].path))
}

fn worst(gaps: &Gaps, times: &BTreeMap<LibraryIndex, u64>) -> Option<Worst> {
    let with_advice: Vec<_> =
        times.iter().filter_map(|(&library, &ns)| Some((ns, library, for_library(gaps, library)?))).collect();
    let total_ns = with_advice.iter().map(|(ns, ..)| ns).sum();
    with_advice.into_iter().max().map(|(_, library, advice)| Worst { library, advice, total_ns })
}

fn for_library(gaps: &Gaps, library: LibraryIndex) -> Option<String> {
    match gaps.facts[library as usize].missing_names.as_ref()? {
        MissingNames::Stripped => {
            Some(for_stripped(&gaps.profile.libraries[library as usize], gaps.recording.causes.options))
        }
        MissingNames::WrongDebugFile(path) => {
            Some(format!("It is stripped, and {path} is of another build; replace that with this build's."))
        }
        MissingNames::Unreadable => {
            Some("It is not a 64-bit ELF file, or it changed before its names were read.".to_owned())
        }
        // A warning lists these files.
        MissingNames::Gone => None,
    }
}

fn for_stripped(library: &Library, given: GivenOptions) -> String {
    let is_packaged = SYSTEM_FOLDERS.iter().any(|folder| library.path.starts_with(folder))
        && !library.path.starts_with("/usr/local/");
    let mut ways =
        vec![if is_packaged { "Install its debug package" } else { "Keep its symbols (do not strip it)" }];
    if is_packaged && !given.debuginfod && !library.build_id.is_empty() {
        ways.push("pass --debuginfod");
    }
    if !given.symbol_dir {
        ways.push("name the folder of its debug file with --symbol-dir");
    }
    let tried = match (given.symbol_dir, given.debuginfod) {
        (false, false) => "",
        (true, false) => "Its debug file is not in the folders that you named. ",
        (false, true) => "No server supplied its debug file. ",
        (true, true) => "Its debug file is not in the folders that you named, and no server supplied it. ",
    };
    format!("{tried}{}.", ways.join(", or "))
}

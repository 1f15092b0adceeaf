//! Tries a list of paths, and logs what became of each.

use std::path::{Path, PathBuf};

use crate::image::Image;

/// Why a file that exists is not the one sought.
pub(super) enum Rejection {
    AnotherBuild,
    NoSymbols,
    Itself,
    Damaged,
}

/// What `check` makes of each file in `places` that it accepts. A file is opened only when its turn comes.
///
/// `kind` and `owner` are for the log, as in "the debug file of /bin/ls".
pub(super) fn search<T>(
    kind: &str,
    owner: &Path,
    places: Vec<PathBuf>,
    mut check: impl FnMut(Image) -> Result<T, Rejection>,
) -> impl Iterator<Item = T> {
    places.into_iter().filter_map(move |place| {
        let report = |level, outcome: &str| log::log!(level, "{owner:?}: {kind} {place:?}: {outcome}");
        // The paths come from the input, and merely to open a device can set it off.
        if !place.is_file() {
            report(log::Level::Debug, "no such file");
            return None;
        }
        let opened = Image::open(&place).inspect_err(|error| report(log::Level::Info, &error.to_string()));
        let checked = check(opened.ok()?);
        match checked {
            Ok(_) => report(log::Level::Debug, "found"),
            Err(Rejection::AnotherBuild) => report(log::Level::Info, "ignored, as it is of another build"),
            Err(Rejection::Damaged) => report(log::Level::Info, "ignored, as it is damaged"),
            Err(Rejection::NoSymbols) => report(log::Level::Debug, "ignored, as it has no symbols"),
            Err(Rejection::Itself) => report(log::Level::Debug, "ignored, as it is the binary itself"),
        }
        checked.ok()
    })
}

//! Makes the weights of several profiles mean the same.

use forkprof_profile::model::{MarkerKind, Profile};

use crate::text::plain;

#[derive(Debug, thiserror::Error)]
#[error(
    "one profile holds {0} and another holds {1}, which cannot be compared; record both with the same --event"
)]
pub struct Incomparable(String, String);

/// Profiles of one event weigh it differently if their periods differ. All get the first one's scale.
pub fn bring_to_one_unit<'a>(
    profiles: impl IntoIterator<Item = &'a mut Profile>,
) -> Result<(), Incomparable> {
    let mut profiles = profiles.into_iter();
    let Some(first) = profiles.next() else { return Ok(()) };
    let name = |profile: &Profile| {
        profile.counted().map_or("time".into(), |counted| plain(&counted.event).into_owned())
    };
    for profile in profiles {
        if name(first) != name(profile) {
            return Err(Incomparable(name(first), name(profile)));
        }
        let own = profile.meta.recording.as_mut().and_then(|recording| recording.counted.as_mut());
        let (Some(goal), Some(own)) = (first.counted(), own) else { continue };
        let factor = goal.ns_per_event / std::mem::replace(own, goal.clone()).ns_per_event;
        // Sums of weights must not overflow, however far apart the scales are.
        let scale = |ns: &mut u64| *ns = ((*ns as f64 * factor).round() as u64).min(1 << 40);
        scale(&mut profile.meta.interval_ns);
        for thread in profile.processes.iter_mut().flat_map(|process| &mut process.threads) {
            thread.samples.iter_mut().for_each(|sample| scale(&mut sample.weight_ns));
            for marker in &mut thread.markers {
                if let MarkerKind::Process(process) = &mut marker.kind {
                    scale(&mut process.cpu_ns);
                }
            }
        }
    }
    Ok(())
}

//! How much of a profile is known.

use super::{Category, Function, Profile, labels};

/// Parts of a profile's CPU time.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct Coverage {
    pub cpu_ns: u64,
    pub with_stack_ns: u64,
    /// In stacks that start with `[truncated]`.
    pub truncated_ns: u64,
    /// Each sample's weight times its number of frames.
    frame_ns: f64,
    unnamed_frame_ns: f64,
}

impl Coverage {
    /// Measures the samples whose time is given by stack index, as by [`Profile::self_ns_by_stack`].
    pub fn of(profile: &Profile, self_ns: &[u64]) -> Self {
        #[derive(Clone, Copy, Default)]
        struct Path {
            frames: u32,
            unnamed: u32,
            truncated: bool,
        }
        let unnamed: Vec<bool> = profile.functions.iter().map(is_unnamed).collect();
        let mut paths: Vec<Path> = Vec::with_capacity(profile.stacks.len());
        let mut coverage = Self::default();
        for (stack, &ns) in profile.stacks.iter().zip(self_ns) {
            let frame = &profile.frames[stack.frame as usize];
            let mut path = stack.parent.map_or_else(Path::default, |parent| paths[parent as usize]);
            if stack.parent.is_none() && &*profile.function(frame).name == labels::TRUNCATED {
                path.truncated = true;
            } else if frame.inline_depth == 0 {
                path.frames += 1;
                path.unnamed += u32::from(unnamed[frame.function as usize]);
            }
            paths.push(path);
            if frame.category != Category::OffCpu {
                coverage.cpu_ns = coverage.cpu_ns.saturating_add(ns);
            }
            if !matches!(frame.category, Category::OffCpu | Category::NoStack) {
                coverage.with_stack_ns = coverage.with_stack_ns.saturating_add(ns);
                coverage.truncated_ns = coverage.truncated_ns.saturating_add(ns * u64::from(path.truncated));
                coverage.frame_ns += ns as f64 * f64::from(path.frames);
                coverage.unnamed_frame_ns += ns as f64 * f64::from(path.unnamed);
            }
        }
        coverage
    }

    /// The share of the CPU time that has a stack, from 0 to 1.
    pub fn stack_share(&self) -> f64 {
        share(self.with_stack_ns as f64, self.cpu_ns as f64)
    }

    /// The share of the time with a stack whose root was not reached.
    pub fn truncated_share(&self) -> f64 {
        share(self.truncated_ns as f64, self.with_stack_ns as f64)
    }

    /// The share of the frames in those stacks that have no name, weighted by time.
    pub fn unnamed_share(&self) -> f64 {
        share(self.unnamed_frame_ns, self.frame_ns)
    }
}

fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// Whether a function is only an address: `library+0x1f0`, `0x1f0`, or a label for unknown code.
pub fn is_unnamed(function: &Function) -> bool {
    let name = &*function.name;
    let offset = name.rsplit_once("+0x").map(|(_, digits)| digits).or_else(|| name.strip_prefix("0x"));
    name == labels::GENERATED
        || name == labels::UNKNOWN
        || name == labels::JAVA_INTERPRETER && !function.is_script && function.file.is_none()
        || offset.is_some_and(|digits| !digits.is_empty() && digits.bytes().all(|b| b.is_ascii_hexdigit()))
}

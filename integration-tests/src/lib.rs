//! What the integration tests share: a scratch folder with the built tool, and a reader of profiles
//! that owes nothing to the tool's own.

mod lab;
mod needs;
mod process;
mod profile;
mod report;
mod stacks;
mod steal;

pub use lab::Lab;
pub use needs::{has, has_browser, has_kernel_access, has_namespaces, skip, versions};
pub use process::{Finished, Running, wait_until};
pub use profile::{Marker, Profile, Stack, waits_of};
pub use report::{assert_self_ms, row, row_names};
pub use stacks::Frame;

/// Asserts that a time in milliseconds is within a share of what it should be.
#[track_caller]
pub fn assert_near(what: &str, got: f64, expected: f64, tolerance: f64) {
    assert!(
        (got - expected).abs() <= expected * tolerance,
        "{what}: {got:.1} ms, not {expected:.1} ± {tolerance}"
    );
}

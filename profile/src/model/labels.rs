//! The frames in square brackets, which say what is not known and why.

/// Time in the kernel, which an ordinary user may not sample.
pub const KERNEL: &str = "[kernel]";
/// An estimated share of the time that the kernel charges outside any process's own clock.
pub const START_AND_EXIT: &str = "[process start and exit]";
/// Time whose samples were dropped.
pub const LOST: &str = "[lost samples]";
/// Time on which no sample fell.
pub const NOT_SAMPLED: &str = "[not sampled]";
/// Time that the kernel charged to a run, and that belongs to no known program. Its track has this name too.
pub const UNACCOUNTED: &str = "[unaccounted]";
/// The leaf of blocked time.
pub const OFF_CPU: &str = "[off-cpu]";
/// The root of a stack whose real root was not reached.
pub const TRUNCATED: &str = "[truncated]";
/// Code in anonymous memory that no runtime described.
pub const GENERATED: &str = "[generated code]";
/// An address in no known mapping, or frames that could not be found.
pub const UNKNOWN: &str = "[unknown]";
/// The JVM's own name for the code that runs any interpreted method.
pub const JAVA_INTERPRETER: &str = "Interpreter";
/// Starts the name of a test that its runner tells: libtest in its table, or pytest and unittest in their memory.
pub const TEST: &str = "[test] ";

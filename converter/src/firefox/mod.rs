//! The Firefox Profiler's processed format.

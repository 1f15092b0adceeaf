//! Drives the `forkprof` binary on fixtures built from source.

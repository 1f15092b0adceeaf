//! The integration tests. They are one program, so that they are linked once.
//! `scripts/test --test cases launch::` runs the cases of one file.

mod accounting;
mod advice;
mod bench;
mod compare;
mod containers;
mod control;
mod deep_stacks;
mod elapsed;
mod export;
mod faults;
mod formats;
mod go;
mod hidden_code;
mod images;
mod import;
mod jit;
mod launch;
mod layouts;
mod loader;
mod outputs;
mod privileges;
mod python;
mod report;
mod runtimes;
mod sampling;
mod signals;
mod suites;
mod tree;
mod unwinding;
mod verbose;
mod viewer;
mod waits;

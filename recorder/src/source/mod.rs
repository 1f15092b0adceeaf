//! Where records come from: a live recording, or a file that `perf record` wrote.

pub mod live;
mod mapped_file;
mod order;
pub mod perf_data;

//! File snapshots: private copies of files that may be rewritten, all kept in one memfd.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::memfd::{MFdFlags, memfd_create};

/// The most that the snapshots alive at one time may take.
const BUDGET: u64 = 512 << 20;
/// Snapshots start on a page boundary of any architecture, so that freeing one frees whole pages.
const ALIGNMENT: u64 = 64 << 10;
const CHUNK: u64 = 64 << 10;

static STORE: LazyLock<Option<File>> =
    LazyLock::new(|| memfd_create(c"forkprof-images", MFdFlags::MFD_CLOEXEC).ok().map(File::from));
static NEXT_OFFSET: AtomicU64 = AtomicU64::new(0);
static IN_USE: AtomicU64 = AtomicU64::new(0);

pub(super) struct Snapshot {
    store: &'static File,
    start: u64,
    size: u64,
}

impl Snapshot {
    /// `None` if the budget is spent or the file is shorter than `size`.
    pub fn of(file: &File, size: u64) -> Option<Self> {
        let store = STORE.as_ref()?;
        let within_budget = |used: u64| used.checked_add(size).filter(|&sum| sum <= BUDGET);
        IN_USE.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within_budget).ok()?;
        let start = NEXT_OFFSET.fetch_add(size.next_multiple_of(ALIGNMENT), Ordering::Relaxed);
        let snapshot = Self { store, start, size };
        let mut buffer = vec![0; size.min(CHUNK) as usize];
        for offset in (0..size).step_by(CHUNK as usize) {
            let chunk = &mut buffer[..(size - offset).min(CHUNK) as usize];
            file.read_exact_at(chunk, offset).ok()?;
            store.write_all_at(chunk, start + offset).ok()?;
        }
        Some(snapshot)
    }

    /// The file that holds the snapshot, and where in it the snapshot starts.
    pub fn location(&self) -> (&File, u64) {
        (self.store, self.start)
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        let length = self.size.next_multiple_of(ALIGNMENT);
        // A failure only keeps the pages until the recorder exits.
        let _ = fallocate(self.store, punch, self.start as i64, length as i64);
        IN_USE.fetch_sub(self.size, Ordering::Relaxed);
    }
}

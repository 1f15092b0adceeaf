//! Reused byte buffers, so that copying samples out of a ring allocates nothing.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

#[derive(Default)]
pub(crate) struct Pool {
    free: Mutex<Vec<Vec<u8>>>,
    lent: AtomicUsize,
}

/// Goes back to its pool when dropped.
#[derive(Default)]
pub(crate) struct Buffer {
    pub bytes: Vec<u8>,
    pool: Option<Arc<Pool>>,
}

impl Pool {
    pub const BUFFER_SIZE: usize = 256 << 10;

    pub fn lend(self: &Arc<Self>) -> Buffer {
        let mut buffer = self.lend_used();
        buffer.bytes.clear();
        buffer
    }

    /// Still holds what its last user left, so that reading into it needs no zeroing first.
    pub fn lend_used(self: &Arc<Self>) -> Buffer {
        self.lent.fetch_add(1, Ordering::Relaxed);
        let reused = self.free.lock().ok().and_then(|mut free| free.pop());
        Buffer {
            bytes: reused.unwrap_or_else(|| Vec::with_capacity(Self::BUFFER_SIZE)),
            pool: Some(self.clone()),
        }
    }

    pub fn bytes_lent(&self) -> usize {
        self.lent.load(Ordering::Relaxed) * Self::BUFFER_SIZE
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, pool: None }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(pool) = &self.pool
            && let Ok(mut free) = pool.free.lock()
        {
            free.push(std::mem::take(&mut self.bytes));
            pool.lent.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

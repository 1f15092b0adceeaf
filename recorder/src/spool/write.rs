//! Appends events to a spool.

use std::io::{self, Write};

use super::{BLOCK_SIZE, MAGIC, VERSION, checksum};
use crate::event::Event;

const BLOCK_HEADER_SIZE: usize = 8;

pub struct SpoolWriter<W> {
    file: W,
    /// Room for a block's header, and the events since the last block.
    block: Vec<u8>,
    blocks: u64,
}

impl<W: Write> SpoolWriter<W> {
    pub fn new(mut file: W) -> io::Result<Self> {
        file.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        Ok(Self { file, block: vec![0; BLOCK_HEADER_SIZE], blocks: 0 })
    }

    pub fn append(&mut self, event: &Event) -> io::Result<()> {
        postcard::to_io(event, &mut self.block).map_err(io::Error::other)?;
        if self.block.len() >= BLOCK_SIZE { self.flush() } else { Ok(()) }
    }

    /// Hands the events so far to the kernel, where they outlive this process.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.block.len() > BLOCK_HEADER_SIZE { self.write_block() } else { Ok(()) }
    }

    /// Marks the spool as whole, with an empty block.
    pub fn finish(mut self) -> io::Result<W> {
        self.flush()?;
        self.write_block()?;
        Ok(self.file)
    }

    fn write_block(&mut self) -> io::Result<()> {
        let (header, payload) = self.block.split_at_mut(BLOCK_HEADER_SIZE);
        header[..4].copy_from_slice(&(payload.len() as u32).to_le_bytes());
        header[4..].copy_from_slice(&checksum(self.blocks, payload).to_le_bytes());
        self.file.write_all(&self.block)?;
        self.block.truncate(BLOCK_HEADER_SIZE);
        self.blocks += 1;
        Ok(())
    }
}

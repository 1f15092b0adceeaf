//! The memory of another process, as the readers of runtimes see it.

/// Whatever comes from here is untrusted: the process may be changing it, or may have made it up.
pub(crate) trait Memory {
    /// Fills `bytes` from `address` on. `None` if any of it cannot be read.
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()>;
}

/// Each of these reads the field at `offset` in the structure at `base`.
impl dyn Memory + '_ {
    pub fn field<const N: usize>(&mut self, base: u64, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read(base.checked_add(offset)?, &mut bytes).map(|()| bytes)
    }

    pub fn u8(&mut self, base: u64, offset: u64) -> Option<u8> {
        self.field(base, offset).map(u8::from_le_bytes)
    }

    pub fn u16(&mut self, base: u64, offset: u64) -> Option<u16> {
        self.field(base, offset).map(u16::from_le_bytes)
    }

    pub fn u32(&mut self, base: u64, offset: u64) -> Option<u32> {
        self.field(base, offset).map(u32::from_le_bytes)
    }

    pub fn u64(&mut self, base: u64, offset: u64) -> Option<u64> {
        self.field(base, offset).map(u64::from_le_bytes)
    }

    /// The caller must have bounded `length`.
    pub fn append(&mut self, base: u64, offset: u64, length: usize, to: &mut Vec<u8>) -> Option<()> {
        let start = to.len();
        to.resize(start + length, 0);
        self.read(base.checked_add(offset)?, &mut to[start..])
    }

    /// The text before the next NUL, if that comes within 256 bytes.
    pub fn c_string(&mut self, address: u64) -> Option<String> {
        let mut text = Vec::new();
        for offset in 0..256 {
            match self.u8(address, offset)? {
                0 => return String::from_utf8(text).ok(),
                byte => text.push(byte),
            }
        }
        None
    }
}

/// Memory for tests and the fuzzer. Addresses wrap around, so that every pointer leads somewhere.
pub(crate) struct Wrapping<'a>(pub &'a [u8]);

impl Memory for Wrapping<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        let start = address.checked_rem(self.0.len() as u64)? as usize;
        self.0.get(start..start + bytes.len()).map(|found| bytes.copy_from_slice(found))
    }
}

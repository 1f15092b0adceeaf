//! Kernel symbols, sorted by address.

use std::sync::Arc;

/// The list gives no sizes. Past this distance, code is taken to be something that the list lacks.
const MAX_FUNCTION_SIZE: u64 = 128 << 10;
const PAGE_SIZE: u64 = 4096;
pub const CORE: u16 = u16::MAX;

/// A function of the kernel.
#[derive(Debug, PartialEq)]
pub struct KernelSymbol {
    pub name: Arc<str>,
    /// `None` outside loadable modules.
    pub module: Option<Arc<str>>,
}

#[derive(Default, Debug, PartialEq)]
pub struct Table {
    pub entries: Vec<Entry>,
    pub names: String,
    pub modules: Vec<Arc<str>>,
}

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub address: u64,
    pub name_start: u32,
    /// 0 for a symbol that is no function, and only ends the one before it.
    pub name_length: u16,
    /// An index into `modules`, or `CORE`.
    pub module: u16,
}

impl Table {
    /// Whether a symbol comes after the address, and none is missing before it.
    pub fn encloses(&self, address: u64) -> bool {
        matches!(&self.entries[..], [first, .., last] if self.modules.is_empty() && (first.address..last.address).contains(&address))
    }

    pub fn find(&self, address: u64) -> Option<KernelSymbol> {
        let after = self.entries.partition_point(|entry| entry.address <= address);
        let start = self.entries[..after].last()?.address;
        let aliases = self.entries[..after].iter().rev().take_while(|entry| entry.address == start);
        let (entry, name) =
            aliases.filter_map(|entry| Some((entry, self.name(entry)?))).min_by_key(|(_, name)| {
                let marks_section =
                    name.ends_with("_text_start") || matches!(*name, "_text" | "_stext" | "_sinittext");
                (marks_section, name.len() - name.trim_start_matches('_').len(), name.len())
            })?;
        let is_last_of_module = self.entries.get(after).is_none_or(|next| next.module != entry.module);
        let reach = if is_last_of_module { PAGE_SIZE - start % PAGE_SIZE } else { MAX_FUNCTION_SIZE };
        let module = self.modules.get(usize::from(entry.module)).cloned();
        (address.wrapping_sub(start) < reach).then(|| KernelSymbol { name: name.into(), module })
    }

    fn name(&self, entry: &Entry) -> Option<&str> {
        self.names
            .get(entry.name_start as usize..)?
            .get(..entry.name_length.into())
            .filter(|name| !name.is_empty())
    }
}

//! Names for kernel addresses, from `/proc/kallsyms`.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::Arc;

/// The list gives no sizes. Past this distance, code is taken to be something that the list lacks.
const MAX_FUNCTION_SIZE: u64 = 128 << 10;
const PAGE_SIZE: u64 = 4096;

/// The kernel formats the list as it is read, which is slow, so it is read only as far as needed.
pub(crate) struct KernelSymbols {
    list: List,
    /// Sorted by address. The kernel lists its own symbols in order, and then those of modules in any.
    entries: Vec<Entry>,
    names: String,
    modules: Vec<Arc<str>>,
}

enum List {
    Unopened,
    Open(Box<dyn BufRead + Send>),
    Finished,
}

struct Entry {
    address: u64,
    name_start: u32,
    /// 0 for a symbol that is no function, and only ends the one before it.
    name_length: u16,
    /// An index into `modules`, or `CORE`.
    module: u16,
}

const CORE: u16 = u16::MAX;

impl KernelSymbols {
    pub fn new() -> Self {
        Self { list: List::Unopened, entries: Vec::new(), names: String::new(), modules: Vec::new() }
    }

    /// The function's name and its module. `None` also if the kernel hides its addresses.
    pub fn resolve(&mut self, address: u64) -> Option<(Arc<str>, Option<Arc<str>>)> {
        self.read_past(address);
        let after = self.entries.partition_point(|entry| entry.address <= address);
        let start = self.entries[..after].last()?.address;
        let aliases = self.entries[..after].iter().rev().take_while(|entry| entry.address == start);
        let entry = aliases.filter(|entry| entry.name_length != 0).min_by_key(|entry| {
            let name = self.name(entry);
            let marks_section =
                name.ends_with("_text_start") || matches!(name, "_text" | "_stext" | "_sinittext");
            (marks_section, name.len() - name.trim_start_matches('_').len(), name.len())
        })?;
        let is_last_of_module = self.entries.get(after).is_none_or(|next| next.module != entry.module);
        let reach = if is_last_of_module { PAGE_SIZE - start % PAGE_SIZE } else { MAX_FUNCTION_SIZE };
        let module = self.modules.get(usize::from(entry.module)).cloned();
        (address - start < reach).then(|| (self.name(entry).into(), module))
    }

    fn name(&self, entry: &Entry) -> &str {
        &self.names[entry.name_start as usize..][..entry.name_length.into()]
    }

    fn read_past(&mut self, address: u64) {
        let mut list = match std::mem::replace(&mut self.list, List::Finished) {
            List::Open(list) => list,
            List::Finished => return,
            List::Unopened => match File::open("/proc/kallsyms") {
                Ok(file) => Box::new(BufReader::new(file)),
                Err(_) => return,
            },
        };
        let mut line = String::new();
        loop {
            if let [first, .., last] = &self.entries[..]
                && self.modules.is_empty()
                && (first.address..last.address).contains(&address)
            {
                self.list = List::Open(list);
                return;
            }
            line.clear();
            if !matches!(list.read_line(&mut line), Ok(1..)) || self.add(&line).is_none() {
                self.entries.sort_by_key(|entry| entry.address);
                return;
            }
        }
    }

    /// `None` if there is no use in reading on.
    fn add(&mut self, line: &str) -> Option<()> {
        let mut fields = line.split_ascii_whitespace();
        let address = u64::from_str_radix(fields.next()?, 16).ok()?;
        let (kind, name) = (fields.next()?, fields.next()?);
        let is_code = matches!(kind, "t" | "T" | "w" | "W");
        if is_code && address == 0 {
            return None;
        }
        let ends_code = matches!(name, "_etext" | "_einittext") || name.ends_with("_text_end");
        let is_function = is_code && !ends_code;
        let follows_function = self.entries.last().is_some_and(|last| last.name_length != 0);
        let is_padding = name.starts_with("__pfx_") || name.starts_with("__cfi_") || name.starts_with('$');
        if is_padding || !is_function && !follows_function {
            return Some(());
        }
        let module = fields.next().map_or(CORE, |module| {
            let module = module.trim_matches(['[', ']']);
            if self.modules.last().is_none_or(|last| &**last != module) {
                self.modules.push(module.into());
            }
            (self.modules.len() - 1) as u16
        });
        let name = if is_function { name } else { "" };
        let (name_start, name_length) = (self.names.len().try_into().ok()?, name.len().try_into().ok()?);
        self.entries.push(Entry { address, name_start, name_length, module });
        self.names.push_str(name);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str = "\
0000000000000000 A fixed_percpu_data
ffffffff81000000 T _stext
ffffffff81000000 T startup_64
ffffffff810000f0 T __pfx_schedule
ffffffff81000100 T __sched_text_start
ffffffff81000100 T schedule
ffffffff81000200 t last
ffffffff81000300 T _etext
ffffffff82000000 D jiffies
ffffffffc0002100 t ext4_write\t[ext4]
ffffffffc0002000 t ext4_read\t[ext4]
ffffffffc0000000 t tun_poll\t[tun]
";

    fn symbols(list: &'static str) -> KernelSymbols {
        KernelSymbols { list: List::Open(Box::new(list.as_bytes())), ..KernelSymbols::new() }
    }

    #[test]
    fn the_list_is_read_only_as_far_as_needed() {
        let mut symbols = symbols(LIST);
        assert_eq!(symbols.resolve(0xffffffff81000010), Some(("startup_64".into(), None)));
        assert!(!symbols.names.contains("last"));
        assert_eq!(symbols.resolve(0xffffffff81000100), Some(("schedule".into(), None)));
    }

    #[test]
    fn modules_are_named_in_any_order() {
        let mut symbols = symbols(LIST);
        assert_eq!(symbols.resolve(0xffffffffc0002010), Some(("ext4_read".into(), Some("ext4".into()))));
        assert_eq!(symbols.resolve(0xffffffffc0000010), Some(("tun_poll".into(), Some("tun".into()))));
        assert_eq!(symbols.resolve(0xffffffff810002ff), Some(("last".into(), None)));
    }

    #[test]
    fn addresses_outside_any_function_have_no_name() {
        for address in [0x10, 0xffffffff81000300, 0xffffffffc0001000, 0xffffffffc0100000] {
            assert_eq!(symbols(LIST).resolve(address), None, "{address:x}");
        }
    }

    #[test]
    fn hidden_addresses_give_no_name() {
        let mut symbols = symbols("0000000000000000 T _stext\n0000000000000000 T schedule\n");
        assert_eq!(symbols.resolve(0xffffffff81000100), None);
        assert_eq!(symbols.resolve(0), None);
    }
}

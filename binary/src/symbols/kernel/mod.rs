//! Names for kernel addresses, from `/proc/kallsyms`.

mod cache;
mod table;

use std::fs::File;
use std::io::{BufRead, BufReader};

use cache::Cache;
pub use table::KernelSymbol;
use table::{CORE, Entry, Table};

/// The kernel formats the list as it is read, which is slow, so it is read only as far as needed.
pub struct KernelSymbols {
    /// `None` once it has been read. The kernel lists its own symbols in order, and then those of modules in any.
    list: Option<Box<dyn BufRead>>,
    listed: Table,
    has_passed_core: bool,
    cached: Table,
}

impl KernelSymbols {
    /// `boot_id` tells this boot from all others.
    pub fn new(boot_id: String) -> Self {
        let list =
            File::open("/proc/kallsyms").ok().map(|file| Box::new(BufReader::new(file)) as Box<dyn BufRead>);
        Self::from_list(list, Cache::of_boot(boot_id))
    }

    fn from_list(list: Option<Box<dyn BufRead>>, cache: Option<Cache>) -> Self {
        let mut symbols =
            Self { list, listed: Table::default(), has_passed_core: false, cached: Table::default() };
        symbols.read_until(|symbols| !symbols.listed.entries.is_empty());
        if symbols.listed.entries.is_empty() {
            log::info!("the kernel's functions are unnamed, as /proc/kallsyms shows this user no addresses");
        }
        if let (Some(cache), Some(first)) = (cache, symbols.listed.entries.first()) {
            match cache.load(first.address) {
                Some(cached) => {
                    log::debug!("the kernel's symbols come from the cache {:?}", cache.path);
                    symbols.cached = cached;
                }
                None => {
                    symbols.read_until(|symbols| symbols.has_passed_core);
                    if symbols.has_passed_core && symbols.listed.modules.is_empty() {
                        cache.store(&symbols.listed);
                    }
                }
            }
        }
        symbols
    }

    /// `None` also if the kernel hides its addresses.
    pub fn resolve(&mut self, address: u64) -> Option<KernelSymbol> {
        if self.cached.encloses(address) {
            return self.cached.find(address);
        }
        self.read_until(|symbols| symbols.listed.encloses(address));
        self.listed.find(address)
    }

    fn read_until(&mut self, is_enough: impl Fn(&Self) -> bool) {
        let Some(mut list) = self.list.take() else { return };
        let mut line = String::new();
        while !is_enough(self) {
            line.clear();
            if !matches!(list.read_line(&mut line), Ok(1..)) || self.add(&line).is_none() {
                return self.listed.entries.sort_by_key(|entry| entry.address);
            }
        }
        self.list = Some(list);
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
        self.has_passed_core |= name == "_etext";
        let table = &mut self.listed;
        let ends_code = matches!(name, "_etext" | "_einittext") || name.ends_with("_text_end");
        let is_function = is_code && !ends_code;
        let follows_function = table.entries.last().is_some_and(|last| last.name_length != 0);
        let is_padding = name.starts_with("__pfx_") || name.starts_with("__cfi_") || name.starts_with('$');
        if is_padding || !is_function && !follows_function {
            return Some(());
        }
        let module = fields.next().map_or(CORE, |module| {
            let module = module.trim_matches(['[', ']']);
            if table.modules.last().is_none_or(|last| &**last != module) {
                table.modules.push(module.into());
            }
            (table.modules.len() - 1) as u16
        });
        let name = if is_function { name } else { "" };
        let (name_start, name_length) = (table.names.len().try_into().ok()?, name.len().try_into().ok()?);
        table.entries.push(Entry { address, name_start, name_length, module });
        table.names.push_str(name);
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

    fn symbol(name: &str, module: Option<&str>) -> Option<KernelSymbol> {
        Some(KernelSymbol { name: name.into(), module: module.map(Into::into) })
    }

    fn symbols(list: &'static str) -> KernelSymbols {
        KernelSymbols::from_list(Some(Box::new(list.as_bytes())), None)
    }

    #[test]
    fn the_list_is_read_only_as_far_as_needed() {
        let mut symbols = symbols(LIST);
        assert_eq!(symbols.resolve(0xffffffff81000010), symbol("startup_64", None));
        assert!(!symbols.listed.names.contains("last"));
        assert_eq!(symbols.resolve(0xffffffff81000100), symbol("schedule", None));
    }

    #[test]
    fn modules_are_named_in_any_order() {
        let mut symbols = symbols(LIST);
        assert_eq!(symbols.resolve(0xffffffffc0002010), symbol("ext4_read", Some("ext4")));
        assert_eq!(symbols.resolve(0xffffffffc0000010), symbol("tun_poll", Some("tun")));
        assert_eq!(symbols.resolve(0xffffffff810002ff), symbol("last", None));
    }

    #[test]
    fn addresses_outside_any_function_have_no_name() {
        for address in [0x10, 0xffffffff81000300, 0xffffffffc0001000, 0xffffffffc0100000] {
            assert_eq!(symbols(LIST).resolve(address), None, "{address:x}");
        }
    }

    #[test]
    fn the_cache_serves_the_core_of_its_own_boot_and_only_when_whole() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/cache");
        let open = |boot_id: &str| {
            KernelSymbols::from_list(
                Some(Box::new(LIST.as_bytes())),
                Some(Cache { path: path.clone(), boot_id: boot_id.into() }),
            )
        };
        let (first, mut second) = (open("one"), open("one"));
        assert_eq!(second.cached, first.listed);
        assert_eq!(second.resolve(0xffffffff81000200), symbol("last", None));
        assert_eq!(second.listed.entries.len(), 1);
        assert_eq!(second.resolve(0xffffffffc0000010), symbol("tun_poll", Some("tun")));
        assert!(open("two").cached.entries.is_empty());
        let whole = std::fs::read(&path).unwrap();
        for length in 0..whole.len() {
            std::fs::write(&path, &whole[..length]).unwrap();
            assert!(open("two").cached.entries.is_empty());
        }
    }

    #[test]
    fn hidden_addresses_give_no_name() {
        let mut symbols = symbols("0000000000000000 T _stext\n0000000000000000 T schedule\n");
        assert_eq!(symbols.resolve(0xffffffff81000100), None);
        assert_eq!(symbols.resolve(0), None);
    }
}

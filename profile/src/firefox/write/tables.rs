//! The model's times, libraries and categories, as the crate takes them.

use std::sync::Arc;

use debugid::DebugId;
use fxprof_processed_profile as fx;
use rustc_hash::FxHashMap;

use crate::model::{Category, Counted, Library, Tier};

pub fn timestamp(ns: u64) -> fx::Timestamp {
    fx::Timestamp::from_nanos_since_reference(ns)
}

/// In milliseconds or events.
pub fn weight(counted: Option<&Counted>, ns: u64) -> f64 {
    counted.map_or(ns as f64 / 1e6, |counted| counted.events(ns as f64))
}

pub fn library_info(library: &Library, symbols: Vec<fx::Symbol>) -> fx::LibraryInfo {
    let mut guid = [0; 16];
    for (to, from) in guid.iter_mut().zip(&library.build_id) {
        *to = *from;
    }
    fx::LibraryInfo {
        name: library.name.clone(),
        debug_name: library.name.clone(),
        path: library.path.clone(),
        debug_path: library.path.clone(),
        debug_id: DebugId::from_guid_age(&guid, 0).unwrap_or_default(),
        code_id: Some(library.code_id()).filter(|id| !id.is_empty()),
        arch: None,
        symbol_table: Some(Arc::new(fx::SymbolTable::new(symbols))),
    }
}

pub fn add_categories(file: &mut fx::Profile) -> FxHashMap<Category, fx::CategoryPairHandle> {
    use fx::CategoryColor as Colour;
    let mut handles = FxHashMap::default();
    for category in Category::ALL {
        let colour = match category {
            Category::Other => None,
            Category::User => Some(Colour::Yellow),
            Category::Kernel => Some(Colour::Orange),
            Category::JavaScript(_) => Some(Colour::Green),
            Category::Python => Some(Colour::Blue),
            Category::Java => Some(Colour::LightGreen),
            Category::DotNet => Some(Colour::Magenta),
            Category::Jit => Some(Colour::Purple),
            Category::NoStack => Some(Colour::Brown),
            Category::OffCpu => Some(Colour::LightBlue),
        };
        let handle =
            colour.map_or(fx::CategoryHandle::OTHER, |colour| file.add_category(category.name(), colour));
        handles.insert(category, handle.into());
        for tier in Tier::ALL.into_iter().skip(1).filter(|_| matches!(category, Category::JavaScript(_))) {
            handles.insert(Category::JavaScript(tier), file.add_subcategory(handle, tier.name()));
        }
    }
    handles
}

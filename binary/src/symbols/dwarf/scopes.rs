//! The functions of one unit, and the calls inlined into them.

use std::ops::Range;
use std::sync::Arc;

use gimli::{Abbreviation, AttributeValue, EntriesRaw, UnitOffset};
use rustc_hash::FxHashMap;

use super::file::{Reference, Unit};
use super::range_map::RangeMap;
use crate::symbols::code::Code;
use crate::symbols::paged::Paged;

const MAX_INLINE_DEPTH: usize = 256;
/// Entries can share a list of ranges, so a small file could otherwise claim any number of them.
const MAX_RANGES: usize = 1 << 22;

pub(super) struct Scopes {
    unit: Unit,
    /// The offset of each function's entry.
    functions: RangeMap<usize>,
    /// By function, in the order of the entries, so that a caller comes before its callees.
    inlined: FxHashMap<usize, Box<[Inlined]>>,
    names: FxHashMap<Reference, Option<Arc<str>>>,
}

/// One range of one inlined call.
#[derive(Clone)]
pub(super) struct Inlined {
    addresses: Range<u64>,
    /// 0 for a call in the real function.
    depth: u32,
    pub callee: Reference,
    pub call_file: Option<u32>,
    pub call_line: u32,
}

/// The attributes that matter in an entry that has code.
#[derive(Default)]
pub(super) struct Scope {
    low: Option<AttributeValue<Paged>>,
    high: Option<AttributeValue<Paged>>,
    list: Option<AttributeValue<Paged>>,
    origin: Option<Reference>,
    call_file: Option<u32>,
    call_line: u32,
}

impl Scopes {
    pub fn new(unit: Unit, code: &Code) -> Self {
        let functions = functions(&unit, code).unwrap_or_default().into();
        Self { unit, functions, inlined: FxHashMap::default(), names: FxHashMap::default() }
    }

    /// Each function that covers `address`: the start of that range of it, and its entry.
    pub fn functions_at(&self, address: u64) -> impl Iterator<Item = (u64, usize)> {
        self.functions.covering(address).map(|(range, &entry)| (range.start, entry))
    }

    /// The calls inlined into `function` at `address`, outermost first.
    pub fn inlined_at(&mut self, function: usize, address: u64) -> Vec<Inlined> {
        let read = || inlined_calls(&self.unit, function).unwrap_or_default().into();
        let mut chain = Vec::new();
        for call in self.inlined.entry(function).or_insert_with(read).iter() {
            if call.addresses.contains(&address) && call.depth as usize == chain.len() {
                chain.push(call.clone());
            }
        }
        chain
    }

    pub fn name_of(&mut self, function: Reference) -> Option<Arc<str>> {
        self.names.entry(function).or_insert_with(|| self.unit.name_of(function)).clone()
    }
}

fn functions(unit: &Unit, code: &Code) -> Option<Vec<(Range<u64>, usize)>> {
    let mut found = Vec::new();
    let mut ranges_seen = 0;
    let mut entries = unit.parsed.entries_raw(None).ok()?;
    while !entries.is_empty() && ranges_seen < MAX_RANGES {
        let offset = entries.next_offset().0;
        let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
        if abbreviation.tag() == gimli::DW_TAG_subprogram && has_code(abbreviation) {
            for range in Scope::read(&mut entries, abbreviation)?.ranges(unit.view()) {
                ranges_seen += 1;
                found.extend(code.contains(range.start).then_some((range, offset)));
            }
        } else {
            entries.skip_attributes(abbreviation.attributes()).ok()?;
        }
    }
    Some(found)
}

fn inlined_calls(unit: &Unit, function: usize) -> Option<Vec<Inlined>> {
    let mut entries = unit.parsed.entries_raw(Some(UnitOffset(function))).ok()?;
    let abbreviation = entries.read_abbreviation().ok()??;
    entries.skip_attributes(abbreviation.attributes()).ok()?;
    let mut found = Vec::new();
    // The depths, in the tree of entries, of the calls and of any nested function around this entry.
    let mut callers: Vec<isize> = Vec::new();
    let mut nested_function = None;
    while entries.next_depth() > 0 && found.len() < MAX_RANGES {
        let tree_depth = entries.next_depth();
        let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
        callers.truncate(callers.partition_point(|&caller| caller < tree_depth));
        nested_function = nested_function
            .filter(|&nested| nested < tree_depth)
            .or((abbreviation.tag() == gimli::DW_TAG_subprogram).then_some(tree_depth));
        let is_call = abbreviation.tag() == gimli::DW_TAG_inlined_subroutine && nested_function.is_none();
        if !is_call || callers.len() == MAX_INLINE_DEPTH {
            entries.skip_attributes(abbreviation.attributes()).ok()?;
            continue;
        }
        let scope = Scope::read(&mut entries, abbreviation)?;
        if let Some(callee) = scope.origin {
            let Scope { call_file, call_line, .. } = scope;
            let depth = callers.len() as u32;
            let ranges = scope.ranges(unit.view());
            found.extend(ranges.map(|addresses| Inlined { addresses, depth, callee, call_file, call_line }));
        }
        callers.push(tree_depth);
    }
    Some(found)
}

fn has_code(abbreviation: &Abbreviation) -> bool {
    abbreviation
        .attributes()
        .iter()
        .any(|spec| matches!(spec.name(), gimli::DW_AT_low_pc | gimli::DW_AT_ranges))
}

impl Scope {
    pub fn of_root(unit: &gimli::Unit<Paged>) -> Option<Self> {
        let mut entries = unit.entries_raw(None).ok()?;
        let abbreviation = entries.read_abbreviation().ok()??;
        Self::read(&mut entries, abbreviation)
    }

    fn read(entries: &mut EntriesRaw<'_, Paged>, abbreviation: &Abbreviation) -> Option<Self> {
        let mut scope = Self::default();
        for &spec in abbreviation.attributes() {
            let attribute = entries.read_attribute(spec).ok()?;
            let number = || u32::try_from(attribute.udata_value()?).ok();
            match spec.name() {
                gimli::DW_AT_low_pc => scope.low = Some(attribute.value()),
                gimli::DW_AT_high_pc => scope.high = Some(attribute.value()),
                gimli::DW_AT_ranges => scope.list = Some(attribute.value()),
                gimli::DW_AT_abstract_origin => scope.origin = Reference::from_value(attribute.value()),
                gimli::DW_AT_call_file => scope.call_file = number(),
                gimli::DW_AT_call_line => scope.call_line = number().unwrap_or(0),
                _ => {}
            }
        }
        Some(scope)
    }

    pub fn ranges(self, unit: gimli::UnitRef<'_, Paged>) -> impl Iterator<Item = Range<u64>> + use<> {
        let single = self.low.zip(self.high).and_then(|(low, high)| {
            let start = unit.attr_address(low).ok()??;
            match high {
                AttributeValue::Udata(size) => Some(start..start.checked_add(size)?),
                end => Some(start..unit.attr_address(end).ok()??),
            }
        });
        let mut list = self.list.and_then(|list| unit.attr_ranges(list).ok()?);
        let listed = std::iter::from_fn(move || list.as_mut()?.next().ok()?);
        single.into_iter().chain(listed.map(|range| range.begin..range.end))
    }
}

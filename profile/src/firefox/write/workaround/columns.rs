//! Overwrites the made-up columns, and those that the crate leaves empty, as it serialises them.

use rustc_hash::FxHashMap;
use serde::Serialize;
use serde::ser::{Error, SerializeMap, SerializeSeq, Serializer};
use serde_json::{Map, Value, json};

use super::placeholders::{ThreadRows, split_function_key};
use super::rewrite::{Rule, rewritten};
use crate::firefox::write::tables::weight;
use crate::model::Profile;

/// `threads` are in the order of the file.
pub fn corrected<'a>(
    file: &'a fxprof_processed_profile::Profile,
    profile: &'a Profile,
    threads: &'a [ThreadRows<'a>],
    more_meta: &'a Map<String, Value>,
) -> impl Serialize {
    rewritten(file, Root { profile, threads, more_meta })
}

struct Root<'a> {
    profile: &'a Profile,
    threads: &'a [ThreadRows<'a>],
    more_meta: &'a Map<String, Value>,
}

impl Rule for Root<'_> {
    fn entry<M: SerializeMap>(
        &mut self,
        map: &mut M,
        key: &str,
        value: &(impl Serialize + ?Sized),
    ) -> Result<(), M::Error> {
        match key {
            "meta" => map.serialize_entry(key, &rewritten(value, Meta(self.more_meta))),
            "threads" => map.serialize_entry(key, &rewritten(value, Root { ..*self })),
            _ => map.serialize_entry(key, value),
        }
    }

    fn element<S: SerializeSeq>(
        &mut self,
        sequence: &mut S,
        value: &(impl Serialize + ?Sized),
    ) -> Result<(), S::Error> {
        let rows = self.threads.split_off_first().ok_or_else(|| S::Error::custom("a thread has no rows"))?;
        sequence.serialize_element(&rewritten(
            value,
            Thread { profile: self.profile, rows, functions: Value::Null },
        ))
    }
}

struct Meta<'a>(&'a Map<String, Value>);

impl Rule for Meta<'_> {
    fn after_entries<M: SerializeMap>(&mut self, map: &mut M) -> Result<(), M::Error> {
        self.0.iter().try_for_each(|(key, value)| map.serialize_entry(key, value))
    }
}

struct Thread<'a> {
    profile: &'a Profile,
    rows: &'a ThreadRows<'a>,
    /// Held back until the strings are known, to which the names of files are added.
    functions: Value,
}

impl Rule for Thread<'_> {
    fn entry<M: SerializeMap>(
        &mut self,
        map: &mut M,
        key: &str,
        value: &(impl Serialize + ?Sized),
    ) -> Result<(), M::Error> {
        let copy = || serde_json::to_value(value).map_err(M::Error::custom);
        match key {
            "frameTable" => {
                map.serialize_entry(key, &rewritten(value, Frames { profile: self.profile, rows: self.rows }))
            }
            "nativeSymbols" => map.serialize_entry(key, &symbols(&copy()?, self.rows)),
            "samples" => map
                .serialize_entry(key, &rewritten(value, Samples { profile: self.profile, rows: self.rows })),
            "funcTable" => copy().map(|functions| self.functions = functions),
            "stringArray" => {
                let mut strings: Vec<String> = serde_json::from_value(copy()?).map_err(M::Error::custom)?;
                self.functions["fileName"] = move_files_out(&self.functions["name"], &mut strings);
                map.serialize_entry("funcTable", &self.functions)?;
                map.serialize_entry(key, &strings)
            }
            _ => map.serialize_entry(key, value),
        }
    }
}

/// Leaves each function's key as its plain name, and gives the column of files.
fn move_files_out(keys: &Value, strings: &mut Vec<String>) -> Value {
    let keys: Vec<usize> =
        keys.as_array().into_iter().flatten().map(|key| key.as_u64().unwrap_or(0) as usize).collect();
    let mut files: FxHashMap<String, usize> = FxHashMap::default();
    let mut file_of = |&key: &usize| {
        let file = split_function_key(&strings[key]).1?.to_owned();
        Some(*files.entry(file).or_insert_with_key(|file| {
            strings.push(file.clone());
            strings.len() - 1
        }))
    };
    let column: Value = keys.iter().map(&mut file_of).collect();
    for key in keys {
        let length = split_function_key(&strings[key]).0.len();
        strings[key].truncate(length);
    }
    column
}

struct Frames<'a> {
    profile: &'a Profile,
    rows: &'a ThreadRows<'a>,
}

impl Rule for Frames<'_> {
    fn entry<M: SerializeMap>(
        &mut self,
        map: &mut M,
        key: &str,
        value: &(impl Serialize + ?Sized),
    ) -> Result<(), M::Error> {
        let frames = self.rows.frames.iter().map(|row| &self.profile.frames[row.frame as usize]);
        match key {
            "address" => {
                map.serialize_entry(key, &Column(frames.map(|frame| frame.address.map_or(-1, i64::from))))
            }
            "inlineDepth" => map.serialize_entry(key, &Column(frames.map(|frame| frame.inline_depth))),
            "line" => map.serialize_entry(key, &Column(frames.map(|frame| frame.line))),
            "nativeSymbol" => {
                map.serialize_entry(key, &Column(self.rows.frames.iter().map(|row| row.symbol)))
            }
            _ => map.serialize_entry(key, value),
        }
    }
}

fn symbols(table: &Value, rows: &ThreadRows) -> Value {
    let column = |key| Vec::from_iter(rows.symbols.iter().map(|row| &table[key][row.crate_row as usize]));
    json!({
        "length": rows.symbols.len(),
        "address": Vec::from_iter(rows.symbols.iter().map(|row| row.address)),
        "functionSize": column("functionSize"),
        "libIndex": column("libIndex"),
        "name": column("name"),
    })
}

struct Samples<'a> {
    profile: &'a Profile,
    rows: &'a ThreadRows<'a>,
}

impl Rule for Samples<'_> {
    fn entry<M: SerializeMap>(
        &mut self,
        map: &mut M,
        key: &str,
        value: &(impl Serialize + ?Sized),
    ) -> Result<(), M::Error> {
        let counted = self.profile.counted();
        match key {
            "weight" => map.serialize_entry(
                key,
                &Column(self.rows.samples.iter().map(|sample| weight(counted, sample.weight_ns))),
            ),
            "threadCPUDelta" if counted.is_some() => Ok(()),
            _ => map.serialize_entry(key, value),
        }
    }
}

struct Column<I>(I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for Column<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

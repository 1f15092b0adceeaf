//! What perf noted about the machine and the recording, in what it calls features.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::counters::Counters;
use super::{text, until_nul};
use crate::cursor::Cursor;
use crate::kernel::records::entries;

const BUILD_IDS: u64 = 2;
const OS_RELEASE: u64 = 4;
const ARCH: u64 = 6;
const CPU_COUNTS: u64 = 7;
const CPU_MODEL: u64 = 8;
const COMMAND_LINE: u64 = 11;
const EVENT_NAMES: u64 = 12;
const SAMPLE_TIMES: u64 = 21;
const DIRECTORY: u64 = 24;
const CLOCK: u64 = 29;

/// perf keeps this much of a build id.
const BUILD_ID_SIZE: usize = 20;
const HAS_BUILD_ID_SIZE: u16 = 1 << 15;

/// Any of it may be missing, as all of it is from a cut file.
#[derive(Default)]
pub(super) struct Facts {
    pub os_release: String,
    pub arch: String,
    pub cpu_model: String,
    pub cpu_count: u32,
    /// The file name of the program that perf launched.
    pub program: Option<String>,
    pub is_directory: bool,
    pub sample_times: Option<Range<u64>>,
    /// One moment, in Unix time and on the recording's clock.
    pub clocks: Option<(u64, u64)>,
    /// By path, as the files were when the recording ended.
    pub build_ids: FxHashMap<Vec<u8>, BuildId>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct BuildId(pub Vec<u8>);

impl BuildId {
    /// Older versions of perf pad a short id with zeros.
    pub fn matches(&self, whole: &[u8]) -> bool {
        let padding = self.0.strip_prefix(&whole[..whole.len().min(BUILD_ID_SIZE)]);
        !whole.is_empty() && padding.is_some_and(|padding| padding.iter().all(|&byte| byte == 0))
    }
}

impl Facts {
    /// `None` for damage.
    pub fn learn(&mut self, feature: u64, bytes: &[u8], counters: &mut Counters) -> Option<()> {
        let fields = &mut Cursor::new(bytes);
        match feature {
            BUILD_IDS => entries(bytes).try_for_each(|entry| self.learn_build_id(&bytes[entry]))?,
            OS_RELEASE => self.os_release = string(fields)?,
            ARCH => self.arch = string(fields)?,
            CPU_COUNTS => self.cpu_count = fields.skip(4).and(fields.u32())?,
            CPU_MODEL => self.cpu_model = string(fields)?,
            COMMAND_LINE => {
                let words = (0..fields.u32()?).map_while(|_| string(fields));
                let program = words.skip_while(|word| word != "--").nth(1)?;
                self.program = program.rsplit('/').next().map(str::to_owned);
            }
            EVENT_NAMES => {
                let (count, attribute_size) = (fields.u32()?, fields.u32()?);
                for index in 0..count as usize {
                    let id_count = fields.skip(attribute_size.into()).and(fields.u32())?;
                    counters.rename(index, string(fields)?);
                    fields.skip(8 * u64::from(id_count))?;
                }
            }
            SAMPLE_TIMES => {
                self.sample_times = Some(fields.u64()?..fields.u64()?).filter(|times| times.end > 0);
            }
            DIRECTORY => self.is_directory = true,
            CLOCK => self.clocks = Some((fields.skip(8).and(fields.u64())?, fields.u64()?)),
            _ => {}
        }
        Some(())
    }

    pub fn learn_build_id(&mut self, record: &[u8]) -> Option<()> {
        let misc = Cursor::at(record, 4).u16()?;
        let (id, path) = record.get(12..)?.split_at_checked(BUILD_ID_SIZE + 4)?;
        let size = if misc & HAS_BUILD_ID_SIZE == 0 { BUILD_ID_SIZE } else { id[BUILD_ID_SIZE].into() };
        let id = &id[..size.min(BUILD_ID_SIZE)];
        if id.iter().any(|&byte| byte != 0) {
            self.build_ids.insert(until_nul(path).to_vec(), BuildId(id.to_vec()));
        }
        Some(())
    }

    /// Whether the running kernel has the recorded one's release.
    pub fn has_our_release(&self) -> bool {
        nix::sys::utsname::uname().is_ok_and(|ours| ours.release() == &*self.os_release)
    }

    /// The Unix time of `time`, or a later one. `written` is when the recording had ended.
    pub fn latest_unix(&self, time: u64, written: Option<u64>) -> Option<u64> {
        if let Some((unix, then)) = self.clocks {
            return Some(unix.wrapping_add(time.wrapping_sub(then)));
        }
        let left = self.sample_times.as_ref().map_or(0, |times| times.end.saturating_sub(time));
        Some(written?.saturating_sub(left))
    }
}

fn string(fields: &mut Cursor<'_>) -> Option<String> {
    let size = fields.u32()?;
    fields.take(size.into()).map(text)
}

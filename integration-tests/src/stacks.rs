//! Checks that stacks are right, frame by frame.

use serde_json::Value;

use crate::{Profile, Stack};

/// The kernel sometimes copies too little of a stack, so this share of a function's time may be in partial ones.
const PARTIAL_SHARE: f64 = 0.1;

impl Stack {
    /// Whether each of `names` is called by the one before it.
    pub fn has_calls(&self, names: &[&str]) -> bool {
        self.frames.windows(names.len()).any(|frames| frames == names)
    }

    pub fn is_truncated(&self) -> bool {
        self.frames[0] == "[truncated]"
    }

    /// Whether it says that it lacks frames, at its root or within.
    fn is_partial(&self) -> bool {
        self.is_truncated() || self.has(&["[unknown]"])
    }
}

impl Profile {
    /// Asserts that the function has at least `least_ms`, and that each of its stacks is `right`. A few may
    /// instead be marked as truncated or as having a gap; none may be wrong.
    #[track_caller]
    pub fn assert_stacks(&self, name: &str, least_ms: f64, right: impl Fn(&Stack) -> bool) {
        let fail = |problem: String, is_shown: &dyn Fn(&Stack) -> bool| {
            let mut shown: Vec<_> = self.stacks.iter().filter(|stack| is_shown(stack)).collect();
            shown.sort_by(|a, b| b.ms.total_cmp(&a.ms));
            shown.truncate(3);
            format!("{name} has {problem}, such as {shown:?}\n{}", self.summary)
        };
        let is_other = |stack: &Stack| stack.has(&[name]) && !right(stack);
        let is_wrong = |stack: &Stack| is_other(stack) && !stack.is_partial();
        let (all, other) = (self.ms(&[name]), self.ms_where(is_other));
        assert!(all >= least_ms, "{}", fail(format!("only {all:.1} ms, beside other stacks"), &|_| true));
        assert!(!self.stacks.iter().any(is_wrong), "{}", fail("wrong stacks".into(), &is_wrong));
        assert!(
            other <= PARTIAL_SHARE * all,
            "{}",
            fail(format!("{other:.1} of {all:.1} ms in partial stacks"), &is_other)
        );
    }

    /// Asserts that the last of `calls` has that much time, under just these callers. A partial stack may
    /// lack the outer ones or have a marked gap, but those up to there must be right.
    #[track_caller]
    pub fn assert_calls(&self, calls: &[&str], least_ms: f64) {
        let name = calls[calls.len() - 1];
        self.assert_stacks(name, least_ms, |stack| stack.has_calls(calls) && !stack.is_truncated());
        for stack in self.stacks.iter().filter(|stack| stack.is_partial() && !stack.has_calls(calls)) {
            if let Some(depth) = stack.frames.iter().rposition(|frame| frame == name) {
                let inner = stack.frames[1..=depth].iter().rev().take_while(|frame| *frame != "[unknown]");
                let mut pairs = inner.zip(calls.iter().rev());
                assert!(
                    pairs.all(|(found, wanted)| found == wanted),
                    "{name} has wrong callers in {stack:?}"
                );
            }
        }
    }

    /// Every frame of the functions of this name, in all tracks.
    pub fn frames_of(&self, name: &str) -> Vec<Frame> {
        let index = |value: &Value| value.as_u64().map(|index| index as usize);
        let mut found = Vec::new();
        for thread in self.threads() {
            let (frames, functions) = (&thread["frameTable"], &thread["funcTable"]);
            let text = |value| index(value).and_then(|index| thread["stringArray"][index].as_str());
            for (row, function) in frames["func"].as_array().unwrap().iter().filter_map(index).enumerate() {
                if text(&functions["name"][function]) == Some(name) {
                    let category = &self.json["meta"]["categories"][index(&frames["category"][row]).unwrap()];
                    found.push(Frame {
                        function,
                        file: text(&functions["fileName"][function]).unwrap_or_default().to_owned(),
                        line: frames["line"][row].as_u64(),
                        has_address: frames["address"][row] != -1,
                        is_inlined: frames["inlineDepth"][row] != 0,
                        is_script: functions["isJS"][function] == true,
                        category: category["name"].as_str().unwrap().to_owned(),
                    });
                }
            }
        }
        assert!(!found.is_empty(), "no frame is named {name}\n{}", self.summary);
        found
    }
}

#[derive(Debug)]
pub struct Frame {
    /// Its index among its track's functions.
    pub function: usize,
    pub file: String,
    pub line: Option<u64>,
    pub has_address: bool,
    pub is_inlined: bool,
    pub is_script: bool,
    pub category: String,
}

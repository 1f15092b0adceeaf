//! Answers from a profile: tables, exports and comparisons.

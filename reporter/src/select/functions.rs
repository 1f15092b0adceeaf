//! Finds the function that the user means.

use super::filter::NotFound;
use crate::text::plain;

/// The function with exactly that name, or else the only one with it in its name.
pub fn find_function<'a>(
    functions: impl Iterator<Item = &'a str>,
    wanted: &str,
) -> Result<&'a str, NotFound> {
    let mut matches: Vec<&str> = functions.filter(|name| name.contains(wanted)).collect();
    matches.sort_unstable_by_key(|name| (name.len(), *name));
    matches.dedup();
    let is_unqualified = |name: &&&str| {
        let path =
            name.split_once('(').filter(|_| name.ends_with([')', 't'])).map_or(**name, |(path, _)| path);
        path.strip_suffix(wanted).is_some_and(|scope| scope.is_empty() || scope.ends_with([':', '.']))
    };
    let unqualified: Vec<&&str> = matches.iter().filter(is_unqualified).collect();
    let problem = match (matches.as_slice(), unqualified.as_slice()) {
        ([first, ..], _) if *first == wanted => return Ok(first),
        ([only], _) | (_, &[only]) => return Ok(only),
        ([], _) => format!("no sampled function has `{wanted}` in its name"),
        (many, _) => {
            let some = many[..many.len().min(8)].join("`, `");
            format!("{} functions have `{wanted}` in their name; choose one, such as `{some}`", many.len())
        }
    };
    Err(NotFound(plain(&problem).into_owned()))
}

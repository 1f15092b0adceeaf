//! Reads the names that runtimes give their code, so that one function has one name in every run.

use forkprof_profile::model::{Category, Tier, split_v8_tag};

#[derive(Debug, PartialEq)]
pub struct Parsed<'a> {
    pub name: String,
    pub category: Category,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
}

pub fn parse(name: &str) -> Parsed<'_> {
    let known = python(name).or_else(|| javascript(name)).or_else(|| dot_net(name)).or_else(|| java(name));
    known.unwrap_or_else(|| without_source(name.to_owned(), Category::Jit))
}

fn without_source(name: String, category: Category) -> Parsed<'static> {
    Parsed { name, category, file: None, line: None }
}

/// `py::Class.method:/path/file.py`
fn python(name: &str) -> Option<Parsed<'_>> {
    let rest = name.strip_prefix("py::")?;
    let (name, file) = rest.split_once(':').map_or((rest, None), |(name, file)| (name, Some(file)));
    Some(Parsed { name: name.to_owned(), category: Category::Python, file, line: None })
}

/// `JS:*method /path/file.js:12:3`
fn javascript(name: &str) -> Option<Parsed<'_>> {
    let (tag, rest) = split_v8_tag(name)?;
    let tiers =
        [('~', Tier::Interpreter), ('^', Tier::Baseline), ('+', Tier::Maglev), ('*', Tier::Optimized)];
    // An `o` marks code that was compiled to be entered in the middle of a loop.
    let rest = rest.strip_prefix('o').filter(|rest| rest.starts_with(['+', '*'])).unwrap_or(rest);
    let marked = tiers.into_iter().find_map(|(mark, tier)| Some((rest.strip_prefix(mark)?, tier)));
    let unmarked = if tag == "InterpretedFunction" { Tier::Interpreter } else { Tier::Unknown };
    // A quote marks code that is specialised for one closure.
    let (rest, tier) =
        marked.map_or((rest, unmarked), |(rest, tier)| (rest.strip_prefix('\'').unwrap_or(rest), tier));
    let (rest, line) = split_position(rest);
    let space = [" /", " file://", " node:"].iter().filter_map(|start| rest.find(start)).min();
    let space = space.or_else(|| rest.rfind(' ').filter(|_| line.is_some()));
    let (name, file) = space.map_or((rest, ""), |space| (&rest[..space], &rest[space + 1..]));
    let name = match (name, line) {
        ("", _) if matches!(tag, "Script" | "Eval") => "(top level)".to_owned(),
        // Nothing else tells the closures of one file apart.
        ("", Some(line)) => format!("(anonymous:{line})"),
        ("", None) => "(anonymous)".to_owned(),
        _ => name.to_owned(),
    };
    let file = Some(file.strip_prefix("file://").unwrap_or(file)).filter(|file| !file.is_empty());
    Some(Parsed { name, category: Category::JavaScript(tier), file, line })
}

/// Takes `:LINE` or `:LINE:COLUMN` off the end.
fn split_position(text: &str) -> (&str, Option<u32>) {
    fn number_off(text: &str) -> Option<(&str, u32)> {
        text.rsplit_once(':').and_then(|(rest, number)| Some((rest, number.parse().ok()?)))
    }
    let position = number_off(text).map(|(rest, last)| number_off(rest).unwrap_or((rest, last)));
    position.map_or((text, None), |(rest, line)| (rest, Some(line)))
}

/// `instance void [Assembly] Space.Class::Method(int32)[OptimizedTier1]`
fn dot_net(name: &str) -> Option<Parsed<'_>> {
    let method = name[..name.find("::")?].rfind("] ").map(|end| &name[end + 2..])?;
    let end = method.rfind(')')?;
    let has_only_a_tier_after = method[end + 1..].strip_prefix('[').is_none_or(|tier| tier.ends_with(']'));
    has_only_a_tier_after.then(|| without_source(without_qualifiers(&method[..=end]), Category::DotNet))
}

/// Takes the kind and the assembly off each type, as in `valuetype [System.Runtime]System.Span`.
fn without_qualifiers(method: &str) -> String {
    fn bare(text: &str) -> &str {
        let Some(text) = text.strip_prefix("class ").or(text.strip_prefix("valuetype ")) else { return text };
        text.strip_prefix('[').and_then(|rest| rest.split_once(']')).map_or(text, |(_, name)| name)
    }
    method.split_inclusive(['(', ',', '<']).map(bare).collect()
}

/// `long space.Class.method(int, java.lang.String)`, or perf-map-agent's `Lspace/Class;::method`.
fn java(name: &str) -> Option<Parsed<'_>> {
    if let Some((class, method)) = name.strip_prefix('L').and_then(|rest| rest.split_once(";::")) {
        return Some(without_source(
            format!("{}.{method}", stable_class(class).replace('/', ".")),
            Category::Java,
        ));
    }
    let (head, parameters) = name.strip_suffix(')')?.split_once('(')?;
    let (result, qualified) = head.split_once(' ')?;
    let (class, method) = qualified.rsplit_once('.')?;
    let is_name = |text: &str| !text.is_empty() && !text.contains([' ', ':']);
    let name = || format!("{}.{method}({parameters})", stable_class(class));
    [result, class, method].into_iter().all(is_name).then(|| without_source(name(), Category::Java))
}

/// A hidden class has its address in its name, and a lambda a number too. Both change from run to run.
fn stable_class(class: &str) -> &str {
    match class.find("$$Lambda") {
        Some(start) => &class[..start + "$$Lambda".len()],
        None => ["/0x", "+0x", ".0x"]
            .iter()
            .find_map(|mark| class.split_once(mark))
            .map_or(class, |(name, _)| name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str) -> String {
        let Parsed { name, category, file, line } = parse(name);
        format!("{name} | {category:?} | {}:{}", file.unwrap_or("-"), line.unwrap_or(0))
    }

    #[test]
    fn javascript_has_tiers_files_and_lines() {
        assert_eq!(
            read("JS:*'get size /my app/a.js:12:3"),
            "get size | JavaScript(Optimized) | /my app/a.js:12"
        );
        assert_eq!(read("JS:o*open /a.js:2:1"), "open | JavaScript(Optimized) | /a.js:2");
        assert_eq!(read("JS:~ file:///a.mjs:7:1"), "(anonymous:7) | JavaScript(Interpreter) | /a.mjs:7");
        assert_eq!(read("LazyCompile:^open node:fs:585"), "open | JavaScript(Baseline) | node:fs:585");
        assert_eq!(read("Eval:~ [eval]:1:1"), "(top level) | JavaScript(Interpreter) | [eval]:1");
        assert_eq!(read("JS:fib-0-liftoff"), "fib-0-liftoff | JavaScript(Unknown) | -:0");
        assert_eq!(read("RegExp:^a b(c.d)"), "RegExp:^a b(c.d) | Jit | -:0");
    }

    #[test]
    fn python_has_files() {
        assert_eq!(
            read("py::A.b.<locals>.<lambda>:/x:y/z.py"),
            "A.b.<locals>.<lambda> | Python | /x:y/z.py:0"
        );
    }

    #[test]
    fn java_names_lose_what_changes_between_runs() {
        assert_eq!(read("long a.B.c(int, java.lang.String)"), "a.B.c(int, java.lang.String) | Java | -:0");
        assert_eq!(read("void a.B$$Lambda$14/0x0000000800c01234.run()"), "a.B$$Lambda.run() | Java | -:0");
        assert_eq!(read("La/B;::c"), "a.B.c | Java | -:0");
        assert_eq!(read("StubRoutines (1)"), "StubRoutines (1) | Jit | -:0");
    }

    #[test]
    fn dot_net_names_lose_their_tier() {
        assert_eq!(
            read("instance int32[] [App] A.B::C(class [Lib]D,valuetype E`1<class [Lib]F>)[OptimizedTier1]"),
            "A.B::C(D,E`1<F>) | DotNet | -:0"
        );
    }
}

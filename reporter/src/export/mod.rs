//! A profile in the formats of other tools.

pub(crate) mod flame;
mod folded;
mod pprof;

pub use flame::write_svg;
pub use folded::write_folded;
pub use pprof::write_pprof;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::Fixture;
    use crate::{Filter, Selection};

    fn exported(write: fn(&Selection, &mut Vec<u8>) -> std::io::Result<()>) -> String {
        let mut fixture = Fixture::new();
        fixture
            .spend("app", "main;worker 2", 2.0)
            .spend("app", "main;<script>&\x1b\n", 1.0)
            .spend("app", "main", 0.5);
        let mut out = Vec::new();
        write(&Selection::new(&fixture.profile, Filter::default()).unwrap(), &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn folded_names_cannot_break_the_format() {
        let expected = "app;main 500\napp;main;worker_2 2000\napp;main;<script>&\\u{1b} 1000\n";
        assert_eq!(exported(|selection, out| write_folded(selection, out)), expected);
    }

    #[test]
    fn names_stay_text_in_a_flame_graph() {
        let svg = exported(|selection, out| write_svg(selection, out));
        assert!(svg.contains("&lt;script&gt;&amp;\\u{1b} (1,000 µs"), "{svg}");
    }
}

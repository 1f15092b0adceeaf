//! The lines in which Go, and programs that imitate it, give the results of benchmarks.

#[derive(Debug, PartialEq)]
pub struct Line<'a> {
    pub name: &'a str,
    pub iterations: u64,
    pub ns: f64,
}

/// Each comes with the index of its line. A result looks like `BenchmarkParse-8  1000  1234 ns/op  56 B/op`.
pub fn in_output(output: &str) -> impl Iterator<Item = (usize, Line<'_>)> {
    let mut name = None;
    output.lines().enumerate().filter_map(move |(index, line)| {
        let words: Vec<_> = line.split_whitespace().collect();
        // What a benchmark prints comes between its name and its figures.
        let is_named = words.first().is_some_and(|word| word.starts_with("Benchmark"));
        if is_named {
            name = Some(words[0]);
        }
        let (iterations, figures) = words[usize::from(is_named)..].split_first()?;
        let ns = figures.chunks_exact(2).find(|figure| figure[1] == "ns/op")?[0].parse().ok();
        let (iterations, ns) = (iterations.parse().ok()?, ns.filter(|ns: &f64| ns.is_finite() && *ns > 0.0)?);
        Some((index, Line { name: name.take()?, iterations, ns }))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_are_found_among_other_output() {
        let output = "goos: linux\r\nBenchmarkA/b-2 \t 10\t 1.5 ns/op\t 3 B/op\r\nBenchmarkC \thello\n   7\t 9 MB/s 20 ns/op\n\
                      1 2 ns/op\nBenchmarkD 1 NaN ns/op\n";
        let line = |name, iterations, ns| Line { name, iterations, ns };
        assert_eq!(
            in_output(output).collect::<Vec<_>>(),
            [(1, line("BenchmarkA/b-2", 10, 1.5)), (3, line("BenchmarkC", 7, 20.0))]
        );
    }
}

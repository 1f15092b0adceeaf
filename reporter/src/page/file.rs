//! Puts a page's parts into one file.

use std::io::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde::Serialize;

use crate::text::{Document, html};

/// Each comes after those that it imports.
const MODULES: [&str; 10] = [
    include_str!("script/dom.js"),
    include_str!("script/units.js"),
    include_str!("script/stacks.js"),
    include_str!("script/table.js"),
    include_str!("script/flame.js"),
    include_str!("script/lanes.js"),
    include_str!("script/timeline.js"),
    include_str!("script/profile.js"),
    include_str!("script/charts.js"),
    include_str!("script/main.js"),
];
const STYLE: &str = include_str!("page.css");
const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'";

/// Data as text in which no name can end an element.
pub struct Packed(pub String);

impl Packed {
    pub fn new(data: &impl Serialize) -> io::Result<Self> {
        let mut packer = ZlibEncoder::new(Vec::new(), Compression::default());
        packer.write_all(&serde_json::to_vec(data)?)?;
        Ok(Self(STANDARD.encode(packer.finish()?)))
    }
}

pub fn write(title: &str, summary: &Document, Packed(data): &Packed, mut out: impl Write) -> io::Result<()> {
    let (title, summary) = (html::escape(title), summary.to_html());
    let script = String::from_iter(MODULES.map(without_links));
    write!(
        out,
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} – forkprof</title>
<style>{STYLE}</style>
</head>
<body>
<header>
{summary}</header>
<main><noscript>The rest of this page needs JavaScript.</noscript></main>
<script type="text/plain" id="data">{data}</script>
<script type="module">{script}</script>
</body>
</html>
"#
    )
}

/// The modules share one scope in the page, so that building it needs no bundler.
fn without_links(module: &str) -> String {
    let statements = module.split_inclusive(";\n");
    let kept = statements.filter(|text| !text.lines().any(|line| line.starts_with("import ")));
    String::from_iter(kept).replace("\nexport ", "\n")
}

//! The HTML file around a page's content. Its policy lets the browser fetch nothing, and run no
//! script and apply no style but the two that are compiled in here.

use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use crate::markup::escape;

const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = include_str!("page.js");

pub fn html(title: &str, subtitle: &str, content: &str) -> String {
    let (title, subtitle, version) = (escape(title), escape(subtitle), env!("CARGO_PKG_VERSION"));
    let [style_hash, script_hash] =
        [STYLE, SCRIPT].map(|source| BASE64_STANDARD.encode(Sha256::digest(source)));
    format!(
        r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; base-uri 'none'; form-action 'none'; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'">
<title>{title}</title>
<style>{STYLE}</style>
</head>
<body>
<header><h1>{title}</h1><p>{subtitle}</p></header>
<main>{content}</main>
<footer>Made by ringlog-loadgen {version}</footer>
<script type="module">{SCRIPT}</script>
</body>
</html>
"#
    )
}

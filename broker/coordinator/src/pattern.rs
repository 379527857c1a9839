//! Regular expressions from clients, in the RE2 syntax that Kafka uses. Matching never backtracks,
//! and the compiled size is bounded.

use regex::bytes::{Regex, RegexBuilder};

const MAX_PATTERN_BYTES: usize = 4096;

/// Matching is linear in this and in the length of a name.
const MAX_COMPILED_PATTERN_BYTES: usize = 256 << 10;

pub struct Pattern(Regex);

impl Pattern {
    /// The error is a sentence for the client.
    pub fn compile(text: &str) -> Result<Self, String> {
        if text.len() > MAX_PATTERN_BYTES {
            return Err(format!("It is longer than {MAX_PATTERN_BYTES} bytes."));
        }
        let build = |text: &str| {
            // Topic names are ASCII, and RE2's classes such as `\w` are too.
            RegexBuilder::new(text)
                .unicode(false)
                .size_limit(MAX_COMPILED_PATTERN_BYTES)
                .dfa_size_limit(MAX_COMPILED_PATTERN_BYTES)
                .build()
                .map_err(|error| error.to_string())
        };
        let text = expand_quotes(text);
        // On its own first, because `a)|(b` would be valid inside the anchors.
        build(&text)?;
        build(&format!("^(?:{text})$")).map(Self)
    }

    /// Whether the whole of `name` matches.
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name.as_bytes())
    }
}

/// Rewrites `\Q…\E`, which Java's `Pattern.quote` produces and the `regex` crate does not know.
fn expand_quotes(mut rest: &str) -> String {
    let mut expanded = String::with_capacity(rest.len());
    while let Some((plain, escaped)) = rest.split_once('\\') {
        expanded.push_str(plain);
        let mut characters = escaped.chars();
        let escape = characters.next();
        rest = characters.as_str();
        if escape == Some('Q') {
            let (quoted, after) = rest.split_once("\\E").unwrap_or((rest, ""));
            expanded.push_str(&regex::escape(quoted));
            rest = after;
        } else {
            expanded.push('\\');
            expanded.extend(escape);
        }
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, name: &str) -> bool {
        Pattern::compile(pattern).unwrap().matches(name)
    }

    #[test]
    fn a_pattern_must_match_the_whole_name() {
        assert!(matches(r"orders-\d+|audit", "orders-12"));
        assert!(matches("a|ab", "ab"));
        assert!(matches("(?i)ORDERS", "orders"));
        assert!(!matches(r"orders-\d+|audit", "audit-log"));
        assert!(!matches("orders", "old-orders"));
    }

    #[test]
    fn quoted_text_is_literal() {
        assert!(matches(r"\Qa.b\E-.*", "a.b-1"));
        assert!(!matches(r"\Qa.b\E-.*", "axb-1"));
        assert!(matches(r"\\Q|a", "a"));
    }

    #[test]
    fn malformed_and_oversized_patterns_are_refused() {
        let long = "a".repeat(MAX_PATTERN_BYTES + 1);
        for pattern in ["[", "a)|(b", r"(a)\1", "a\\", "((a{99}){99}){99}", &long] {
            assert!(Pattern::compile(pattern).is_err(), "{pattern}");
        }
    }
}

//! Prometheus's text format. Lines are taken apart only when they are asked for, since a page may
//! hold a great many series of which a few are wanted.

use anyhow::{Result, ensure};

/// One scrape.
#[derive(Clone, Debug)]
pub struct Page(String);

/// One line of a page.
#[derive(Clone, Copy, Debug)]
pub struct Series<'a> {
    pub name: &'a str,
    pub value: f64,
    /// What follows the opening brace.
    labels: &'a str,
}

impl Page {
    /// Fails if the text holds no series at all. Otherwise, lines that make no sense are passed over.
    pub fn parse(text: String) -> Result<Self> {
        ensure!(text.lines().any(|line| Series::parse(line).is_some()), "the page has no metrics");
        Ok(Self(text))
    }

    /// Every series of this name, whatever its labels.
    pub fn series<'a>(&'a self, name: &'a str) -> impl Iterator<Item = Series<'a>> {
        let candidates = self.0.lines().filter(move |line| line.starts_with(name));
        candidates.filter_map(Series::parse).filter(move |series| series.name == name)
    }

    /// The sum of those series, if there are any.
    pub fn sum(&self, name: &str) -> Option<f64> {
        self.series(name).map(|series| series.value).reduce(|sum, value| sum + value)
    }
}

impl<'a> Series<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let is_name =
            |character: char| character.is_ascii_alphanumeric() || "_:".contains(character);
        let (name, mut rest) = line.split_at(line.find(|character| !is_name(character))?);
        let labels = rest.trim_start().strip_prefix('{');
        if let Some(mut unread) = labels {
            while let Some((_, _, after)) = next_label(unread) {
                unread = after;
            }
            rest = unread.trim_start_matches([',', ' ']).strip_prefix('}')?;
        }
        // A timestamp or an exemplar may follow.
        let value = rest.strip_prefix([' ', '\t'])?.split_whitespace().next()?.parse().ok()?;
        (!name.is_empty()).then_some(Self { name, value, labels: labels.unwrap_or_default() })
    }

    /// A label's value as the page spells it, with any escapes left in.
    pub fn label(&self, wanted: &str) -> Option<&'a str> {
        let mut unread = self.labels;
        loop {
            let (name, value, after) = next_label(unread)?;
            if name == wanted {
                return Some(value);
            }
            unread = after;
        }
    }
}

/// The name and the value of the label at the start of `text`, and what follows it.
fn next_label(text: &str) -> Option<(&str, &str, &str)> {
    let (name, rest) = text.trim_start_matches([',', ' ']).split_once("=\"")?;
    let mut is_escaped = false;
    let end = rest.find(|character| {
        let is_end = character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        is_end
    })?;
    (!name.contains('}')).then(|| (name, &rest[..end], &rest[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_are_found_among_comments_escapes_timestamps_and_nonsense() {
        let text = r#"# HELP a Not 7.
a 1
a{topic="x\"} 9,y=\"\\",shard="3",} 2.5e1 1700000000
a{shard="4"} 4 # {trace="t"} 100
a_total 1000
a{shard="5 1000
a nonsense
a"#;
        let page = Page::parse(text.to_owned()).unwrap();
        let found: Vec<_> = page.series("a").map(|it| (it.label("shard"), it.value)).collect();
        assert_eq!(found, [(None, 1.0), (Some("3"), 25.0), (Some("4"), 4.0)]);
        assert_eq!((page.sum("a"), page.sum("b")), (Some(30.0), None));
        assert!(Page::parse("<html>\n<p>It works</p>\n".to_owned()).is_err());
    }
}

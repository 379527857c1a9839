//! Keeps text that others have chosen from acting as anything but text, in a terminal, a log or a metric's label.

use std::borrow::Cow;
use std::fmt::Write;

/// Controls, and the characters that hide or reorder the text around them.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
}

/// `text` on one line, with an escape such as `\n` or `\u{1b}` for whatever a terminal would act on.
pub fn safe(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match is_unsafe(character) {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown.into()
}

/// The same JSON, with escapes for the unsafe characters that its grammar lets through.
pub fn safe_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for character in json.chars() {
        match character != '\n' && is_unsafe(character) {
            true => drop(write!(shown, "\\u{:04x}", u32::from(character))),
            false => shown.push(character),
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\x1b[2J\n\u{9b}\u{202e}\x7fé";

    #[test]
    fn what_a_terminal_would_act_on_is_escaped_and_other_text_is_not() {
        assert_eq!(safe(HOSTILE), r"a\u{1b}[2J\n\u{9b}\u{202e}\u{7f}é");
        assert_eq!(safe("हिन्दी \"注文\""), "हिन्दी \"注文\"");
    }

    #[test]
    fn json_that_is_safe_to_show_reads_back_the_same() {
        let json = safe_json(&serde_json::to_string(HOSTILE).unwrap());
        assert!(!json.contains(is_unsafe), "{json:?}");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), HOSTILE);
    }
}

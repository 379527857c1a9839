//! Keeps text from users, files and brokers from being read as HTML or XML.

/// For the content of an element, or an attribute in double quotes.
pub fn escape(text: &str) -> String {
    let text = text.replace(|it: char| it.is_control() && !it.is_whitespace(), "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

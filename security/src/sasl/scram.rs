//! The text of SCRAM's four messages, which is lists of attributes such as `n=alice,r=nonce`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::LoginError::{self, Malformed};

/// A message's attributes, which must be taken in the order that the standard gives them.
pub(super) struct Attributes<'a>(std::str::Split<'a, char>);

impl<'a> Attributes<'a> {
    pub(super) fn of(message: &'a str) -> Self {
        Self(message.split(','))
    }

    /// The value of the next attribute, which must start with `prefix`.
    pub(super) fn take(&mut self, prefix: &str) -> Result<&'a str, LoginError> {
        let value = self.0.next().and_then(|attribute| attribute.strip_prefix(prefix));
        value.filter(|value| !value.is_empty()).ok_or(Malformed("SCRAM needs other attributes"))
    }

    pub(super) fn take_bytes(&mut self, prefix: &str) -> Result<Vec<u8>, LoginError> {
        decode(self.take(prefix)?).ok_or(Malformed("an attribute is not Base64"))
    }

    pub(super) fn includes(mut self, attribute: &str) -> bool {
        self.0.any(|found| found == attribute)
    }
}

pub(super) fn text(message: &[u8]) -> Result<&str, LoginError> {
    str::from_utf8(message).or(Err(Malformed("it is not UTF-8")))
}

pub(super) fn encode(bytes: &[u8]) -> String {
    STANDARD.encode(bytes)
}

pub(super) fn decode(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text).ok()
}

pub(super) fn escape(name: &str) -> String {
    name.replace('=', "=3D").replace(',', "=2C")
}

pub(super) fn unescape(escaped: &str) -> Result<String, LoginError> {
    let name = escaped.replace("=2C", ",").replace("=3D", "=");
    (escape(&name) == escaped).then_some(name).ok_or(Malformed("a name has a stray '='"))
}

pub(super) fn xor(left: &[u8], right: &[u8]) -> Vec<u8> {
    left.iter().zip(right).map(|(left, right)| left ^ right).collect()
}

//! The names in certificates. A distinguished name is compared and written as Java does it, so that ACLs made
//! for Kafka still match.

use std::net::IpAddr;
use std::{fmt, mem};

use der::asn1::{Any, AnyRef};
use der::{Decode, Encode, ErrorKind, Tag, Tagged};

use super::asn1::{dotted, elements};

const COMMON_NAME: &str = "2.5.4.3";
const EMAIL_ADDRESS: &str = "1.2.840.113549.1.9.1";

/// The attributes that RFC 2253 has a word for. Any other is written as its number, and in hexadecimal.
const KEYWORDS: [(&str, &str); 9] = [
    (COMMON_NAME, "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

/// A sequence of sets of attributes, the most general first.
#[derive(Debug, Clone)]
pub(in crate::tls) struct DistinguishedName {
    pub der: Vec<u8>,
    parts: Vec<Vec<Attribute>>,
    /// The parts, without the differences that do not count.
    canonical: Vec<Vec<String>>,
}

#[derive(Debug, Clone)]
struct Attribute {
    id: String,
    value: Any,
    /// The whole of the value's encoding.
    hexadecimal: String,
}

/// An alternative name, or the root of a subtree in name constraints.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum GeneralName {
    Email(String),
    Dns(String),
    Directory(DistinguishedName),
    Uri(String),
    /// In a constraint, a mask follows the address.
    Ip(Vec<u8>),
    /// By its number in the standard.
    Other(u32),
}

impl DistinguishedName {
    pub(super) fn parse(name: AnyRef<'_>) -> der::Result<Self> {
        let attributes = |set: AnyRef<'_>| -> der::Result<Vec<_>> {
            elements(set.value())?.into_iter().map(Attribute::parse).collect()
        };
        let parts: Vec<_> =
            elements(name.value())?.into_iter().map(attributes).collect::<Result<_, _>>()?;
        let canonical = |part: &Vec<Attribute>| {
            let mut attributes: Vec<_> = part.iter().map(Attribute::canonical).collect();
            attributes.sort();
            attributes
        };
        Ok(Self { der: name.to_der()?, canonical: parts.iter().map(canonical).collect(), parts })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub(super) fn is_within(&self, root: &Self) -> bool {
        self.canonical.starts_with(&root.canonical)
    }

    /// The most specific, if there are several.
    pub(super) fn common_name(&self) -> Option<String> {
        self.parts.iter().flatten().rfind(|found| found.id == COMMON_NAME)?.text()
    }

    pub(super) fn email_addresses(&self) -> impl Iterator<Item = String> {
        let all = self.parts.iter().flatten();
        all.filter(|found| found.id == EMAIL_ADDRESS).filter_map(Attribute::text)
    }
}

impl PartialEq for DistinguishedName {
    fn eq(&self, other: &Self) -> bool {
        self.canonical == other.canonical
    }
}

/// In the form of RFC 2253, such as `CN=alice,OU=Payments,O=Bank`.
impl fmt::Display for DistinguishedName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let write =
            |part: &Vec<Attribute>| part.iter().map(Attribute::write).collect::<Vec<_>>().join("+");
        out.write_str(&self.parts.iter().rev().map(write).collect::<Vec<_>>().join(","))
    }
}

impl GeneralName {
    pub fn parse(name: AnyRef<'_>) -> der::Result<Self> {
        let text = || String::from_utf8_lossy(name.value()).into_owned();
        Ok(match name.tag().number().value() {
            _ if !name.tag().is_context_specific() => return Err(ErrorKind::Failed.into()),
            1 => Self::Email(text()),
            2 => Self::Dns(text()),
            4 => Self::Directory(DistinguishedName::parse(AnyRef::from_der(name.value())?)?),
            6 => Self::Uri(text()),
            7 => Self::Ip(name.value().to_vec()),
            number => Self::Other(number),
        })
    }

    /// A host, by its address or its name.
    pub fn of_host(host: &str) -> Self {
        match host.parse::<IpAddr>().map(|address| address.to_canonical()) {
            Ok(IpAddr::V4(address)) => Self::Ip(address.octets().to_vec()),
            Ok(IpAddr::V6(address)) => Self::Ip(address.octets().to_vec()),
            Err(_) => Self::Dns(host.to_owned()),
        }
    }

    pub fn is_same_kind(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Other(one), Self::Other(other)) => one == other,
            _ => mem::discriminant(self) == mem::discriminant(other),
        }
    }
}

impl Attribute {
    fn parse(pair: AnyRef<'_>) -> der::Result<Self> {
        let [id, value] = elements(pair.value())?[..] else { return Err(ErrorKind::Failed.into()) };
        Ok(Self {
            id: dotted(id),
            hexadecimal: value.to_der()?.iter().map(|byte| format!("{byte:02x}")).collect(),
            value: value.into(),
        })
    }

    fn keyword(&self) -> Option<&'static str> {
        KEYWORDS.iter().find(|(id, _)| *id == self.id).map(|(_, keyword)| *keyword)
    }

    fn text(&self) -> Option<String> {
        let bytes = self.value.value();
        match self.value.tag() {
            Tag::Utf8String | Tag::PrintableString | Tag::Ia5String => {
                String::from_utf8(bytes.to_vec()).ok()
            }
            Tag::TeletexString => Some(bytes.iter().copied().map(char::from).collect()),
            Tag::BmpString => encoding_rs::UTF_16BE
                .decode_without_bom_handling_and_without_replacement(bytes)
                .map(Into::into),
            _ => None,
        }
    }

    fn write(&self) -> String {
        match (self.keyword(), self.text()) {
            (Some(keyword), Some(text)) => format!("{keyword}={}", escape(&text)),
            (keyword, _) => format!("{}=#{}", keyword.unwrap_or(&self.id), self.hexadecimal),
        }
    }

    /// Letter case, spaces and the choice between the two usual kinds of string make no difference.
    fn canonical(&self) -> String {
        let is_plain = matches!(self.value.tag(), Tag::Utf8String | Tag::PrintableString);
        match self.text().filter(|_| is_plain && self.keyword().is_some()) {
            Some(text) => {
                let words: Vec<_> = text.split(' ').filter(|word| !word.is_empty()).collect();
                format!("{}={}", self.id, words.join(" ").to_uppercase().to_lowercase())
            }
            None => format!("{}#{}", self.id, self.hexadecimal),
        }
    }
}

fn escape(text: &str) -> String {
    let blank = [' ', '\r'];
    let inner =
        text.len() - text.trim_start_matches(blank).len()..text.trim_end_matches(blank).len();
    let mut escaped = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        if character == '\0' {
            escaped.push_str("\\00");
            continue;
        }
        if ",=+<>#;\"\\".contains(character) || !inner.contains(&at) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

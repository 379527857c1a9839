//! The subject of a certificate, written as Java writes it, so that ACLs made for Kafka still match.

use pkcs8::ObjectIdentifier;
use pkcs8::der::asn1::AnyRef;
use pkcs8::der::{Decode, Encode, Reader, SliceReader, Tag, Tagged};
use rustls::pki_types::CertificateDer;
use webpki::EndEntityCert;

const COMMON_NAME: &str = "2.5.4.3";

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

struct Attribute<'a> {
    id: String,
    value: AnyRef<'a>,
}

/// The subject in the form of RFC 2253, such as `CN=alice,OU=Payments,O=Bank`.
pub(super) fn distinguished_name(certificate: &CertificateDer<'_>) -> Option<String> {
    let certificate = EndEntityCert::try_from(certificate).ok()?;
    let write = |part: &Vec<Attribute<'_>>| {
        Some(part.iter().map(Attribute::write).collect::<Option<Vec<_>>>()?.join("+"))
    };
    Some(
        parts(certificate.subject())?
            .iter()
            .rev()
            .map(write)
            .collect::<Option<Vec<_>>>()?
            .join(","),
    )
}

/// The host that the common name gives. It counts only in a certificate without DNS names.
pub(super) fn fallback_host(certificate: &CertificateDer<'_>) -> Option<String> {
    let certificate = EndEntityCert::try_from(certificate).ok()?;
    if certificate.valid_dns_names().next().is_some() {
        return None;
    }
    parts(certificate.subject())?.iter().flatten().rfind(|found| found.id == COMMON_NAME)?.text()
}

/// A name is a sequence of sets of attributes, the most general first.
fn parts(subject: &[u8]) -> Option<Vec<Vec<Attribute<'_>>>> {
    let attributes = |set| elements(AnyRef::value(set))?.into_iter().map(Attribute::read).collect();
    elements(subject)?.into_iter().map(attributes).collect()
}

pub(super) fn elements(der: &[u8]) -> Option<Vec<AnyRef<'_>>> {
    let (mut reader, mut elements) = (SliceReader::new(der).ok()?, Vec::new());
    while !reader.is_finished() {
        elements.push(AnyRef::decode(&mut reader).ok()?);
    }
    Some(elements)
}

impl<'a> Attribute<'a> {
    fn read(pair: AnyRef<'a>) -> Option<Self> {
        let [id, value] = elements(pair.value())?[..] else { return None };
        Some(Self { id: ObjectIdentifier::from_bytes(id.value()).ok()?.to_string(), value })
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

    fn write(&self) -> Option<String> {
        let keyword = KEYWORDS.iter().find(|(id, _)| *id == self.id).map(|(_, keyword)| *keyword);
        if let (Some(keyword), Some(text)) = (keyword, self.text()) {
            return Some(format!("{keyword}={}", escape(&text)));
        }
        let digits: String =
            self.value.to_der().ok()?.iter().map(|byte| format!("{byte:02x}")).collect();
        Some(format!("{}=#{digits}", keyword.unwrap_or(&self.id)))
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

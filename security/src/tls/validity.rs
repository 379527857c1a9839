//! When a certificate stops being valid, which rustls checks but does not tell.

use pkcs8::der::asn1::{GeneralizedTime, UtcTime};
use pkcs8::der::{Tag, Tagged};
use rustls::pki_types::CertificateDer;

use super::subject::elements;

/// In seconds since 1970.
pub(super) fn expiry_seconds(certificate: &CertificateDer<'_>) -> Option<u64> {
    let signed = *elements(elements(certificate)?.first()?.value())?.first()?;
    // It follows the signature's algorithm and the issuer, which are sequences too.
    let validity =
        elements(signed.value())?.into_iter().filter(|it| it.tag() == Tag::Sequence).nth(2)?;
    let end = *elements(validity.value())?.get(1)?;
    let since_1970 = match end.tag() {
        Tag::UtcTime => end.decode_as::<UtcTime>().ok()?.to_unix_duration(),
        _ => end.decode_as::<GeneralizedTime>().ok()?.to_unix_duration(),
    };
    Some(since_1970.as_secs())
}

//! `ringlog produce` and `consume`: records from standard input and to standard output, as lines or as JSON.

pub mod consume;
mod input;
mod json;
mod offset_reset;
mod pipe;
mod printer;
pub mod produce;
mod range;

use crate::errors::{hint, wire_code};

/// Bytes that a flag gives, in which `\n`, `\r`, `\t`, `\0` and `\\` stand for what a shell makes hard to type.
#[derive(Clone)]
struct EscapedBytes(Vec<u8>);

fn escaped_bytes(text: &str) -> Result<EscapedBytes, &'static str> {
    let (mut bytes, mut rest) = (Vec::new(), text.bytes());
    while let Some(byte) = rest.next() {
        bytes.push(match (byte == b'\\').then(|| rest.next()) {
            None => byte,
            Some(Some(b'n')) => b'\n',
            Some(Some(b'r')) => b'\r',
            Some(Some(b't')) => b'\t',
            Some(Some(b'0')) => 0,
            Some(Some(b'\\')) => b'\\',
            Some(_) => return Err(r"a backslash must begin \n, \r, \t, \0 or \\"),
        });
    }
    Ok(EscapedBytes(bytes))
}

/// Adds what can be done about a client's error.
fn explain(error: &ringlog_client::Error) -> super::Failure {
    let hint = match error {
        ringlog_client::Error::RecordTooLarge { setting, .. } => {
            Some(format!("Raise the limit with --set {setting}=BYTES."))
        }
        _ => wire_code(error).and_then(hint).map(str::to_owned),
    };
    hint.map_or(error.to_string(), |hint| format!("{error}\n{hint}")).into()
}

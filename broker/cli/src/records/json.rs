//! A record as one line of JSON, which loses nothing: what `consume --json` writes, `produce --json` reads.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use ringlog_client::Record;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

/// A misspelt or missing `value` must not make a tombstone.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Entry<'a> {
    pub(super) topic: Option<Cow<'a, str>>,
    pub(super) partition: Option<i32>,
    pub(super) offset: Option<i64>,
    pub(super) timestamp_ms: Option<i64>,
    pub(super) key: Option<Data<'a>>,
    #[serde(deserialize_with = "Option::deserialize")]
    pub(super) value: Option<Data<'a>>,
    #[serde(default)]
    pub(super) headers: Vec<Header<'a>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Header<'a> {
    pub(super) name: Data<'a>,
    pub(super) value: Option<Data<'a>>,
}

/// A string if the bytes are UTF-8, or else `{"base64": "..."}`.
pub(super) struct Data<'a>(pub(super) Cow<'a, [u8]>);

impl<'a> Data<'a> {
    pub(super) fn of(bytes: &'a [u8]) -> Self {
        Self(bytes.into())
    }
}

impl<'a> From<&Record<'a>> for Entry<'a> {
    fn from(record: &Record<'a>) -> Self {
        let headers = record.headers().map(|header| Header {
            name: Data::of(header.name()),
            value: header.value().map(Data::of),
        });
        Self {
            topic: Some(record.topic().into()),
            partition: Some(record.partition()),
            offset: Some(record.offset()),
            timestamp_ms: Some(record.timestamp_ms()),
            key: record.key().map(Data::of),
            value: record.value().map(Data::of),
            headers: headers.collect(),
        }
    }
}

impl Serialize for Data<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => text.serialize(serializer),
            Err(_) => json!({"base64": BASE64_STANDARD.encode(&self.0)}).serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Data<'_> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = match Value::deserialize(deserializer)? {
            Value::String(text) => Some(text.into_bytes()),
            Value::Object(fields) if fields.len() == 1 => {
                fields.get("base64").and_then(|it| BASE64_STANDARD.decode(it.as_str()?).ok())
            }
            _ => None,
        };
        let unusable = || D::Error::custom(r#"expected a string, null or {"base64": "..."}"#);
        bytes.map(|bytes| Self(bytes.into())).ok_or_else(unusable)
    }
}

//! The values that settings take: how text is read, what is allowed, and how a checked value becomes a typed field.
//! Reading is forgiving about spaces and letter case, and strict about everything else.

use std::fmt;
use std::path::PathBuf;

use ringlog_protocol::NodeId;
use ringlog_security::Secret;

/// The type of a setting, with its bounds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ConfigType {
    Boolean,
    /// What Kafka calls an `int`, with inclusive bounds.
    Int(i32, i32),
    /// What Kafka calls a `long`, with an inclusive lower bound.
    Long(i64),
    /// A finite number, with inclusive bounds.
    Double(f64, f64),
    Text,
    /// Text that is never shown.
    Password,
    OneOf(&'static [&'static str]),
    /// Comma-separated texts.
    List,
    /// Comma-separated words, each from a fixed set.
    ListOf(&'static [&'static str]),
}

/// An `int` with no upper bound of its own.
pub const fn at_least(min: i32) -> ConfigType {
    ConfigType::Int(min, i32::MAX)
}

/// A value that its setting's [`ConfigType`] has accepted.
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Boolean(bool),
    Integer(i64),
    Double(f64),
    Text(String),
    List(Vec<String>),
}

impl ConfigType {
    pub fn parse(self, text: &str) -> Option<Value> {
        let text = text.trim();
        let integer = |min, max| {
            text.parse().ok().filter(|number| (min..=max).contains(number)).map(Value::Integer)
        };
        match self {
            Self::Boolean => text.to_ascii_lowercase().parse().ok().map(Value::Boolean),
            Self::Int(min, max) => integer(min.into(), max.into()),
            Self::Long(min) => integer(min, i64::MAX),
            Self::Double(min, max) => {
                text.parse().ok().filter(|number| (min..=max).contains(number)).map(Value::Double)
            }
            Self::Text | Self::Password => Some(Value::Text(text.to_owned())),
            Self::OneOf(words) => choose(words, text).map(Value::Text),
            Self::List => Some(Value::List(items(text).map(str::to_owned).collect())),
            Self::ListOf(words) => {
                let mut chosen = Vec::new();
                for item in items(text) {
                    let word = choose(words, item)?;
                    if !chosen.contains(&word) {
                        chosen.push(word);
                    }
                }
                Some(Value::List(chosen))
            }
        }
    }

    pub fn is_list(self) -> bool {
        matches!(self, Self::List | Self::ListOf(_))
    }
}

/// The items of a comma-separated list, without blanks.
pub fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn choose(words: &[&str], text: &str) -> Option<String> {
    words.iter().find(|word| word.eq_ignore_ascii_case(text)).map(|word| (*word).to_owned())
}

/// Says what is allowed, as the end of the sentence "it must be ...".
impl fmt::Display for ConfigType {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Boolean => write!(out, "true or false"),
            Self::Int(min, max) => write!(out, "a whole number from {min} to {max}"),
            Self::Long(i64::MIN) => write!(out, "a whole number"),
            Self::Long(min) => write!(out, "a whole number, {min} or more"),
            Self::Double(min, f64::MAX) => write!(out, "a number, {min} or more"),
            Self::Double(min, max) => write!(out, "a number from {min} to {max}"),
            Self::Text => write!(out, "text"),
            Self::Password => write!(out, "secret text"),
            Self::OneOf([only]) => write!(out, "{only}"),
            Self::OneOf(words) => write!(out, "one of {}", words.join(", ")),
            Self::List => write!(out, "a comma-separated list"),
            Self::ListOf(words) => write!(out, "a comma-separated list of {}", words.join(", ")),
        }
    }
}

/// The canonical spelling, which reads back as the same value.
impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean(value) => write!(out, "{value}"),
            Self::Integer(value) => write!(out, "{value}"),
            Self::Double(value) => write!(out, "{value:?}"),
            Self::Text(value) => write!(out, "{value}"),
            Self::List(values) => write!(out, "{}", values.join(",")),
        }
    }
}

/// A type that a setting's field can have.
pub trait FromValue: Sized {
    /// `None` if the value does not fit the type.
    fn convert(value: Value) -> Option<Self>;

    /// Panics if the table gives the field a kind, bounds or default that its type cannot hold.
    fn from_value(value: Option<Value>) -> Self {
        value.and_then(Self::convert).expect("a setting's kind and default fit its field")
    }
}

/// `None` when the setting is absent, and when an unsigned one has a negative value, Kafka's mark for "off".
impl<T: FromValue> FromValue for Option<T> {
    fn convert(value: Value) -> Option<Self> {
        Some(T::convert(value))
    }

    fn from_value(value: Option<Value>) -> Self {
        value.and_then(T::convert)
    }
}

macro_rules! from_value {
    ($($type:ty: $variant:ident($value:ident) => $converted:expr,)+) => {$(
        impl FromValue for $type {
            fn convert(value: Value) -> Option<Self> {
                match value {
                    Value::$variant($value) => $converted,
                    _ => None,
                }
            }
        }
    )+};
}

from_value! {
    bool: Boolean(value) => Some(value),
    i16: Integer(value) => value.try_into().ok(),
    u16: Integer(value) => value.try_into().ok(),
    i32: Integer(value) => value.try_into().ok(),
    NodeId: Integer(value) => value.try_into().ok().map(NodeId),
    u32: Integer(value) => value.try_into().ok(),
    i64: Integer(value) => Some(value),
    u64: Integer(value) => value.try_into().ok(),
    usize: Integer(value) => value.try_into().ok(),
    f64: Double(value) => Some(value),
    String: Text(value) => Some(value),
    Secret: Text(value) => Some(Secret::new(value)),
    Vec<String>: List(values) => Some(values),
    Vec<PathBuf>: List(values) => Some(values.into_iter().map(PathBuf::from).collect()),
}

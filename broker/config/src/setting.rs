//! The definition of a setting: its names, the values that it takes and its default.

use super::value::{ConfigType, Value};

/// One row of a table of settings.
#[derive(Debug, Clone, Copy)]
pub struct Setting {
    /// Its name in `server.properties`.
    pub name: &'static str,
    /// Its name on a topic. Every setting that has one can change while the broker runs.
    pub topic_name: Option<&'static str>,
    pub kind: ConfigType,
    pub default: Option<&'static str>,
    /// Other names in `server.properties`, consulted in order when `name` is absent.
    pub synonyms: &'static [Synonym],
    /// A value that is the same as leaving the setting out.
    pub unset_by: Option<&'static str>,
    /// Whether it can be given to one listener, as `listener.name.<listener>.<name>`.
    pub is_per_listener: bool,
    doc: &'static str,
}

/// Another name for a setting, perhaps in a coarser unit.
#[derive(Debug, Clone, Copy)]
pub struct Synonym {
    pub name: &'static str,
    /// How many of the setting's units one of this name's makes.
    pub scale: i64,
}

impl Setting {
    pub const fn new(name: &'static str, kind: ConfigType) -> Self {
        let (topic_name, default, unset_by) = (None, None, None);
        Self {
            name,
            topic_name,
            kind,
            default,
            synonyms: &[],
            unset_by,
            is_per_listener: false,
            doc: "",
        }
    }

    pub const fn default(mut self, value: &'static str) -> Self {
        self.default = Some(value);
        self
    }

    pub(crate) const fn on_topic(mut self, name: &'static str) -> Self {
        self.topic_name = Some(name);
        self
    }

    pub const fn synonyms(mut self, synonyms: &'static [Synonym]) -> Self {
        self.synonyms = synonyms;
        self
    }

    pub(crate) const fn unset_by(mut self, value: &'static str) -> Self {
        self.unset_by = Some(value);
        self
    }

    pub(crate) const fn per_listener(mut self) -> Self {
        self.is_per_listener = true;
        self
    }

    pub const fn documented(mut self, doc: &'static str) -> Self {
        self.doc = doc;
        self
    }

    pub fn doc(&self) -> &'static str {
        self.doc.trim()
    }

    /// What is allowed, as the end of the sentence "it must be ...".
    pub fn allowed(&self) -> String {
        match self.unset_by {
            Some(unset) if self.kind.parse(unset).is_none() => format!("{}, or {unset}", self.kind),
            _ => self.kind.to_string(),
        }
    }

    /// Its own name and then its synonyms, in order of precedence.
    pub fn spellings(&self) -> impl Iterator<Item = Synonym> + use<> {
        std::iter::once(Synonym { name: self.name, scale: 1 }).chain(self.synonyms.iter().copied())
    }

    /// Reads `text` given under a name whose unit is `scale` times the setting's own.
    pub fn parse(&self, text: &str, scale: i64) -> Option<Value> {
        match self.kind.parse(text)? {
            // Negative numbers are markers such as "no limit", and have no unit.
            Value::Integer(number) if number > 0 => {
                Some(Value::Integer(number.saturating_mul(scale)))
            }
            value => Some(value),
        }
    }
}

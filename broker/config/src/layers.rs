//! The precedence of configuration sources, as in Kafka: the topic's own value, the dynamic value for this node, the
//! dynamic default for the cluster, the settings file, and last the default.

use std::collections::BTreeMap;

use super::setting::{Setting, Synonym};
use super::value::Value;

/// Settings by name, as text that has been checked.
pub type Properties = BTreeMap<String, String>;

/// Where a value came from, in order of precedence.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConfigSource {
    Topic,
    Node,
    Cluster,
    File,
    Default,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Layers<'a> {
    pub topic: Option<&'a Properties>,
    pub node: Option<&'a Properties>,
    pub cluster: Option<&'a Properties>,
    pub file: Option<&'a Properties>,
    /// In place of the tables' defaults.
    pub defaults: Option<&'a Properties>,
}

/// A value that one layer gives a setting, under one of its names.
#[derive(Debug, Clone, Copy)]
pub struct Candidate<'a> {
    pub spelling: Synonym,
    pub text: &'a str,
    pub source: ConfigSource,
}

impl<'a> Layers<'a> {
    pub fn of_file(file: &'a Properties) -> Self {
        Self { file: Some(file), ..Self::default() }
    }

    /// Every value given to `setting`, the one in force first.
    pub fn candidates(&self, setting: &Setting) -> Vec<Candidate<'a>> {
        let find = |layer: Option<&'a Properties>, spelling: Synonym, source| {
            Some(Candidate { spelling, text: layer?.get(spelling.name)?, source })
        };
        let on_topic = setting
            .topic_name
            .and_then(|name| find(self.topic, Synonym { name, scale: 1 }, ConfigSource::Topic));
        let mut candidates = Vec::from_iter(on_topic);
        for (layer, source) in [
            (self.node, ConfigSource::Node),
            (self.cluster, ConfigSource::Cluster),
            (self.file, ConfigSource::File),
        ] {
            candidates
                .extend(setting.spellings().filter_map(|spelling| find(layer, spelling, source)));
        }
        let spelling = Synonym { name: setting.name, scale: 1 };
        let cluster_default = self.defaults.and_then(|defaults| defaults.get(setting.name));
        candidates.extend(
            cluster_default.map(String::as_str).or(setting.default).map(|text| Candidate {
                spelling,
                text,
                source: ConfigSource::Default,
            }),
        );
        candidates
    }

    /// The value in force, in the setting's own unit.
    pub fn value(&self, setting: &Setting) -> Option<Value> {
        self.candidates(setting)
            .into_iter()
            .find_map(|found| setting.parse(found.text, found.spelling.scale))
    }
}

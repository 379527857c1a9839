//! One setting, as the metadata records store it.

use ringlog_config::Properties;
use ringlog_protocol::wire_structs;

wire_structs! {
    pub struct ConfigRecord {
        name: String,
        value: String,
    }
}

impl ConfigRecord {
    pub(crate) fn to_properties(settings: &[Self]) -> Properties {
        settings.iter().map(|setting| (setting.name.clone(), setting.value.clone())).collect()
    }

    pub fn list(settings: &Properties) -> Vec<Self> {
        settings
            .iter()
            .map(|(name, value)| Self { name: name.clone(), value: value.clone() })
            .collect()
    }
}

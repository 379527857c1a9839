//! Dynamic configuration: the rules for changing the settings of topics and brokers on a running cluster.

use ringlog_config::{ConfigError, ConfigLevel, Layers, Properties};
use ringlog_metadata::Scope;
use ringlog_metadata::records::{ConfigRecord, NodeConfigRecord, Record, TopicConfigRecord};

use super::Controller;
use crate::ControllerError;

/// Something that has settings.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ConfigResource {
    Topic(String),
    Brokers(Scope),
}

#[derive(Debug, Clone)]
pub enum ConfigEdit {
    Set(String),
    Delete,
    /// Adds items to the list that is in force.
    Append(String),
    /// Takes items from the list that is in force.
    Subtract(String),
}

impl Controller {
    /// Changes the named settings, all or none of them, and leaves the others.
    pub fn edit_settings(
        &mut self,
        resource: &ConfigResource,
        edits: Vec<(String, ConfigEdit)>,
    ) -> Result<(), ControllerError> {
        let settings = self.settings_of(resource)?;
        self.change_settings(resource, settings, edits)
    }

    /// Changes the named settings, and removes all the others.
    pub fn replace_settings(
        &mut self,
        resource: &ConfigResource,
        edits: Vec<(String, ConfigEdit)>,
    ) -> Result<(), ControllerError> {
        self.change_settings(resource, Properties::new(), edits)
    }

    fn change_settings(
        &mut self,
        resource: &ConfigResource,
        mut settings: Properties,
        edits: Vec<(String, ConfigEdit)>,
    ) -> Result<(), ControllerError> {
        let before = self.settings_of(resource)?;
        let level = if matches!(resource, ConfigResource::Topic(_)) {
            ConfigLevel::Topic
        } else {
            ConfigLevel::Broker
        };
        for (name, edit) in edits {
            if let (ConfigLevel::Broker, ConfigEdit::Set(_), Err(unknown)) =
                (level, &edit, level.setting(&name))
            {
                return Err(ControllerError::Request(unknown.to_string()));
            }
            let list_in_force = || list(&self.layers_with(resource, &settings), level, &name);
            let text = match edit {
                ConfigEdit::Delete => {
                    settings.remove(&name);
                    continue;
                }
                ConfigEdit::Set(text) => text,
                ConfigEdit::Append(text) => {
                    let (mut list, added) = (list_in_force()?, level.checked(&name, &text)?);
                    remove_items(&mut list, &added);
                    list.extend(ringlog_config::items(&added).map(str::to_owned));
                    list.join(",")
                }
                ConfigEdit::Subtract(text) => {
                    let (mut list, removed) = (list_in_force()?, level.checked(&name, &text)?);
                    remove_items(&mut list, &removed);
                    list.join(",")
                }
            };
            let value = level.checked(&name, &text)?;
            self.check_setting_is_agreed(&name)?;
            settings.insert(name, value);
        }
        self.fall_back_on_source(resource, &mut settings);
        level.check(&self.layers_with(resource, &settings))?;
        if settings == before {
            return Ok(());
        }
        // Partitions have a copy of `min.insync.replicas`, and an unclean election may now be allowed.
        match resource {
            ConfigResource::Topic(name) => {
                let (topic, settings) = (self.topic_named(name)?, ConfigRecord::list(&settings));
                self.emit(Record::TopicConfig(TopicConfigRecord { topic_id: topic.id, settings }));
                self.change_all(topic.keys().collect(), |_| {});
            }
            ConfigResource::Brokers(scope) => {
                let min_isr_before = self.image.default_min_isr();
                self.emit(Record::NodeConfig(NodeConfigRecord::new(*scope, &settings)));
                self.follow_default_min_isr(min_isr_before);
                self.elect_where_leaderless();
            }
        }
        Ok(())
    }

    fn settings_of(&self, resource: &ConfigResource) -> Result<Properties, ControllerError> {
        match resource {
            ConfigResource::Topic(name) => Ok(self.topic_named(name)?.overrides.clone()),
            ConfigResource::Brokers(Scope::Node(id)) if self.image.broker(*id).is_none() => {
                Err(ControllerError::Request(format!("the cluster has no node {id}")))
            }
            ConfigResource::Brokers(scope) => {
                Ok(self.image.dynamic_settings(*scope).cloned().unwrap_or_default())
            }
        }
    }

    /// The layers that the resource would have if its own settings were `settings`.
    fn layers_with<'a>(
        &'a self,
        resource: &ConfigResource,
        settings: &'a Properties,
    ) -> Layers<'a> {
        let layers = self.image.layers(None);
        match resource {
            ConfigResource::Topic(_) => Layers { topic: Some(settings), ..layers },
            ConfigResource::Brokers(Scope::Node(_)) => Layers { node: Some(settings), ..layers },
            ConfigResource::Brokers(Scope::Cluster) => {
                Layers { node: None, cluster: Some(settings), ..layers }
            }
        }
    }
}

fn remove_items(list: &mut Vec<String>, text: &str) {
    let unwanted: foldhash::HashSet<_> = ringlog_config::items(text).collect();
    list.retain(|item| !unwanted.contains(item.as_str()));
}

fn list(layers: &Layers<'_>, level: ConfigLevel, name: &str) -> Result<Vec<String>, ConfigError> {
    let setting = level.setting(name)?;
    let text = layers.value(setting).map(|value| value.to_string()).unwrap_or_default();
    if !setting.kind.is_list() {
        return Err(ConfigError::invalid(
            name,
            &text,
            "a list for items to be added or taken away",
        ));
    }
    Ok(ringlog_config::items(&text).map(str::to_owned).collect())
}

//! The rules for mirror topics: when one is created, which links may write to it, how it gains partitions, and which of
//! its settings follow the source.

use ringlog_config::{ConfigLevel, Properties, TopicConfig};
use ringlog_metadata::records::{Record, SourceTopicsRecord};
use ringlog_metadata::{
    INTERNAL_TOPICS, Link, LinkMode, Notice, NoticeKind, OFFSETS_TOPIC, SourceTopic, Topic,
};

use super::{ConfigEdit, ConfigResource, Controller, Layout, NewTopic};
use crate::ControllerError;
use crate::link_commands::FollowSource;

impl Controller {
    /// Returns a problem for each topic that could not follow.
    pub fn follow_source(&mut self, seen: FollowSource) -> Result<Vec<Notice>, ControllerError> {
        let link = self.link_with_id(seen.link_id)?;
        if !link.state.copies() {
            return Ok(Vec::new());
        }
        self.check_is_another_cluster(&seen.cluster_id)?;
        if link.source_cluster_id.is_empty() {
            let source_cluster_id = seen.cluster_id;
            self.emit(Record::Link(Link { source_cluster_id, ..Link::clone(&link) }));
        } else if link.source_cluster_id != seen.cluster_id {
            return Err(ControllerError::Request(
                "the source is another cluster than it was".to_owned(),
            ));
        }
        let link = self.link_with_id(link.id)?;
        if seen.is_last && !link.has_first_topics {
            self.emit(Record::Link(Link { has_first_topics: true, ..Link::clone(&link) }));
        }
        if link.follows_groups() {
            // If it cannot be created yet, the groups' offsets are reported, and the planner asks again.
            let _ = self.ensure_topic(OFFSETS_TOPIC);
        }
        let problems = seen.topics.into_iter().filter_map(|origin| {
            let name = link.destination_name(&origin.topic);
            let origin = SourceTopic { link_id: link.id, halt: None, ..origin };
            let error = self.follow_topic(&link, &name, origin).err()?;
            let kind = match error {
                ControllerError::Loop(_) => NoticeKind::Loop,
                ControllerError::NotOverwritten(_) => NoticeKind::Exists,
                _ => NoticeKind::Refused,
            };
            Some(Notice::new(kind, &name, error.to_string()))
        });
        Ok(problems.collect())
    }

    fn follow_topic(
        &mut self,
        link: &Link,
        name: &str,
        seen: SourceTopic,
    ) -> Result<(), ControllerError> {
        check_is_no_loop(&seen, &self.image.cluster_id_text())?;
        let Some(topic) = self.image.topic(name).cloned() else {
            return self.create_mirrored(name, seen);
        };
        let known = topic.origin(link.id);
        match known {
            None => self.check_may_join(link, &topic, &seen)?,
            Some(known) if known.halt.is_some() || known.is_replaced_by(&seen) => return Ok(()),
            Some(_) => {}
        }
        if seen.partitions as usize > topic.partitions.len() {
            self.grow(&topic, seen.partitions, None)?;
        }
        let origin = known.map_or(seen.clone(), |known| known.updated(seen));

        // In a merged topic the oldest link decides the settings.
        let Some(known) = topic.source_topics.first().filter(|first| first.link_id == link.id)
        else {
            self.set_source_topic(&topic, origin);
            return Ok(());
        };
        match self.settings_after(&topic, known, &origin) {
            Ok(settings) => {
                self.set_source_topic(&topic, origin);
                let edits =
                    settings.into_iter().map(|(name, value)| (name, ConfigEdit::Set(value)));
                self.replace_settings(&ConfigResource::Topic(name.to_owned()), edits.collect())
            }
            Err(error) => {
                self.set_source_topic(
                    &topic,
                    SourceTopic { settings: known.settings.clone(), ..origin },
                );
                Err(error)
            }
        }
    }

    /// Both records are in one commit, so no producer ever finds the topic writable.
    fn create_mirrored(&mut self, name: &str, origin: SourceTopic) -> Result<(), ControllerError> {
        if INTERNAL_TOPICS.contains(&name) {
            return Err(ControllerError::NotOverwritten("the broker keeps that name for itself"));
        }
        let topic = self.create_topic(NewTopic {
            name: name.to_owned(),
            layout: Layout::Spread { partitions: Some(origin.partitions), replicas: None },
            settings: origin.properties().into_iter().collect(),
        })?;
        self.set_source_topic(&topic, origin);
        Ok(())
    }

    fn check_may_join(
        &self,
        link: &Link,
        topic: &Topic,
        seen: &SourceTopic,
    ) -> Result<(), ControllerError> {
        let other_links: Vec<_> = (topic.source_topics.iter())
            .filter_map(|origin| Some((self.image.links().get(origin.link_id)?, origin)))
            .collect();
        let modes = other_links.iter().map(|(other, _)| other.mode).chain([link.mode]);
        let reason = if other_links.is_empty() {
            "a topic of that name is already here"
        } else if modes.into_iter().any(|mode| mode == LinkMode::Exact) {
            "another link feeds the topic of that name, and only links that all merge can share one"
        } else if other_links.iter().any(|(other, origin)| {
            (&other.source_cluster_id, &origin.topic) == (&link.source_cluster_id, &seen.topic)
        }) {
            "another link already brings the same records into the topic of that name"
        } else {
            return Ok(());
        };
        Err(ControllerError::NotOverwritten(reason))
    }

    /// A setting follows the source unless somebody here has given it another value.
    fn settings_after(
        &self,
        topic: &Topic,
        known: &SourceTopic,
        seen: &SourceTopic,
    ) -> Result<Properties, ControllerError> {
        let (before, mut settings) = (known.properties(), topic.overrides.clone());
        settings.retain(|name, value| before.get(name) != Some(value));
        for (name, text) in seen.properties() {
            let value = ConfigLevel::Topic.checked(&name, &text)?;
            settings.entry(name).or_insert(value);
        }
        TopicConfig::check(&self.image.layers(Some(&settings)))?;
        Ok(settings)
    }

    /// Gives the source's value back to each setting that an operator's change has left without one. The default
    /// that would apply instead could expire records at once.
    pub(super) fn fall_back_on_source(&self, resource: &ConfigResource, settings: &mut Properties) {
        let ConfigResource::Topic(name) = resource else { return };
        let Some(origin) = self.image.topic(name).and_then(|topic| topic.source_topics.first())
        else {
            return;
        };
        for (name, value) in origin.properties() {
            settings.entry(name).or_insert(value);
        }
    }

    pub(super) fn set_source_topic(&mut self, topic: &Topic, origin: SourceTopic) {
        let mut source_topics = topic.source_topics.to_vec();
        match source_topics.iter_mut().find(|known| known.link_id == origin.link_id) {
            Some(known) if *known == origin => return,
            Some(known) => *known = origin,
            None => source_topics.push(origin),
        }
        self.emit(Record::SourceTopics(SourceTopicsRecord { topic_id: topic.id, source_topics }));
    }
}

/// Checks that the records of `origin` may come to the cluster with this id.
pub fn check_is_no_loop(origin: &SourceTopic, cluster_id: &str) -> Result<(), ControllerError> {
    if origin.lineage.iter().any(|passed| passed == cluster_id) {
        return Err(ControllerError::Loop(format!(
            "the source's topic {} is itself mirrored from this cluster",
            origin.topic
        )));
    }
    Ok(())
}

//! The lifecycle of a mirror link: adding and changing it, storing its notices, and promoting or removing it.

use std::sync::Arc;

use ringlog_config::Quoted;
use ringlog_metadata::records::{NoticesRecord, Record, RemoveLinkRecord, SourceTopicsRecord};
use ringlog_metadata::{
    FeatureLevel, Link, LinkState, Notice, Promotion, SourceSetting, SourceTopic, id, is_encrypted,
};
use ringlog_protocol::split_address;
use uuid::Uuid;

use super::{Controller, check_topic_name};
use crate::ControllerError;
use crate::link_commands::{AddNotices, AdvanceLink, AlterLink};

/// Each link has a planner that looks at every topic, and connections on every shard.
pub const MAX_LINKS: usize = 64;

/// It goes into client ids, metric labels and log lines.
const MAX_LINK_NAME_BYTES: usize = 64;

/// This is enough for some dozens of bootstrap servers.
const MAX_SOURCE_BYTES: usize = 4096;

/// This is enough for a key, its chain and a bundle of CAs. Every change to the link stores them again.
const MAX_SOURCE_SETTINGS_BYTES: usize = 1 << 20;

/// A notice may quote the source, whose messages can be of any length.
const MAX_DETAIL_CHARS: usize = 512;

impl Controller {
    pub(crate) fn add_link(&mut self, link: Link) -> Result<(), ControllerError> {
        check_link(&link)?;
        self.check_source_settings(&link.source_settings)?;
        if self.image.links().named(&link.name).is_some() {
            return Err(ControllerError::Request(format!(
                "there is already a link named {}",
                link.name
            )));
        }
        if self.image.links().iter().len() >= MAX_LINKS {
            return Err(ControllerError::Request(format!(
                "a cluster can have at most {MAX_LINKS} links"
            )));
        }
        self.check_is_another_cluster(&link.source_cluster_id)?;
        let (id, state) = (id::new_id(&mut self.random), LinkState::Running);
        let (resolutions, promoted_topics, has_first_topics) = Default::default();
        self.emit(Record::Link(Link {
            id,
            state,
            resolutions,
            promoted_topics,
            has_first_topics,
            ..link
        }));
        Ok(())
    }

    pub fn alter_link(&mut self, change: AlterLink) -> Result<(), ControllerError> {
        let before = self.image.links().named(&change.name).cloned();
        let before = before.ok_or_else(|| ControllerError::UnknownLink(change.name.clone()))?;
        let mut link = change.applied_to(&before);
        check_link(&link)?;
        self.check_source_settings(change.source_settings.as_deref().unwrap_or_default())?;
        if !change.resolutions.is_empty() {
            self.check_is_agreed("resolving a blocked partition", FeatureLevel::JOURNAL)?;
        }

        use LinkState::{CatchingUp, Paused, Promoted, Removing, Running, Sealing};
        match (link.state, change.state) {
            (Running | Paused | CatchingUp | Promoted, None) => {}
            (Running | Paused | CatchingUp, Some(state @ (Running | Paused))) => link.state = state,
            (Running | Paused | CatchingUp, Some(CatchingUp)) => {
                let was_paused = match link.state {
                    CatchingUp => link.promotion.was_paused,
                    state => state == Paused,
                };
                let version = self.image.version();
                link.promotion = Promotion { was_paused, version, ..change.promotion };
                link.state = CatchingUp;
            }
            (Sealing | Promoted, Some(CatchingUp)) => {}
            (_, Some(Removing)) if self.image.mirrored_by(link.id).next().is_none() => {
                self.emit(Record::RemoveLink(RemoveLinkRecord { id: link.id }));
                return Ok(());
            }
            (_, Some(Removing)) => link.state = Removing,
            (state, _) => {
                return Err(ControllerError::Request(format!(
                    "the link {} is {state}, and can only be removed",
                    link.name
                )));
            }
        }
        // Stored again even if nothing changes here, since another node may have lost the key to its copy.
        if link != *before || (change.state.is_none() && !is_encrypted(&link)) {
            self.emit(Record::Link(link));
        }
        Ok(())
    }

    fn check_source_settings(&self, settings: &[SourceSetting]) -> Result<(), ControllerError> {
        settings.iter().try_for_each(|setting| self.check_setting_is_agreed(&setting.name))
    }

    pub(crate) fn advance_link(&mut self, command: AdvanceLink) -> Result<(), ControllerError> {
        let link = self.link_with_id(command.link_id)?;
        if (link.state, &link.promotion) != (command.from, &command.promotion) {
            return Err(ControllerError::Request(format!(
                "the link {} has changed since",
                link.name
            )));
        }
        let next = match link.state {
            LinkState::CatchingUp if !command.gives_up => Some(LinkState::Sealing),
            LinkState::CatchingUp if link.promotion.was_paused => Some(LinkState::Paused),
            LinkState::CatchingUp => Some(LinkState::Running),
            LinkState::Sealing => Some(LinkState::Promoted),
            LinkState::Removing => None,
            state => {
                return Err(ControllerError::Request(format!("the link {} is {state}", link.name)));
            }
        };
        self.emit_notices(link.id, command.notices);
        if link.state.seals() {
            self.release_topics(link.id);
        }
        let promoted_topics = command.promoted_topics;
        self.emit(match next {
            Some(state) => Record::Link(Link { state, promoted_topics, ..Link::clone(&link) }),
            None => Record::RemoveLink(RemoveLinkRecord { id: link.id }),
        });
        Ok(())
    }

    pub fn add_notices(&mut self, command: AddNotices) -> Result<(), ControllerError> {
        let AddNotices { link_id, notices, halts } = command;
        self.link_with_id(link_id)?;
        if let (Some(topic_id), Some(notice)) = (halts, notices.first()) {
            let topic = self.topic_with_id(topic_id)?;
            if let Some(origin) = topic.origin(link_id).filter(|origin| origin.halt.is_none()) {
                self.set_source_topic(
                    &topic,
                    SourceTopic { halt: Some(notice.kind), ..origin.clone() },
                );
            }
        }
        // A shard sends a notice again if it cannot be sure that it was stored.
        let known = self.image.links().notices(link_id).kept;
        let is_new = |notice: &Notice| {
            !known.iter().any(|it| notice.repeats(it) && it.end_offset == notice.end_offset)
        };
        self.emit_notices(link_id, notices.into_iter().filter(is_new).collect());
        Ok(())
    }

    pub(super) fn link_with_id(&self, id: Uuid) -> Result<Arc<Link>, ControllerError> {
        self.image
            .links()
            .get(id)
            .cloned()
            .ok_or_else(|| ControllerError::UnknownLink(id::id_text(id)))
    }

    pub(super) fn check_is_another_cluster(&self, cluster_id: &str) -> Result<(), ControllerError> {
        if cluster_id == self.image.cluster_id_text() {
            return Err(ControllerError::Loop("the source is this cluster itself".to_owned()));
        }
        Ok(())
    }

    fn emit_notices(&mut self, link_id: Uuid, mut notices: Vec<Notice>) {
        for Notice { detail, .. } in &mut notices {
            let end = detail.char_indices().nth(MAX_DETAIL_CHARS);
            detail.truncate(end.map_or(detail.len(), |(end, _)| end));
        }
        if !notices.is_empty() {
            self.emit(Record::Notices(NoticesRecord { link_id, notices, dropped: 0 }));
        }
    }

    /// A topic that no other link mirrors into becomes an ordinary one.
    fn release_topics(&mut self, link_id: Uuid) {
        let mut topics: Vec<_> =
            self.image.mirrored_by(link_id).map(|(topic, _)| Arc::clone(topic)).collect();
        topics.sort_unstable_by_key(|topic| topic.ordinal);
        for topic in topics {
            let others = topic.source_topics.iter().filter(|origin| origin.link_id != link_id);
            let source_topics = others.cloned().collect();
            self.emit(Record::SourceTopics(SourceTopicsRecord {
                topic_id: topic.id,
                source_topics,
            }));
        }
    }
}

/// Checks the parts of a link that depend on neither the metadata nor the source.
pub fn check_link(link: &Link) -> Result<(), ControllerError> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let is_address = |address: &str| {
        let (host, port) = split_address::<u16>(address).unwrap_or_default();
        let is_host = host.bytes().all(|byte| is_plain(byte) || b":%".contains(&byte));
        is_host && !host.is_empty() && port != 0 && !address.contains(char::is_whitespace)
    };
    let settings = link.source_settings.iter();
    let settings_bytes: usize = settings.map(|given| given.name.len() + given.value.len()).sum();

    let reason = if !(1..=MAX_LINK_NAME_BYTES).contains(&link.name.len())
        || !link.name.bytes().all(is_plain)
    {
        format!(
            "a link's name has 1 to {MAX_LINK_NAME_BYTES} ASCII letters, digits, '.', '_' and '-', unlike {}",
            Quoted(&link.name)
        )
    } else if link.source.len() > MAX_SOURCE_BYTES {
        format!("the source's addresses may take at most {MAX_SOURCE_BYTES} bytes")
    } else if let Some(address) = link.source.split(',').find(|address| !is_address(address)) {
        format!("the source's address {} is not HOST:PORT", Quoted(address))
    } else if settings_bytes > MAX_SOURCE_SETTINGS_BYTES {
        format!("the source's settings may take at most {MAX_SOURCE_SETTINGS_BYTES} bytes")
    } else if check_topic_name(&link.destination_name("t")).is_err() {
        format!("no topic's name can start with the prefix {}", Quoted(&link.prefix))
    } else if link.throttle_bytes_per_second < 0 {
        "a throttle cannot be negative".to_owned()
    } else {
        return Ok(());
    };
    Err(ControllerError::Request(reason))
}

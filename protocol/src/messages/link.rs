//! A link between clusters, as [Ringlog's own requests](super::mirror) carry it. The metadata stores links and notices
//! in these same layouts, so they are part of the data format.

use std::collections::BTreeMap;
use std::fmt;

use uuid::Uuid;

use crate::codec::{Buffer, Decoder, Encoder};
use crate::{DecodeError, ErrorCode, Offset, SecretBytes, Wire, message, wire_structs};

/// Declares an enumeration that is stored as a number and shown as a word. Neither is ever changed or used again.
macro_rules! wire_enum {
    ($(#[$attribute:meta])* $name:ident {
        $($(#[$variant_attribute:meta])* $variant:ident = $code:literal, $word:literal;)+
    }) => {
        $(#[$attribute])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[$variant_attribute])* $variant = $code,)+
        }

        impl $name {
            pub fn word(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(self.word())
            }
        }

        #[cfg(test)]
        impl crate::tests::Sample for $name {
            fn sample(rng: &mut fastrand::Rng, _: i16) -> Self {
                rng.choice([$(Self::$variant),+]).expect("it has a variant")
            }
        }

        impl Wire for $name {
            fn encode<B: Buffer>(&self, encoder: &mut Encoder<'_, B>) {
                (*self as i8).encode(encoder);
            }

            fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError> {
                match i8::decode(decoder)? {
                    $($code => Ok(Self::$variant),)+
                    other => Err(DecodeError::UnknownChoice(other)),
                }
            }
        }
    };
}

wire_enum! {
    LinkMode {
        /// The source's batches as they are, at the same offsets.
        #[default]
        Exact = 0, "exact";
        /// Committed records at new offsets, in a topic that other links may feed too.
        Merge = 1, "merge";
    }
}

wire_enum! {
    LinkState {
        #[default]
        Running = 0, "running";
        Paused = 1, "paused";
        /// The first half of a promotion. Copying goes on until nothing is left.
        CatchingUp = 2, "catching-up";
        /// The second half, from which there is no way back. Copying has stopped, and open transactions are aborted.
        Sealing = 3, "sealing";
        /// It has let go of its topics, and is kept for its notices.
        Promoted = 4, "promoted";
        /// Like `Sealing`, but the link goes at the end.
        Removing = 5, "removing";
    }
}

wire_enum! {
    /// What can keep a copy from being whole.
    NoticeKind {
        /// The source deleted records before they were copied.
        #[default]
        Expired = 0, "expired";
        /// The source's topic is another one, or cannot be shown to be the same.
        Recreated = 1, "recreated";
        /// The source no longer has records that were copied.
        Truncated = 2, "truncated";
        OldFormat = 3, "old-format";
        Unreachable = 4, "unreachable";
        /// The source's address leads to another cluster than it did.
        SourceChanged = 5, "source-changed";
        Loop = 6, "loop";
        /// The destination has a topic of that name that is not this link's.
        Exists = 7, "exists";
        /// The source no longer shows the topic, or shows none that the link asks for.
        Gone = 8, "gone";
        /// One side would not do what the link needs.
        Refused = 9, "refused";
        /// A group's offsets were not brought over.
        Group = 10, "group";
        StillWritten = 11, "still-written";
        /// A promotion was given up.
        NotPromoted = 12, "not-promoted";
        /// What a promotion may have left behind, or the source took after it.
        Missing = 13, "missing";
        /// A transaction that was open when the link ended.
        Aborted = 14, "aborted";
        /// The source sent bytes that are not a sound batch.
        Corrupt = 15, "corrupt";
        /// The source may have compacted tombstones away before they were copied.
        Tombstones = 16, "tombstones";
        /// The destination has lost records that it had merged.
        Lost = 17, "lost";
        /// An open transaction may have lost its marker at the source.
        Undecided = 18, "undecided";
        /// What a promotion or a removal is waiting for.
        Behind = 30, "behind";
    }
}

wire_enum! {
    /// What an operator knows, and a link cannot find out.
    Finding {
        #[default]
        SameTopic = 0, "the source's topic is the one that was copied";
        Committed = 1, "the transaction was committed";
        Aborted = 2, "the transaction was aborted";
        StillOpen = 3, "the transaction's marker is yet to be copied";
    }
}

/// The most resolutions that a link keeps. Each has done its work within seconds.
pub const MAX_RESOLUTIONS: usize = 10_000;

wire_structs! {
    pub struct Link {
        /// A link that is removed and added again has another.
        id: Uuid,
        name: String,
        /// Bootstrap servers, with commas between them.
        source: String,
        /// Empty until the source has first been reached. Until then the link has no topics.
        source_cluster_id: String,
        source_settings: Vec<SourceSetting>,
        /// Patterns for whole names at the source.
        topics: String,
        groups: Option<String>,
        /// Goes before a source topic's name to make the destination's.
        prefix: String,
        mode: LinkMode,
        state: LinkState,
        /// For the whole link; 0 for no limit.
        throttle_bytes_per_second: i64,
        /// Counts only while the link is catching up.
        promotion: Promotion,
        /// The oldest first.
        resolutions: Vec<Resolution> [0.., tag 0],
        /// Where the copies ended, once it is promoted.
        promoted_topics: Option<Vec<PromotedTopic>> [0.., tag 1],
        /// Whether it has the topics that the source had at first. Of a later one it owes all records.
        has_first_topics: bool [0.., tag 2],
    }

    /// An operator's answer to what one partition waits for.
    pub struct Resolution {
        /// Of the topic here.
        topic_id: Uuid,
        partition: i32,
        /// Where the transaction begins, or where the copy ends if it is about the topic.
        offset: Offset,
        finding: Finding,
        time_ms: i64,
    }

    pub struct PromotedTopic {
        source_topic: String,
        /// Nil if the source is too old to have one.
        source_topic_id: Uuid,
        /// By partition, in the source's offsets.
        copied_offsets: Vec<Offset>,
        is_halted: bool,
    }

    /// One of Kafka's client properties. Any may be a password or a key.
    pub struct SourceSetting {
        name: String,
        value: SecretBytes,
    }

    pub struct Promotion {
        is_forced: bool,
        /// For how long the source may be written or be out of reach before the promotion is given up.
        patience_ms: i64,
        was_paused: bool,
        /// Of the image in which it was asked for, which tells one attempt from the next.
        version: i64,
    }

    /// Something that the operator has to know. Those that tell of loss are stored.
    pub struct Notice {
        kind: NoticeKind,
        /// Its name at the destination; empty if the notice is about the whole link.
        topic: String,
        partition: i32 = -1,
        /// The source's offsets that it concerns, the end not included; -1 where one is not known.
        first_offset: Offset = Offset::NONE,
        end_offset: Offset = Offset::NONE,
        detail: String,
        time_ms: i64,
        /// Where the transaction begins that is undecided.
        transaction_offset: Offset [0.., tag 0] = Offset::NONE,
    }

    /// An operator's change. What is left out stays as it is.
    pub struct AlterLink {
        name: String,
        /// `CatchingUp` promotes it, and `Removing` removes it.
        state: Option<LinkState>,
        promotion: Promotion,
        throttle_bytes_per_second: Option<i64>,
        source: Option<String>,
        source_settings: Option<Vec<SourceSetting>>,
        groups: Option<String> [0.., tag 0],
        /// They are added to the link's.
        resolutions: Vec<Resolution> [0.., tag 1],
    }

    pub struct LinkCommandResult {
        error_code: ErrorCode,
        error_message: Option<String>,
        /// What was left undone, in a command that was carried out otherwise.
        problems: Vec<Notice>,
        /// What is unwise about a command that was carried out.
        warning: Option<String> [0.., tag 0],
    }
}
message!(Link, versions 0..=0, flexible 0..);
message!(AlterLink, versions 0..=0, flexible 0..);
message!(LinkCommandResult, versions 0..=0, flexible 0..);

impl LinkState {
    pub fn copies(self) -> bool {
        matches!(self, Self::Running | Self::CatchingUp)
    }

    /// Whether the link's partitions must stop copying for good and abort the transactions that are open.
    pub fn seals(self) -> bool {
        matches!(self, Self::Sealing | Self::Removing)
    }
}

impl Link {
    pub fn source_properties(&self) -> BTreeMap<String, String> {
        let text = |value: &SecretBytes| String::from_utf8_lossy(&value.0).into_owned();
        self.source_settings.iter().map(|given| (given.name.clone(), text(&given.value))).collect()
    }

    pub fn follows_groups(&self) -> bool {
        self.groups.is_some() && self.mode == LinkMode::Exact
    }

    /// The name that the source's `topic` has at the destination.
    pub fn destination_name(&self, topic: &str) -> String {
        format!("{}{topic}", self.prefix)
    }
}

impl SourceSetting {
    pub fn list(properties: impl IntoIterator<Item = (String, String)>) -> Vec<Self> {
        let setting = |(name, value): (_, String)| Self { name, value: SecretBytes(value.into()) };
        properties.into_iter().map(setting).collect()
    }
}

impl AlterLink {
    /// `link` with all of the change but its state, which only the controller can decide.
    pub fn applied_to(&self, link: &Link) -> Link {
        let throttle = self.throttle_bytes_per_second.unwrap_or(link.throttle_bytes_per_second);
        let mut resolutions = [&link.resolutions[..], &self.resolutions].concat();
        resolutions.drain(..resolutions.len().saturating_sub(MAX_RESOLUTIONS));
        Link {
            resolutions,
            groups: self.groups.clone().or_else(|| link.groups.clone()),
            throttle_bytes_per_second: throttle,
            source: self.source.as_ref().unwrap_or(&link.source).clone(),
            source_settings: self.source_settings.as_ref().unwrap_or(&link.source_settings).clone(),
            ..link.clone()
        }
    }
}

impl Notice {
    pub fn new(kind: NoticeKind, topic: &str, detail: impl Into<String>) -> Self {
        Self { kind, topic: topic.to_owned(), detail: detail.into(), ..Self::default() }
    }

    /// Whether `other` tells of the same event, perhaps with later figures.
    pub fn repeats(&self, other: &Self) -> bool {
        let is_same_place = (self.kind, &self.topic, self.partition, self.first_offset)
            == (other.kind, &other.topic, other.partition, other.first_offset);
        is_same_place && (!self.topic.is_empty() || self.detail == other.detail)
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: ", self.kind)?;
        if !self.topic.is_empty() {
            formatter.write_str(&self.topic)?;
            if self.partition >= 0 {
                write!(formatter, " partition {}", self.partition)?;
            }
            match (self.first_offset, self.end_offset) {
                (Offset(..0), _) => {}
                (first, end) if end <= first => write!(formatter, ", from offset {first}")?,
                (first, end) => write!(formatter, ", offsets {first} to {}", end - 1)?,
            }
            formatter.write_str(": ")?;
        }
        formatter.write_str(&self.detail)
    }
}

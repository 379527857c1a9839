//! What operators, planners and copying shards ask the controller about links.

use ringlog_protocol::{ErrorCode, message, wire_structs};
use uuid::Uuid;

use super::SourceSetting;
use super::{Command, Controller, Link, LinkState, Notice, Origin, Promotion, Refusal};

wire_structs! {
    /// The controller chooses the id.
    pub struct AddLink {
        link: Link,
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
    }

    /// Brings the destination's topics in line with what was seen at the source.
    pub struct FollowSource {
        link_id: Uuid,
        cluster_id: String,
        topics: Vec<Origin>,
    }

    pub struct FileNotices {
        link_id: Uuid,
        notices: Vec<Notice>,
        /// A topic here into which the link must copy no more, for the reason that the first notice gives.
        halts: Option<Uuid>,
    }

    /// A planner's step in a promotion or a removal. It counts only if the link is still as the planner saw it.
    pub struct AdvanceLink {
        link_id: Uuid,
        from: LinkState,
        promotion: Promotion,
        /// Whether a promotion that is catching up ends instead of going on.
        gives_up: bool,
        notices: Vec<Notice>,
    }

    pub struct Ruling {
        error_code: ErrorCode,
        error_message: Option<String>,
        /// What was left undone, in a command that was carried out otherwise.
        problems: Vec<Notice>,
    }
}
message!(Ruling, versions 0..=0, flexible 0..);

impl AlterLink {
    /// `link` with all of the change but its state, which only the controller can decide.
    pub fn applied_to(&self, link: &Link) -> Link {
        let throttle = self.throttle_bytes_per_second.unwrap_or(link.throttle_bytes_per_second);
        Link {
            throttle_bytes_per_second: throttle,
            source: self.source.as_ref().unwrap_or(&link.source).clone(),
            source_settings: self.source_settings.as_ref().unwrap_or(&link.source_settings).clone(),
            ..link.clone()
        }
    }
}

impl From<Result<Vec<Notice>, Refusal>> for Ruling {
    fn from(outcome: Result<Vec<Notice>, Refusal>) -> Self {
        match outcome {
            Ok(problems) => Self { problems, ..Self::default() },
            Err(refusal) => Self {
                error_code: refusal.code(),
                error_message: Some(refusal.to_string()),
                problems: Vec::new(),
            },
        }
    }
}

macro_rules! commands {
    ($($kind:literal: $command:ty => $decide:expr;)+) => {$(
        message!($command, versions 0..=0, flexible 0..);

        impl Command for $command {
            const KIND: i16 = $kind;
            type Outcome = Ruling;

            fn decide(self, controller: &mut Controller, _: i16) -> Ruling {
                let decide: fn(&mut Controller, Self) -> Result<Vec<Notice>, Refusal> = $decide;
                decide(controller, self).into()
            }
        }
    )+};
}

commands! {
    1030: AddLink => |controller, command| controller.add_link(command.link).map(no_problems);
    1031: AlterLink => |controller, command| controller.alter_link(command).map(no_problems);
    1032: FollowSource => Controller::follow_source;
    1033: FileNotices => |controller, command| controller.file_notices(command).map(no_problems);
    1034: AdvanceLink => |controller, command| controller.advance_link(command).map(no_problems);
}

fn no_problems((): ()) -> Vec<Notice> {
    Vec::new()
}

//! The commands about mirror links that operators, planners and shards send to the controller.

use ringlog_metadata::{Link, LinkState, Notice, Promotion, SourceTopic};
use ringlog_protocol::messages::link::PromotedTopic;
use ringlog_protocol::{message, wire_structs};
use uuid::Uuid;

use crate::{Command, Controller, ControllerError};

pub use ringlog_protocol::messages::link::{AlterLink, LinkCommandResult};

wire_structs! {
    /// The controller chooses the id.
    pub struct AddLink {
        link: Link,
    }

    /// Brings the destination's topics in line with what was seen at the source.
    pub struct FollowSource {
        link_id: Uuid,
        cluster_id: String,
        topics: Vec<SourceTopic>,
        /// Whether these are the last topics of one scan of the source.
        is_last: bool [0.., tag 0],
    }

    pub struct AddNotices {
        link_id: Uuid,
        notices: Vec<Notice>,
        /// A local topic into which the link must stop copying, for the reason in the first notice.
        halts: Option<Uuid>,
    }

    /// A planner's step in a promotion or a removal. It is refused if the link has changed since the planner read it.
    pub struct AdvanceLink {
        link_id: Uuid,
        from: LinkState,
        promotion: Promotion,
        /// Whether a promotion that is catching up ends instead of going on.
        gives_up: bool,
        notices: Vec<Notice>,
        /// Set in the step that ends a promotion.
        promoted_topics: Option<Vec<PromotedTopic>> [0.., tag 0],
    }
}
message!(AddLink, versions 0..=0, flexible 0..);
message!(FollowSource, versions 0..=0, flexible 0..);
message!(AddNotices, versions 0..=0, flexible 0..);
message!(AdvanceLink, versions 0..=0, flexible 0..);

impl From<ControllerError> for LinkCommandResult {
    fn from(error: ControllerError) -> Self {
        let (error_code, error_message) = (error.code(), Some(error.to_string()));
        Self { error_code, error_message, ..Self::default() }
    }
}

macro_rules! commands {
    ($($kind:literal: $command:ty => $decide:expr;)+) => {$(
        impl Command for $command {
            const KIND: i16 = $kind;
            type Outcome = LinkCommandResult;

            fn decide(self, controller: &mut Controller, _: i16) -> LinkCommandResult {
                let decide: fn(&mut Controller, Self) -> Result<Vec<Notice>, ControllerError> = $decide;
                let carried_out = |problems| LinkCommandResult { problems, ..LinkCommandResult::default() };
                decide(controller, self).map_or_else(LinkCommandResult::from, carried_out)
            }
        }
    )+};
}

commands! {
    1030: AddLink => |controller, command| controller.add_link(command.link).map(no_problems);
    1031: AlterLink => |controller, command| controller.alter_link(command).map(no_problems);
    1032: FollowSource => Controller::follow_source;
    1033: AddNotices => |controller, command| controller.add_notices(command).map(no_problems);
    1034: AdvanceLink => |controller, command| controller.advance_link(command).map(no_problems);
}

fn no_problems((): ()) -> Vec<Notice> {
    Vec::new()
}

//! Creating topics with the defaults because a client has asked after them, as Metadata and FindCoordinator do.

use ringlog_controller::{Command, Controller, ControllerError};
use ringlog_protocol::{ErrorCode, message, wire_structs};

use super::{Context, admin};

wire_structs! {
    pub(super) struct EnsureTopics {
        names: Vec<String>,
    }

    pub(super) struct EnsureTopicsOutcome {
        each: Vec<TopicResult>,
    }

    pub(super) struct TopicResult {
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
message!(EnsureTopics, versions 0..=0, flexible 0..);
message!(EnsureTopicsOutcome, versions 0..=0, flexible 0..);

impl Command for EnsureTopics {
    const KIND: i16 = 1100;
    type Outcome = EnsureTopicsOutcome;

    fn decide(self, controller: &mut Controller, _: i16) -> EnsureTopicsOutcome {
        let each = self.names.iter().map(|name| {
            let (error_code, error_message) = admin::api_error(&controller.ensure_topic(name));
            TopicResult { error_code, error_message }
        });
        EnsureTopicsOutcome { each: each.collect() }
    }
}

/// A result for each name, once this node knows the topics that now exist.
pub(super) async fn ensure(
    context: &Context,
    names: Vec<String>,
) -> Result<Vec<TopicResult>, ControllerError> {
    Ok(context.shard.command(&EnsureTopics { names }, 0).await?.each)
}

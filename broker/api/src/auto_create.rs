//! Creating topics with the defaults because a client has asked after them, as Metadata and FindCoordinator do.

use ringlog_controller::{Command, Controller, ControllerError};
use ringlog_protocol::{ErrorCode, message, wire_structs};

use super::{Context, admin};

wire_structs! {
    pub(super) struct EnsureTopics {
        names: Vec<String>,
    }

    pub(super) struct Verdicts {
        each: Vec<Verdict>,
    }

    pub(super) struct Verdict {
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
message!(EnsureTopics, versions 0..=0, flexible 0..);
message!(Verdicts, versions 0..=0, flexible 0..);

impl Command for EnsureTopics {
    const KIND: i16 = 1100;
    type Outcome = Verdicts;

    fn decide(self, controller: &mut Controller, _: i16) -> Verdicts {
        let each = self.names.iter().map(|name| {
            let (error_code, error_message) = admin::verdict(&controller.ensure_topic(name));
            Verdict { error_code, error_message }
        });
        Verdicts { each: each.collect() }
    }
}

/// A verdict for each name, once this node knows the topics that now exist.
pub(super) async fn ensure(
    context: &Context,
    names: Vec<String>,
) -> Result<Vec<Verdict>, ControllerError> {
    Ok(context.shard.command(&EnsureTopics { names }, 0).await?.each)
}

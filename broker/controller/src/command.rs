//! Commands for the controller, and their encoding, in which any node can forward one to the active controller.

use bytes::Bytes;
use ringlog_protocol::{Message, wire_structs};

use crate::Controller;

/// A request that the controller decides.
pub trait Command: Message {
    /// Kafka's API key for one of Kafka's requests. Ringlog's own commands count from 1000.
    const KIND: i16;
    type Outcome: Message + Send + 'static;

    /// `version` is the one in which both the command and its outcome travel.
    fn decide(self, controller: &mut Controller, version: i16) -> Self::Outcome;
}

wire_structs! {
    /// An encoded [`Command`].
    pub struct EncodedCommand {
        kind: i16,
        version: i16,
        body: Bytes,
    }
}

impl EncodedCommand {
    pub fn new<C: Command>(command: &C, version: i16) -> Self {
        Self { kind: C::KIND, version, body: encode(command, version) }
    }
}

/// How to run one kind of [`Command`]. A node is given a table of these.
pub struct CommandHandler {
    kind: i16,
    run: fn(&mut Controller, &EncodedCommand) -> Option<Bytes>,
}

impl CommandHandler {
    pub const fn of<C: Command>() -> Self {
        Self {
            kind: C::KIND,
            run: |controller, encoded| {
                let command = C::read_from(&encoded.body, encoded.version).ok()?;
                Some(encode(&command.decide(controller, encoded.version), encoded.version))
            },
        }
    }

    /// Runs `encoded` and returns its encoded outcome, or `None` if this handler cannot read it.
    pub fn apply(&self, controller: &mut Controller, encoded: &EncodedCommand) -> Option<Bytes> {
        (encoded.kind == self.kind).then(|| (self.run)(controller, encoded))?
    }
}

fn encode(message: &impl Message, version: i16) -> Bytes {
    let mut bytes = Vec::new();
    message.write_to(&mut bytes, version);
    bytes.into()
}

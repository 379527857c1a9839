//! The quorum's own tests: nodes on a scripted network, and one node on real files. Whole clusters under random faults
//! are the simulation's job.

mod directories;
mod features;
mod nodes;
mod rig;

use ringlog_controller::{
    Command, CommandHandler, ConfigEdit, ConfigResource, Controller, Layout, NewTopic,
};
use ringlog_protocol::{message, wire_structs};

const HANDLERS: &[CommandHandler] = &[CommandHandler::of::<Change>()];

/// A topic setting that takes any text.
const NOTE: &str = "message.format.version";

wire_structs! {
    /// Sets the topic's note if there is one. Otherwise creates it, or with no partitions deletes it.
    struct Change {
        topic: String,
        partitions: i32,
        note: Option<String>,
    }
}

message!(Change, versions 0..=0, flexible 0..);

impl Change {
    fn create(topic: &str, partitions: i32) -> Self {
        Self { topic: topic.to_owned(), partitions, note: None }
    }

    fn delete(topic: &str) -> Self {
        Self::create(topic, 0)
    }

    fn note(topic: &str, note: String) -> Self {
        Self { note: Some(note), ..Self::create(topic, 0) }
    }
}

impl Command for Change {
    const KIND: i16 = i16::MAX;
    type Outcome = Self;

    fn decide(self, controller: &mut Controller, _: i16) -> Self {
        let name = self.topic.clone();
        if let Some(note) = self.note.clone() {
            let edits = vec![(NOTE.to_owned(), ConfigEdit::Set(note))];
            controller.edit_settings(&ConfigResource::Topic(name), edits).unwrap();
        } else if self.partitions == 0 {
            controller.delete_topic(&controller.topic_named(&name).unwrap()).unwrap();
        } else {
            let layout = Layout::Spread { partitions: Some(self.partitions), replicas: None };
            controller.create_topic(NewTopic { name, layout, settings: Vec::new() }).unwrap();
        }
        self
    }
}

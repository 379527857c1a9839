//! The controller's thread. It runs the commands that are waiting, stores their records with one sync, makes the new
//! partitions' directories, has every shard take the new image, and only then replies.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use tracing::{error, info, warn};

use super::id::new_id;
use super::journal::{Journal, Space, WriteError};
use super::records::{self, ConfigRecord, Record};
use super::{Changes, Controller, Image, Refusal, Topic};
use crate::config::is_inert_on_topic;
use crate::datadir::DataDirs;

/// Enough for every connection of a large fleet of producers to ask for its id at once. More are told to try again.
const MAX_QUEUED_COMMANDS: usize = 16_384;

/// Sharing a sync among more gains nothing, and would keep the first waiting.
const MAX_COMMANDS_PER_COMMIT: usize = 256;

/// Runs on the controller, or learns why it cannot.
type Command = Box<dyn FnOnce(Result<&mut Controller, Refusal>) -> Reply + Send>;
/// Learns whether the command's records were stored.
type Reply = Box<dyn FnOnce(Result<(), Refusal>)>;

enum Message {
    Command(Command),
    Stop,
}

/// The way to the controller, from any thread.
#[derive(Clone)]
pub struct ControllerHandle(flume::Sender<Message>);

impl ControllerHandle {
    /// Queues `command` without waiting. `reply` gets its outcome, on another thread, once its changes are durable and
    /// every shard has them; or the reason why they are not.
    pub fn submit<T: 'static>(
        &self,
        command: impl FnOnce(&mut Controller) -> T + Send + 'static,
        reply: impl FnOnce(Result<T, Refusal>) + Send + 'static,
    ) {
        let command: Command = Box::new(|controller| {
            let outcome = controller.map(command);
            Box::new(|stored| reply(stored.and(outcome)))
        });
        if let Err(unsent) = self.0.try_send(Message::Command(command)) {
            refuse(unsent.into_inner(), Refusal::Busy);
        }
    }
}

fn refuse(message: Message, refusal: Refusal) {
    if let Message::Command(command) = message {
        command(Err(refusal))(Ok(()));
    }
}

/// The controller with its journal, not yet running.
pub struct Driver {
    controller: Controller,
    journal: Journal,
    /// Why the journal can no longer be trusted to store anything.
    failure: Option<Refusal>,
    dirs: Arc<DataDirs>,
    published: Arc<Image>,
    handle: ControllerHandle,
    messages: flume::Receiver<Message>,
}

/// The running controller.
pub struct ControllerThread {
    handle: ControllerHandle,
    thread: JoinHandle<()>,
}

impl ControllerThread {
    /// Finishes the commands that were submitted before, and waits for the thread to end.
    pub fn stop(self) {
        let _ = self.handle.0.send(Message::Stop);
        let _ = self.thread.join();
    }
}

impl Driver {
    pub(super) fn new(image: Image, journal: Journal, dirs: Arc<DataDirs>) -> Self {
        let (sender, messages) = flume::bounded(MAX_QUEUED_COMMANDS);
        let driver = Self {
            published: Arc::new(image.clone()),
            controller: Controller::new(image, new_id),
            journal,
            failure: None,
            dirs,
            handle: ControllerHandle(sender),
            messages,
        };
        driver.make_directories(driver.published.topics());
        driver
    }

    /// The metadata as it was found at start-up.
    pub fn image(&self) -> Arc<Image> {
        Arc::clone(&self.published)
    }

    pub fn handle(&self) -> ControllerHandle {
        self.handle.clone()
    }

    /// `publish` must return only once every shard has opened the new partitions and closed the deleted ones.
    pub fn start(
        mut self,
        mut publish: impl FnMut(Arc<Image>, &Changes) + Send + 'static,
    ) -> io::Result<ControllerThread> {
        let handle = self.handle();
        let thread =
            thread::Builder::new().name("ringlog-control".to_owned()).spawn(move || {
                while self.run_one_commit(&mut publish) {}
                self.messages.drain().for_each(|message| refuse(message, Refusal::Busy));
            })?;
        Ok(ControllerThread { handle, thread })
    }

    /// Waits for commands and sees them through. Returns whether to go on.
    fn run_one_commit(&mut self, publish: &mut impl FnMut(Arc<Image>, &Changes)) -> bool {
        let (mut records, mut replies, mut is_running) = (Vec::new(), Vec::new(), true);
        let mut next = self.messages.recv().ok();
        while let Some(message) = next {
            let Message::Command(command) = message else {
                is_running = false;
                break;
            };
            let first_new = records.len();
            replies.extend(self.stage(command, &mut records));
            // A deleted topic's directories must be gone before its name is used again.
            let has_deleted =
                records[first_new..].iter().any(|record| matches!(record, Record::RemoveTopic(_)));
            if has_deleted || replies.len() == MAX_COMMANDS_PER_COMMIT {
                break;
            }
            next = self.messages.try_recv().ok();
        }

        let stored = if records.is_empty() { Ok(()) } else { self.commit(&records, publish) };
        replies.into_iter().for_each(|reply| reply(stored.clone()));
        if self.failure.is_none() && self.journal.is_due_for_rewrite() {
            match self.journal.rewrite(&records::encode(&self.published.snapshot())) {
                Ok(()) => {}
                Err(WriteError::Abandoned(error)) => {
                    warn!("cannot shorten the metadata log for now: {error}")
                }
                Err(WriteError::Uncertain(error)) => drop(self.fail(&error)),
            }
        }
        is_running
    }

    /// Runs a command and adds its records to the next commit. If there is no room for them, it alone is refused.
    fn stage(&mut self, command: Command, staged: &mut Vec<Record>) -> Option<Reply> {
        let before = self.controller.image().clone();
        let reply = command(Ok(&mut self.controller));
        let records = self.controller.take_records();
        if records.is_empty() {
            return Some(reply);
        }
        let space = if records.iter().any(Record::adds_partitions) {
            Space::LeaveReserve
        } else {
            Space::UseReserve
        };
        let refusal = self.failure.clone().or_else(|| {
            let error = self.journal.stage(&records::encode(&records), space).err()?;
            Some(Refusal::Storage(error.to_string()))
        });
        if let Some(refusal) = refusal {
            self.controller.revert_to(before);
            reply(Err(refusal));
            return None;
        }
        staged.extend(records);
        Some(reply)
    }

    fn commit(
        &mut self,
        records: &[Record],
        publish: &mut impl FnMut(Arc<Image>, &Changes),
    ) -> Result<(), Refusal> {
        if let Err(error) = self.journal.commit() {
            self.controller.revert_to(Image::clone(&self.published));
            return Err(match error {
                WriteError::Abandoned(error) => Refusal::Storage(error.to_string()),
                WriteError::Uncertain(error) => self.fail(&error),
            });
        }
        let image = Arc::new(self.controller.image().clone());
        let before = std::mem::replace(&mut self.published, Arc::clone(&image));
        records.iter().for_each(|record| report(record, &before, &image));
        if records.iter().all(|record| matches!(record, Record::ProducerIds(_))) {
            return Ok(());
        }
        let changes = Changes::between(&before, &image, records);
        let grown =
            changes.created.iter().chain(&changes.changed).filter_map(|id| image.topic_by_id(*id));
        self.make_directories(grown.filter(|topic| {
            before
                .topic_by_id(topic.id)
                .is_none_or(|old| old.partitions.len() < topic.partitions.len())
        }));
        publish(Arc::clone(&image), &changes);
        if !changes.deleted.is_empty() {
            self.remove_directories(
                changes.deleted.iter().filter_map(|id| before.topic_by_id(*id)),
            );
        }
        Ok(())
    }

    /// A failed sync may have dropped what it was to store, and a later one that succeeds would not bring it back.
    fn fail(&mut self, error: &io::Error) -> Refusal {
        error!(
            "cannot write the metadata log: {error}. Topics and settings cannot change until the broker is restarted"
        );
        self.failure
            .insert(Refusal::Storage(format!("{error}; check the disk, and restart the broker")))
            .clone()
    }

    /// Done here so that no shard waits for it. A shard tries again if this fails.
    fn make_directories<'a>(&self, topics: impl Iterator<Item = &'a Arc<Topic>>) {
        let mut has_made_any = false;
        for topic in topics {
            let mut missing = topic
                .indexes()
                .filter(|&index| self.dirs.root_of(topic.id, index).is_none())
                .peekable();
            has_made_any |= missing.peek().is_some();
            if let Err(error) =
                missing.try_for_each(|index| self.dirs.place(topic.identity(), index).map(drop))
            {
                error!("{error}");
            }
        }
        if has_made_any {
            self.sync_directories();
        }
    }

    /// Synced, because the next snapshot forgets that these topics were deleted.
    fn remove_directories<'a>(&self, topics: impl Iterator<Item = &'a Arc<Topic>>) {
        for topic in topics {
            for index in topic.indexes() {
                if let Err(error) = self.dirs.remove(topic.identity(), index) {
                    warn!("cannot delete the directory of {}-{index}: {error}", topic.name);
                }
            }
        }
        self.sync_directories();
    }

    fn sync_directories(&self) {
        if let Err(error) = self.dirs.sync() {
            error!("cannot sync the data directories: {error}");
        }
    }
}

/// Tells the operator what has changed.
fn report(record: &Record, before: &Image, after: &Image) {
    let name_of =
        |id| after.topic_by_id(id).or(before.topic_by_id(id)).map_or("", |topic| &topic.name);
    let warn_of_inert = |topic: &str, settings: &[ConfigRecord]| {
        for setting in
            settings.iter().filter(|setting| is_inert_on_topic(&setting.name, &setting.value))
        {
            warn!("the setting {} of topic {topic} has no effect in Ringlog", setting.name);
        }
    };
    let listed = |settings: &[ConfigRecord]| -> Vec<_> {
        settings.iter().map(|ConfigRecord { name, value }| format!("{name}={value}")).collect()
    };
    match record {
        Record::Topic(topic) => {
            info!("created topic {} with {} partitions", topic.name, topic.partitions.len());
            warn_of_inert(&topic.name, &topic.settings);
        }
        Record::RemoveTopic(topic) => info!("deleted topic {}", name_of(topic.id)),
        Record::Partitions(grown) => {
            info!("added {} partitions to topic {}", grown.added.len(), name_of(grown.topic_id))
        }
        Record::TopicConfig(topic) => {
            info!(
                "topic {} now has the settings {:?}",
                name_of(topic.topic_id),
                listed(&topic.settings)
            );
            warn_of_inert(name_of(topic.topic_id), &topic.settings);
        }
        Record::NodeConfig(node) => {
            info!("the dynamic settings of {:?} are now {:?}", node.scope(), listed(&node.settings))
        }
        Record::Cluster(_) | Record::ProducerIds(_) => {}
    }
}

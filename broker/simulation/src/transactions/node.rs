//! What a node's drivers do around the real [`Coordinator`] and its partitions: they load, store,
//! hold answers until records are replicated, and carry markers. They decide nothing.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use ringlog_config::TransactionConfig;
use ringlog_coordinator::{Moment, Now, Replay, StateMachine};
use ringlog_protocol::{ErrorCode, LeaderEpoch, NodeId, Offset};
use ringlog_replica::Millis;
use ringlog_transaction::{Coordinator, Partitions, PendingMarkers, TransactionError};

use super::context::{Content, IDS, Message, Request, Response, STATE_LOG, Stage, Write};
use super::partition::{Leader, Tail};

const TIMEOUT_MS: i32 = 1000;
const MARKER_PATIENCE_MS: Millis = 100;
const TOPIC: &str = "records";

pub struct Node {
    pub id: NodeId,
    station: Option<Station>,
    /// Writes that wait for the coordinator, by the number of the question, with their own.
    unconfirmed: BTreeMap<u64, (u64, Write)>,
    unreplicated: Vec<(u64, Tail)>,
}

struct Station {
    leader: Leader,
    /// What has to be replicated before the next step: at first the whole log, and then a write.
    awaited: Option<(Tail, Vec<Message>, Vec<PendingMarkers>)>,
    coordinator: Option<Coordinator>,
    held: Vec<Message>,
    deliveries: Vec<Delivery>,
}

struct Delivery {
    dispatch: PendingMarkers,
    /// The partitions that have not acknowledged, by the number of their request.
    unmarked: BTreeMap<u64, i32>,
    deadline: Millis,
}

impl Node {
    pub fn new(id: NodeId) -> Self {
        Self { id, station: None, unconfirmed: BTreeMap::new(), unreplicated: Vec::new() }
    }

    pub fn tick(&mut self, stage: &mut Stage) {
        self.unreplicated.retain(|&(number, tail)| {
            let Some(verdict) = tail.verdict(stage) else { return true };
            stage.send(Message::Response { number, response: verdict.map(|()| None) });
            false
        });
        let leader = Leader::find(stage, self.id, STATE_LOG).ok();
        let kept = self.station.take().filter(|station| Some(station.leader) == leader);
        let station = kept.or_else(|| Some(Station::new(stage, leader?)));
        self.station = station.and_then(|mut it| it.tick(stage, self.id).ok().map(|()| it));
    }

    pub fn serve(&mut self, stage: &mut Stage, number: u64, request: Request) {
        let tail = match request {
            Request::Produce(write) => match Leader::find(stage, self.id, write.index) {
                Ok(leader) if !leader.continues(stage, write) => {
                    let question = stage.ask(STATE_LOG, Request::Enlist(write));
                    self.unconfirmed.insert(question, (number, write));
                    return;
                }
                leader => leader.and_then(|leader| leader.produce(stage, write)),
            },
            Request::Mark { index, marker, ends_epoch } => Leader::find(stage, self.id, index)
                .and_then(|leader| leader.mark(stage, marker, ends_epoch)),
            request => match &mut self.station {
                Some(Station { coordinator: Some(coordinator), held, .. }) => {
                    let response = consult(coordinator, stage, request);
                    return held.push(Message::Response { number, response });
                }
                _ => Err(ErrorCode::NOT_COORDINATOR),
            },
        };
        self.answer(stage, number, tail);
    }

    pub fn hear(&mut self, stage: &mut Stage, number: u64, response: Response) {
        if let Some((number, write)) = self.unconfirmed.remove(&number) {
            let leader = response.and(Leader::find(stage, self.id, write.index));
            let tail = leader.and_then(|leader| leader.produce(stage, write));
            self.answer(stage, number, tail);
        }
        if PendingMarkers::is_settled_by(response.err().unwrap_or(ErrorCode::NONE)) {
            for delivery in self.station.iter_mut().flat_map(|station| &mut station.deliveries) {
                delivery.unmarked.remove(&number);
            }
        }
    }

    fn answer(&mut self, stage: &mut Stage, number: u64, tail: Result<Tail, ErrorCode>) {
        match tail {
            Ok(tail) => self.unreplicated.push((number, tail)),
            Err(code) => stage.send(Message::Response { number, response: Err(code) }),
        }
    }
}

impl Station {
    fn new(stage: &Stage, leader: Leader) -> Self {
        let awaited = Some((leader.tail(stage), Vec::new(), Vec::new()));
        Self { leader, awaited, coordinator: None, held: Vec::new(), deliveries: Vec::new() }
    }

    /// After an error the coordinator is given up.
    fn tick(&mut self, stage: &mut Stage, node: NodeId) -> Result<(), ErrorCode> {
        if let Some(verdict) = self.awaited.as_ref().and_then(|(tail, ..)| tail.verdict(stage)) {
            verdict?;
            let (_, answers, dispatches) = self.awaited.take().expect("it has a verdict");
            self.deliveries.extend(dispatches.into_iter().map(|it| Delivery::start(stage, it)));
            answers.into_iter().for_each(|answer| stage.send(answer));
            self.coordinator.get_or_insert_with(|| load(stage, node, self.leader));
        }
        let Some(coordinator) = &mut self.coordinator else { return Ok(()) };
        let now = now(stage);
        let is_over = |it: &mut Delivery| it.unmarked.is_empty() || it.deadline <= stage.now();
        for Delivery { dispatch, unmarked, .. } in self.deliveries.extract_if(.., is_over) {
            let partitions = unmarked.into_values().map(|index| (TOPIC, index)).collect();
            coordinator.report(now, PendingMarkers { partitions, ..dispatch });
        }
        if coordinator.next_alarm() <= now.steady {
            coordinator.wake(now);
        }
        if self.awaited.is_none() && (coordinator.has_output() || !self.held.is_empty()) {
            let output = coordinator.take_output(now);
            for batch in output.batches {
                self.leader.append(stage, Content::State(batch))?;
            }
            self.awaited =
                Some((self.leader.tail(stage), mem::take(&mut self.held), output.effects));
        }
        Ok(())
    }
}

impl Delivery {
    fn start(stage: &mut Stage, dispatch: PendingMarkers) -> Self {
        let PendingMarkers { marker, ends_epoch, .. } = dispatch;
        let send =
            |(_, index)| (stage.ask(index, Request::Mark { index, marker, ends_epoch }), index);
        let unmarked = dispatch.partitions.iter().map(send).collect();
        Self { dispatch, unmarked, deadline: stage.now() + MARKER_PATIENCE_MS }
    }
}

fn now(stage: &Stage) -> Now {
    Now { steady: Moment(stage.now()), wall_ms: stage.now() }
}

fn load(stage: &Stage, node: NodeId, leader: Leader) -> Coordinator {
    let mut config = stage.world.hosts[&node].config.transactions.clone();
    config.timeout_check_interval_ms = 100;
    let config = Arc::new(config);
    let mut replay = <Coordinator as StateMachine>::Replay::default();
    replay.apply_batches(Offset(0), worn_id(&config)).expect("a coordinator wrote it");
    for content in leader.contents(stage) {
        let Content::State(batch) = content else { unreachable!("the log is the coordinator's") };
        replay.apply_batches(Offset(0), batch).expect("a coordinator wrote it");
    }
    Coordinator::new(replay, config, leader.epoch, now(stage))
}

/// What every log begins with: an id that has a few epochs left.
fn worn_id(config: &Arc<TransactionConfig>) -> &'static Bytes {
    static BATCH: OnceLock<Bytes> = OnceLock::new();
    BATCH.get_or_init(|| {
        let now = Now { steady: Moment(0), wall_ms: 0 };
        let mut coordinator =
            Coordinator::new(Default::default(), config.clone(), LeaderEpoch(0), now);
        for _ in 0..i16::MAX - 8 {
            coordinator.initialise(now, IDS[1], TIMEOUT_MS, None, Some(0)).unwrap();
        }
        coordinator.take_output(now).batches.remove(0)
    })
}

fn consult(coordinator: &mut Coordinator, stage: &mut Stage, request: Request) -> Response {
    let (now, fresh_id) = (now(stage), Some(stage.next_number() as i64));
    let outcome = match request {
        Request::Init { id, claims } => {
            coordinator.initialise(now, id, TIMEOUT_MS, claims, fresh_id)
        }
        Request::End { id, ending } => coordinator.end(now, id, ending, fresh_id),
        Request::Enlist(Write { id, producer, index, .. }) => {
            let partitions = Partitions::from_iter([(TOPIC, index)]);
            return coordinator.add(now, id, producer, &partitions).map(|()| None);
        }
        Request::Produce(_) | Request::Mark { .. } => unreachable!("those are for partitions"),
    };
    outcome.map(Some).map_err(|refusal| match refusal {
        TransactionError::Code(code) => code,
        TransactionError::NeedsProducerId => unreachable!("it was given one"),
    })
}

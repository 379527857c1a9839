//! What drives the real [`Coordinator`] on a simulated node. It loads and stores records, holds responses until the
//! records are replicated, and delivers markers. It makes no decisions of its own.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use ringlog_config::TransactionConfig;
use ringlog_coordinator::{Moment, Now, Replay, StateMachine};
use ringlog_protocol::{ErrorCode, LeaderEpoch, NodeId, Offset};
use ringlog_replica::Millis;
use ringlog_storage::Origin;
use ringlog_transaction::{Coordinator, Partitions, PendingMarkers, TransactionError};

use super::context::{Context, IDS, Message, Request, Response, STATE_LOG, Write};
use super::leader::{Awaited, Leader};

const TIMEOUT_MS: i32 = 1000;
const MARKER_TIMEOUT_MS: Millis = 100;
const TOPIC: &str = "records";

pub struct Node {
    pub id: NodeId,
    active: Option<ActiveCoordinator>,
    /// Writes that wait for the coordinator, keyed by the number of the request to it, each with its own request's
    /// number.
    unconfirmed: BTreeMap<u64, (u64, Write)>,
    unreplicated: Vec<(u64, Awaited)>,
}

struct ActiveCoordinator {
    leader: Leader,
    /// What has to be replicated before the next step: at first the whole log, and then a write.
    awaited: Option<(Awaited, Vec<Message>, Vec<PendingMarkers>)>,
    coordinator: Option<Coordinator>,
    held: Vec<Message>,
    deliveries: Vec<MarkerDelivery>,
}

struct MarkerDelivery {
    dispatch: PendingMarkers,
    /// The partitions that have not acknowledged, by the number of their request.
    unmarked: BTreeMap<u64, i32>,
    deadline: Millis,
}

impl Node {
    pub fn new(id: NodeId) -> Self {
        Self { id, active: None, unconfirmed: BTreeMap::new(), unreplicated: Vec::new() }
    }

    pub fn tick(&mut self, context: &mut Context) {
        self.unreplicated.retain(|&(number, ref write)| {
            let Some(status) = write.result(context) else { return true };
            context.send(Message::Response { number, response: status.map(|()| None) });
            false
        });
        let leader = Leader::find(context, self.id, STATE_LOG).ok();
        let kept = self.active.take().filter(|active| Some(active.leader) == leader);
        let active = kept.or_else(|| Some(ActiveCoordinator::new(context, leader?)));
        self.active = active.and_then(|mut it| it.tick(context, self.id).ok().map(|()| it));
    }

    pub fn serve(&mut self, context: &mut Context, number: u64, request: Request) {
        let write = match request {
            Request::Produce(write) => match Leader::find(context, self.id, write.index) {
                Ok(leader) if !leader.continues(context, write) => {
                    let question = context.ask(STATE_LOG, Request::AddPartition(write));
                    self.unconfirmed.insert(question, (number, write));
                    return;
                }
                leader => leader.map(|leader| leader.produce(context, write)),
            },
            Request::WriteMarker { index, marker, ends_epoch } => {
                Leader::find(context, self.id, index)
                    .map(|leader| leader.write_marker(context, marker, ends_epoch))
            }
            request => match &mut self.active {
                Some(ActiveCoordinator { coordinator: Some(coordinator), held, .. }) => {
                    let response = handle_request(coordinator, context, request);
                    return held.push(Message::Response { number, response });
                }
                _ => Err(ErrorCode::NOT_COORDINATOR),
            },
        };
        self.answer(context, number, write);
    }

    pub fn handle_response(&mut self, context: &mut Context, number: u64, response: Response) {
        if let Some((number, write)) = self.unconfirmed.remove(&number) {
            let leader = response.and(Leader::find(context, self.id, write.index));
            let write = leader.map(|leader| leader.produce(context, write));
            self.answer(context, number, write);
        }
        if PendingMarkers::is_settled_by(response.err().unwrap_or(ErrorCode::NONE)) {
            for delivery in self.active.iter_mut().flat_map(|active| &mut active.deliveries) {
                delivery.unmarked.remove(&number);
            }
        }
    }

    fn answer(&mut self, context: &mut Context, number: u64, write: Result<u32, ErrorCode>) {
        match write {
            Ok(write) => self.unreplicated.push((number, Awaited::Writes(vec![write]))),
            Err(code) => context.send(Message::Response { number, response: Err(code) }),
        }
    }
}

impl ActiveCoordinator {
    fn new(context: &Context, leader: Leader) -> Self {
        let awaited = Some((leader.whole_log(context), Vec::new(), Vec::new()));
        Self { leader, awaited, coordinator: None, held: Vec::new(), deliveries: Vec::new() }
    }

    /// After an error the coordinator is unloaded.
    fn tick(&mut self, context: &mut Context, node: NodeId) -> Result<(), ErrorCode> {
        if let Some(status) =
            self.awaited.as_ref().and_then(|(awaited, ..)| awaited.result(context))
        {
            status?;
            let (_, answers, dispatches) = self.awaited.take().expect("it has a verdict");
            self.deliveries
                .extend(dispatches.into_iter().map(|it| MarkerDelivery::start(context, it)));
            answers.into_iter().for_each(|answer| context.send(answer));
            self.coordinator.get_or_insert_with(|| load(context, node, self.leader));
        }
        let Some(coordinator) = &mut self.coordinator else { return Ok(()) };
        let now = now(context);
        let is_over =
            |it: &mut MarkerDelivery| it.unmarked.is_empty() || it.deadline <= context.now();
        for MarkerDelivery { dispatch, unmarked, .. } in self.deliveries.extract_if(.., is_over) {
            let partitions = unmarked.into_values().map(|index| (TOPIC, index)).collect();
            coordinator.report(now, PendingMarkers { partitions, ..dispatch });
        }
        if coordinator.next_alarm() <= now.steady {
            coordinator.wake(now);
        }
        if self.awaited.is_none() && (coordinator.has_output() || !self.held.is_empty()) {
            let output = coordinator.take_output(now);
            let append = |batch| self.leader.append(context, batch, Origin::Coordinator);
            let writes = Awaited::Writes(output.batches.into_iter().map(append).collect());
            self.awaited = Some((writes, mem::take(&mut self.held), output.effects));
        }
        Ok(())
    }
}

impl MarkerDelivery {
    fn start(context: &mut Context, dispatch: PendingMarkers) -> Self {
        let PendingMarkers { marker, ends_epoch, .. } = dispatch;
        let send = |(_, index)| {
            (context.ask(index, Request::WriteMarker { index, marker, ends_epoch }), index)
        };
        let unmarked = dispatch.partitions.iter().map(send).collect();
        Self { dispatch, unmarked, deadline: context.now() + MARKER_TIMEOUT_MS }
    }
}

fn now(context: &Context) -> Now {
    Now { steady: Moment(context.now()), wall_ms: context.now() }
}

fn load(context: &mut Context, node: NodeId, leader: Leader) -> Coordinator {
    let mut config = context.cluster.hosts[&node].config.transactions.clone();
    config.timeout_check_interval_ms = 100;
    let config = Arc::new(config);
    let mut replay = <Coordinator as StateMachine>::Replay::default();
    replay.apply_batches(Offset(0), nearly_exhausted_id(&config)).expect("a coordinator wrote it");
    replay
        .apply_batches(Offset(0), &leader.coordinator_batches(context))
        .expect("a coordinator wrote it");
    Coordinator::new(replay, config, leader.epoch, now(context))
}

/// The batch that every log begins with: a transactional id that has only a few epochs left.
fn nearly_exhausted_id(config: &Arc<TransactionConfig>) -> &'static Bytes {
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

fn handle_request(
    coordinator: &mut Coordinator,
    context: &mut Context,
    request: Request,
) -> Response {
    let (now, fresh_id) = (now(context), Some(context.next_number() as i64));
    let outcome = match request {
        Request::Init { id, claims } => {
            coordinator.initialise(now, id, TIMEOUT_MS, claims, fresh_id)
        }
        Request::End { id, ending } => coordinator.end(now, id, ending, fresh_id),
        Request::AddPartition(Write { id, producer, index, .. }) => {
            let partitions = Partitions::from_iter([(TOPIC, index)]);
            return coordinator.add(now, id, producer, &partitions).map(|()| None);
        }
        Request::Produce(_) | Request::WriteMarker { .. } => {
            unreachable!("those are for partitions")
        }
    };
    outcome.map(Some).map_err(|refusal| match refusal {
        TransactionError::Code(code) => code,
        TransactionError::NeedsProducerId => unreachable!("it was given one"),
    })
}

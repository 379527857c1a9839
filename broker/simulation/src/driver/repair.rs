//! Carries the requests of a replica that has holes in its log to the other replicas, and their responses back.

use ringlog_metadata::PartitionKey;
use ringlog_partition::{PartitionError, RepairResult};
use ringlog_protocol::LeaderEpoch;
use ringlog_protocol::messages::losses::{FetchMissingRequest, FetchMissingResponse};
use ringlog_replica::Millis;

use super::Driver;
use crate::environment::{Environment, Plane};
use crate::event::{Delivery, Event, RepairRequest, RepairResponse};

const ROUND_INTERVAL_MS: Millis = 150;

/// About three batches, so that a hole takes several responses.
const PATCH_MAX_BYTES: usize = 230;

impl Driver {
    pub(super) fn request_repair(&mut self, key: PartitionKey, env: &mut Environment) {
        if !self.machine(key).is_some_and(|machine| machine.replica().is_repairing()) {
            return;
        }
        let holes = self.step(key, env, |machine, _, effects| machine.holes_to_fill(effects));
        let (Some(holes), Some(partition), Some(state)) = (
            holes.filter(|it| !it.is_empty()),
            self.partitions.get_mut(&key),
            self.image.partition(key),
        ) else {
            return;
        };
        partition.next_fetch_at = env.now + ROUND_INTERVAL_MS;
        let (machine, node_id) = (&partition.machine, self.config.node_id);
        let requests = holes.into_iter().flat_map(|hole| machine.request_missing(hole)).collect();
        let request =
            RepairRequest { key, from: (node_id, self.run), opening: partition.opening, requests };
        for node in machine.replica().repair_sources(state) {
            let event = Event::RepairRequest(request.clone());
            env.send(Plane::Data, node_id, Delivery { node, run: None, event });
        }
    }

    /// After an error, the other replica simply asks again.
    pub fn handle_repair_request(&mut self, to: RepairRequest, env: &mut Environment) {
        let responses = to.requests.iter().map(|request| self.offer(to.key, request, env));
        let Ok(responses) = responses.collect() else { return };
        let ((node, run), source) = (to.from, self.config.node_id);
        let event = Event::RepairResponse(RepairResponse { to, source, responses });
        env.send(Plane::Data, source, Delivery { node, run: Some(run), event });
    }

    fn offer(
        &mut self,
        key: PartitionKey,
        request: &FetchMissingRequest,
        env: &mut Environment,
    ) -> Result<FetchMissingResponse, PartitionError> {
        let offer = self.machine(key).ok_or(PartitionError::Unknown)?.offer_missing(request)?;
        let Some(offsets) = offer.offsets() else { return Ok(offer.into_response(None)) };
        Ok(offer.into_response(self.read_checked(key, (offsets, PATCH_MAX_BYTES), env)?))
    }

    pub fn handle_repair_response(&mut self, response: RepairResponse, env: &mut Environment) {
        let RepairResponse { to: RepairRequest { key, opening, requests, .. }, source, responses } =
            response;
        let partition = self.partitions.get(&key).filter(|it| it.opening == opening);
        if !partition.is_some_and(|it| it.machine.replica().is_repairing()) {
            return;
        }
        let (mut has_changed, mut lacks_in) = (false, LeaderEpoch::NONE);
        for (request, response) in requests.into_iter().zip(responses) {
            let filled = self.step(key, env, |machine, workspace, _| {
                match machine.handle_missing(workspace, request.offsets.offsets(), response)? {
                    RepairResult::Filled(job) => job.run().map(|()| has_changed = true)?,
                    RepairResult::Missing(leader_epoch) => lacks_in = leader_epoch,
                    RepairResult::Rejected(code) => unreachable!("{code} is not sent"),
                }
                Ok::<_, PartitionError>(())
            });
            match filled {
                Some(Ok(())) => {}
                _ if has_changed => break,
                Some(Err(error)) => {
                    let node_id = self.config.node_id;
                    return env.trace_error(format_args!("node {node_id} cannot patch"), &error);
                }
                None => return,
            }
        }
        if !has_changed {
            let plan = self.step(key, env, |machine, _, _| machine.lacked_by(source, lacks_in));
            let Some(Ok(Some(plan))) = plan else { return };
            has_changed = self.truncate(key, (plan, None), env);
        }
        if has_changed {
            self.step(key, env, |machine, _, effects| machine.finish_repair(effects));
        }
    }
}

//! Forwards commands to the active controller. The controller answers at once with the log position that its decision
//! depends on, and the caller gets the outcome when its own node has applied that entry. So the leader keeps no list of
//! waiting callers, and a caller's next request sees the effect of its last one.

use std::collections::{BTreeMap, BTreeSet};

use ringlog_controller::{ControllerError, EncodedCommand};

use super::{Output, QuorumNode};
use crate::MemberId;
use crate::consensus::TICK_MS;
use crate::message::{Answer, Body, Call};

/// Enough for a large fleet of clients to ask at once. More are told to try again.
const MAX_CALLS: usize = 16_384;

/// This outlasts an election after a fetch timeout, and is well within clients' timeouts.
const CALL_TIMEOUT_MS: u64 = 15_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(i64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Caller {
    Outside,
    Lifecycle,
}

struct Open {
    caller: Caller,
    command: EncodedCommand,
    deadline_ms: u64,
    /// The leader that has it, and in which term.
    sent: Option<(MemberId, i64)>,
    answer: Option<Answer>,
}

/// The calls in progress. The sets beside `open` are indexes, so that no input needs a scan of all calls.
#[derive(Default)]
pub(super) struct Calls {
    last_id: i64,
    /// The oldest, whose deadline is nearest, comes first.
    open: BTreeMap<i64, Open>,
    unsent: BTreeSet<i64>,
    resend_at_ms: u64,
    /// The index that each answered call waits for, and its id.
    decided: BTreeSet<(i64, i64)>,
    /// The leader that the sent calls went to.
    sent_to: Option<(MemberId, i64)>,
    /// Calls that may or may not have been carried out.
    uncertain: Vec<i64>,
}

impl Calls {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn answered(&mut self, answer: Answer, now_ms: u64) {
        let open = self.open.get_mut(&answer.id);
        let Some(open) = open.filter(|open| open.answer.is_none()) else { return };
        if let Some(position) = &answer.decided {
            self.unsent.remove(&answer.id);
            self.decided.insert((position.index, answer.id));
            open.answer = Some(answer);
        } else {
            open.sent = None;
            self.unsent.insert(answer.id);
            self.resend_at_ms = now_ms + TICK_MS;
        }
    }

    pub fn lose_contact(&mut self, member: MemberId) {
        let is_cut_off =
            |open: &Open| open.answer.is_none() && open.sent.is_some_and(|(to, _)| to == member);
        self.uncertain
            .extend(self.open.iter().filter(|(_, open)| is_cut_off(open)).map(|(id, _)| id));
    }
}

impl QuorumNode {
    /// Has the active controller run `command`. Exactly one [`Output::Reply`] follows. After [`ControllerError::Busy`],
    /// the command may or may not have been carried out.
    pub fn submit(&mut self, command: EncodedCommand) -> CallId {
        let is_refused = self.has_ended || self.calls.open.len() >= MAX_CALLS;
        let id = self.call(Caller::Outside, command);
        if is_refused {
            self.close_call(id, false);
        }
        CallId(id)
    }

    pub(super) fn call(&mut self, caller: Caller, command: EncodedCommand) -> i64 {
        let calls = &mut self.calls;
        calls.last_id += 1;
        let deadline_ms = self.clock_ms + CALL_TIMEOUT_MS;
        calls
            .open
            .insert(calls.last_id, Open { caller, command, deadline_ms, sent: None, answer: None });
        calls.unsent.insert(calls.last_id);
        calls.last_id
    }

    pub(super) fn send_calls(&mut self) {
        let Some(leader) = self.consensus.leader() else { return };
        if self.clock_ms < self.calls.resend_at_ms && self.active.is_none() {
            return;
        }
        // This node would refuse its own calls at once, in an endless loop.
        if leader == self.member && !self.can_decide() {
            return;
        }
        let sent = Some((leader, self.consensus.term()));
        if let Some((earlier, _)) = self.calls.sent_to.filter(|_| self.calls.sent_to != sent) {
            self.calls.lose_contact(earlier);
        }
        self.calls.sent_to = sent;
        for id in std::mem::take(&mut self.calls.unsent) {
            let open = self.calls.open.get_mut(&id).expect("a closed call is in no set");
            open.sent = sent;
            let call = Call { id: Some(id), command: open.command.clone() };
            self.send(leader, Body::Call(call));
        }
    }

    pub(super) fn complete_calls(&mut self) {
        while let Some(&(_, id)) = self.calls.decided.first() {
            let answer = self.calls.open[&id].answer.as_ref();
            let position =
                answer.and_then(|answer| answer.decided.as_ref()).expect("it is decided");
            let Some(holds) = self.consensus.is_applied(position) else { break };
            self.close_call(id, holds);
        }
        for id in std::mem::take(&mut self.calls.uncertain) {
            if self.calls.open.get(&id).is_some_and(|open| open.answer.is_none()) {
                self.close_call(id, false);
            }
        }
        while let Some((&id, oldest)) = self.calls.open.first_key_value()
            && oldest.deadline_ms <= self.clock_ms
        {
            self.close_call(id, false);
        }
    }

    pub(super) fn abandon_calls(&mut self) {
        while let Some((&id, _)) = self.calls.open.first_key_value() {
            self.close_call(id, false);
        }
    }

    /// Ends a call with its answer if that `holds`, and otherwise with [`ControllerError::Busy`].
    pub(super) fn close_call(&mut self, id: i64, holds: bool) {
        let Some(open) = self.calls.open.remove(&id) else { return };
        self.calls.unsent.remove(&id);
        if let Some(position) = open.answer.as_ref().and_then(|answer| answer.decided.as_ref()) {
            self.calls.decided.remove(&(position.index, id));
        }
        let outcome = match open.answer.filter(|_| holds) {
            Some(Answer { storage_error: Some(error), .. }) => Err(ControllerError::Storage(error)),
            Some(answer) => Ok(answer.outcome),
            None => Err(self
                .journal_space
                .failure
                .clone()
                .map_or(ControllerError::Busy, ControllerError::Storage)),
        };
        match (open.caller, outcome) {
            (Caller::Outside, outcome) => {
                self.outputs.push_back(Output::Reply(CallId(id), outcome))
            }
            (Caller::Lifecycle, Ok(outcome)) => self.handle_lifecycle_response(&outcome),
            (Caller::Lifecycle, Err(_)) => {}
        }
    }
}

//! The untyped half of a connection: one task writes queued frames, many in one system call;
//! another hands each response to the oldest request; a third ends the channel when one is overdue.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{io, mem};

use bytes::{Bytes, BytesMut};
use ringlog_protocol::{ApiKey, frame};
use ringlog_runtime::sync::Notify;
use ringlog_runtime::{Stream, spawn, timeout_at, yield_now};
use ringlog_security::tls::looks_like_tls;

use crate::config::ConnectionConfig;
use crate::error::{Error, Result, TimeLimit};

/// Enough for many small responses in one read. Larger ones get a buffer of their own size.
const READ_BYTES: usize = 32 << 10;

/// One request on its way, shared by the channel and whoever waits for the answer.
pub struct InFlightRequest {
    api: ApiKey,
    correlation_id: i32,
    expects_response: bool,
    limit: TimeLimit,
    deadline: Instant,
    pub written_at: Cell<Option<Instant>>,
    /// `Ok(None)` means that a request that has no response was written.
    outcome: Cell<Option<Result<Option<Bytes>>>>,
    waiter: Cell<Option<Waker>>,
}

impl InFlightRequest {
    fn finish(&self, outcome: Result<Option<Bytes>>) {
        self.outcome.set(Some(outcome));
        if let Some(waiter) = self.waiter.take() {
            waiter.wake();
        }
    }

    pub fn poll(&self, context: &Context<'_>) -> Poll<Result<Option<Bytes>>> {
        let Some(outcome) = self.outcome.take() else {
            self.waiter.set(Some(context.waker().clone()));
            return Poll::Pending;
        };
        Poll::Ready(outcome)
    }
}

#[derive(Default)]
struct Queues {
    output: Vec<u8>,
    /// All bytes ever queued.
    queued_bytes: u64,
    /// Each with the value of `queued_bytes` at its end.
    unwritten: VecDeque<(u64, Rc<InFlightRequest>)>,
    unanswered: VecDeque<Rc<InFlightRequest>>,
    /// While a login lasts, the other requests with their frames.
    deferred: Option<Vec<(Vec<u8>, Rc<InFlightRequest>)>>,
    last_correlation_id: i32,
    failure: Option<Error>,
}

impl Queues {
    /// Takes on the request whose frame `output` ends with, from `start`.
    fn admit(&mut self, start: usize, in_flight: Rc<InFlightRequest>) {
        self.queued_bytes += (self.output.len() - start) as u64;
        self.unwritten.push_back((self.queued_bytes, in_flight));
    }
}

/// When to log in again, and in which version of SaslAuthenticate.
#[derive(Clone, Copy)]
pub(super) struct Reauthentication {
    pub due: Instant,
    pub version: i16,
}

pub struct Channel {
    pub address: String,
    pub config: ConnectionConfig,
    pub(super) reauthentication: Cell<Option<Reauthentication>>,
    /// The end of the latest pause that the broker has asked for.
    throttled_until: Cell<Option<Instant>>,
    stream: Stream,
    queues: RefCell<Queues>,
    writer_wake: Notify,
    closed: Notify,
}

impl Channel {
    pub fn start(address: &str, config: &ConnectionConfig, stream: Stream) -> Rc<Self> {
        let channel = Rc::new(Self {
            address: address.to_owned(),
            config: config.clone(),
            reauthentication: Cell::new(None),
            throttled_until: Cell::new(None),
            stream,
            queues: RefCell::default(),
            writer_wake: Notify::new(),
            closed: Notify::new(),
        });
        let (reader, writer, watchdog) = (channel.clone(), channel.clone(), channel.clone());
        spawn(async move {
            let outcome = reader.read().await;
            // A login that has just been refused knows better why the connection has ended.
            yield_now().await;
            outcome.unwrap_or_else(|error| reader.close(error));
        });
        spawn(async move { writer.write().await.unwrap_or_else(|error| writer.close(error)) });
        spawn(async move { watchdog.watch().await });
        channel
    }

    /// Queues the frame that `encode` appends, given its correlation id. `hold` is how long the
    /// broker may keep the request on purpose.
    pub fn queue(
        &self,
        api: ApiKey,
        expects_response: bool,
        hold: Duration,
        encode: impl FnOnce(&mut Vec<u8>, i32),
    ) -> Result<Rc<InFlightRequest>> {
        let queues = &mut *self.queues.borrow_mut();
        if let Some(failure) = &queues.failure {
            return Err(failure.clone());
        }
        queues.last_correlation_id = queues.last_correlation_id.wrapping_add(1) & i32::MAX;
        let start = queues.output.len();
        encode(&mut queues.output, queues.last_correlation_id);

        let mut limit = self.config.request_timeout;
        limit.duration += hold;
        let in_flight = Rc::new(InFlightRequest {
            api,
            correlation_id: queues.last_correlation_id,
            expects_response,
            limit,
            deadline: Instant::now() + limit.duration,
            written_at: Cell::new(None),
            outcome: Cell::new(None),
            waiter: Cell::new(None),
        });
        match &mut queues.deferred {
            Some(deferred)
                if ![ApiKey::SASL_HANDSHAKE, ApiKey::SASL_AUTHENTICATE].contains(&api) =>
            {
                deferred.push((queues.output.split_off(start), in_flight.clone()));
            }
            _ => queues.admit(start, in_flight.clone()),
        }
        self.writer_wake.notify();
        Ok(in_flight)
    }

    /// Keeps back every request from now on, except those of a login.
    pub fn defer_requests(&self) {
        self.queues.borrow_mut().deferred.get_or_insert_default();
    }

    pub fn resume_requests(&self) {
        let queues = &mut *self.queues.borrow_mut();
        for (frame, in_flight) in queues.deferred.take().into_iter().flatten() {
            let start = queues.output.len();
            queues.output.extend(frame);
            queues.admit(start, in_flight);
        }
        self.writer_wake.notify();
    }

    /// Writes nothing for this long, and does not hold the time against the broker.
    pub fn throttle_for(&self, pause: Duration) {
        self.throttled_until.set(self.throttled_until.get().max(Some(Instant::now() + pause)));
    }

    pub fn is_closed(&self) -> bool {
        self.queues.borrow().failure.is_some()
    }

    /// Fails every request with `failure`, now and from now on, and ends the tasks.
    pub fn close(&self, failure: Error) {
        let queues = &mut *self.queues.borrow_mut();
        let failure = queues.failure.get_or_insert(failure);
        if queues.unwritten.is_empty() {
            self.stream.take_leave();
        }
        let unwritten = queues.unwritten.drain(..).map(|(_, in_flight)| in_flight);
        let deferred = queues.deferred.take().into_iter().flatten().map(|(_, in_flight)| in_flight);
        for in_flight in queues.unanswered.drain(..).chain(unwritten).chain(deferred) {
            in_flight.finish(Err(failure.clone()));
        }
        self.stream.shutdown();
        self.writer_wake.notify();
        self.closed.notify();
    }

    pub fn protocol_error(&self, what: impl std::fmt::Display) -> Error {
        Error::Protocol(format!("the broker at {} {what}", self.address.escape_debug()))
    }

    async fn write(&self) -> Result<()> {
        let mut buffer = Vec::new();
        let mut written_bytes = 0;
        loop {
            let has_work = || self.is_closed() || !self.queues.borrow().output.is_empty();
            self.writer_wake.until(has_work).await;
            if let Some(end) = self.throttled_until.get().filter(|end| *end > Instant::now()) {
                let _ = timeout_at(end, self.writer_wake.until(|| self.is_closed())).await;
            }
            if self.is_closed() {
                return Ok(());
            }
            buffer.clear();
            mem::swap(&mut buffer, &mut self.queues.borrow_mut().output);
            let mut rest = &buffer[..];
            while !rest.is_empty() {
                // Read before the call: on one machine the broker may answer before it returns.
                let started_at = Instant::now();
                let count = self.stream.write(rest).await.map_err(|error| self.broken(error))?;
                rest = &rest[count..];
                written_bytes += count as u64;
                self.mark_written(written_bytes, started_at);
            }
        }
    }

    fn mark_written(&self, written_bytes: u64, at: Instant) {
        let queues = &mut *self.queues.borrow_mut();
        let count = queues.unwritten.iter().take_while(|(end, _)| *end <= written_bytes).count();
        for (_, in_flight) in queues.unwritten.drain(..count) {
            in_flight.written_at.set(Some(at));
            if in_flight.expects_response {
                queues.unanswered.push_back(in_flight);
            } else {
                in_flight.finish(Ok(None));
            }
        }
    }

    async fn read(&self) -> Result<()> {
        let max_bytes = self.config.max_response_bytes;
        let oversized = |error| {
            self.protocol_error(format_args!(
                "sent no acceptable response: {error}. Either it is not a Kafka \
                 listener, or receive.message.max.bytes is too low"
            ))
        };
        let mut input = BytesMut::with_capacity(READ_BYTES);
        self.receive(&mut input).await?;
        if looks_like_tls(&input) {
            return Err(Error::Authentication(format!(
                "the broker at {} speaks TLS: set security.protocol to SSL or SASL_SSL",
                self.address.escape_debug()
            )));
        }
        loop {
            while let Some(frame) = frame::split_frame(&mut input, max_bytes).map_err(oversized)? {
                self.answer(frame)?;
            }
            match frame::frame_size(&input, max_bytes).map_err(oversized)? {
                Some(size) => input.reserve(frame::SIZE_BYTES + size - input.len()),
                None if input.capacity() < READ_BYTES / 8 => input.reserve(READ_BYTES),
                None => {}
            }
            self.receive(&mut input).await?;
        }
    }

    async fn receive(&self, input: &mut BytesMut) -> Result<()> {
        if self.stream.read(input).await.map_err(|error| self.broken(error))? == 0 {
            // A listener with SASL answers ApiVersions, and hangs up on whatever follows.
            let is_second = self.oldest().is_some_and(|oldest| oldest.correlation_id == 2);
            let what = match is_second && !self.config.protocol.uses_sasl() {
                true => "it closed the connection; if it wants a login, set security.protocol",
                false => "it closed the connection",
            };
            let cause = io::Error::new(io::ErrorKind::UnexpectedEof, what);
            return Err(self.broken(cause));
        }
        Ok(())
    }

    fn answer(&self, frame: Bytes) -> Result<()> {
        let unanswered = &mut self.queues.borrow_mut().unanswered;
        match unanswered.front() {
            Some(oldest) if frame::correlation_id(&frame) == Ok(oldest.correlation_id) => {
                oldest.finish(Ok(Some(frame)));
                unanswered.pop_front();
                Ok(())
            }
            _ => Err(self.protocol_error("sent a response that answers no request")),
        }
    }

    /// Responses come in order, so only the oldest request can be the late one. Looking once per
    /// `request.timeout.ms`, or at that request's deadline, spares each request a timer.
    async fn watch(&self) {
        while !self.is_closed() {
            let now = Instant::now();
            let mut next_check = now + self.config.request_timeout.duration;
            if let Some(oldest) = self.oldest() {
                let after_pause = self.throttled_until.get().map(|end| end + oldest.limit.duration);
                let deadline = after_pause.map_or(oldest.deadline, |at| at.max(oldest.deadline));
                if deadline <= now {
                    let what = format_args!("{} to answer {}", self.address, oldest.api);
                    return self.close(oldest.limit.exceeded(what, None));
                }
                next_check = next_check.min(deadline);
            }
            let _ = timeout_at(next_check, self.closed.notified()).await;
        }
    }

    fn oldest(&self) -> Option<Rc<InFlightRequest>> {
        let queues = self.queues.borrow();
        queues.unanswered.front().or(queues.unwritten.front().map(|(_, first)| first)).cloned()
    }

    fn broken(&self, cause: io::Error) -> Error {
        Error::network(&self.address, cause)
    }
}

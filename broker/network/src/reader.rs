//! A connection's reader: it takes requests from the socket and starts them in order, for as long
//! as the queue to the writer has room and the client's login and quotas allow.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Instant;

use ringlog_api::{Admitted, Client, Services};
use ringlog_metrics::RequestTimer;
use ringlog_protocol::frame::SIZE_BYTES;
use ringlog_runtime::sleep_until;

use super::channel::{Channel, Waiting};
use super::disconnect::Disconnect;
use super::frame_reader::{FrameReader, Frames};
use super::in_flight::{InFlight, Receipt};

pub(super) struct Reader<'a> {
    services: &'a Rc<Services>,
    channel: &'a Channel,
    client: &'a Rc<Client>,
    source: &'a mut FrameReader,
    /// What is left of the last read, and when that was.
    frames: Frames,
    received_at: Option<Instant>,
    /// A request that must run alone, and waits for those before it.
    next: Option<(Admitted, Receipt)>,
    mute: Option<Pin<Box<dyn Future<Output = ()>>>>,
    /// Why no more requests will start. Those in flight are still answered.
    end: Option<Disconnect>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(
        services: &'a Rc<Services>,
        channel: &'a Channel,
        client: &'a Rc<Client>,
        source: &'a mut FrameReader,
    ) -> Self {
        let (frames, received_at, next, mute, end) = Default::default();
        Self { services, channel, client, source, frames, received_at, next, mute, end }
    }

    /// Starts what has been read, as far as it may, and says whether that was anything. While answers
    /// are being sent, only requests that overlap start: the others can have large answers.
    pub(super) fn start(
        &mut self,
        context: &mut Context<'_>,
        in_flight: &mut InFlight,
        is_sending: bool,
    ) -> bool {
        let mut has_started = false;
        while let Some((request, receipt)) =
            self.next.take().or_else(|| self.admit(context, in_flight))
        {
            if !request.overlaps && (is_sending || !in_flight.is_empty()) {
                self.next = Some((request, receipt));
                break;
            }
            in_flight.start(context, request, receipt);
            has_started = true;
        }
        has_started
    }

    /// Reads more, if all that was read has been started, and says whether that has brought anything.
    pub(super) fn receive(
        &mut self,
        context: &mut Context<'_>,
        in_flight: &InFlight,
        timer: &RequestTimer,
    ) -> bool {
        let (account, shard) = (&self.channel.account, &self.services.shard);
        if !self.is_drained()
            || !self.may_go_on(context, in_flight)
            || self.better_shard().is_some()
            || !(in_flight.is_empty() || account.may_read_ahead())
        {
            return false;
        }
        let frame_bytes_max = self.watch_login();
        if self.client.is_follower(shard) {
            account.allow_for_follower();
        }
        match self.source.poll_frames(context, self.channel, frame_bytes_max) {
            Poll::Ready(Ok(frames)) => {
                self.received_at = timer.received(frames.size_bytes());
                self.frames = frames;
            }
            Poll::Ready(Err(reason)) => self.end = Some(reason),
            Poll::Pending => return false,
        }
        true
    }

    /// For when nothing is in flight: why the connection ends, or the shard that it should move to.
    pub(super) fn take_outcome(&mut self) -> Option<Result<usize, Disconnect>> {
        match self.end.take() {
            Some(reason) => Some(Err(reason)),
            None => {
                self.better_shard().filter(|_| self.is_drained() && self.mute.is_none()).map(Ok)
            }
        }
    }

    pub(super) fn waiting(&self) -> Waiting {
        match self.mute {
            Some(_) => Waiting::Quota,
            None if self.source.lacks_memory() => Waiting::Memory,
            None => Waiting::Peer,
        }
    }

    fn is_drained(&self) -> bool {
        self.next.is_none() && self.frames.size_bytes() == 0
    }

    fn better_shard(&self) -> Option<usize> {
        self.client.favourite_shard().filter(|&shard| shard != self.services.shard.index())
    }

    fn admit(
        &mut self,
        context: &mut Context<'_>,
        in_flight: &InFlight,
    ) -> Option<(Admitted, Receipt)> {
        if self.frames.size_bytes() == 0 || !self.may_go_on(context, in_flight) {
            return None;
        }
        if !self.channel.turn.try_start() {
            context.waker().wake_by_ref();
            return None;
        }
        self.watch_login();
        let frame = self.frames.next()?;
        let receipt = Receipt { size_bytes: SIZE_BYTES + frame.len(), at: self.received_at };
        let request = ringlog_api::admit(self.services, self.client, frame);
        Some((request.map_err(|error| self.end = Some(error.into())).ok()?, receipt))
    }

    #[inline]
    fn may_go_on(&mut self, context: &mut Context<'_>, in_flight: &InFlight) -> bool {
        if self.end.is_some() || !in_flight.has_room() {
            return false;
        }
        if self.client.login.has_failed() {
            self.end = Some(Disconnect::Closed);
            return false;
        }
        if let Some(end) = self.client.quota.take_mute() {
            self.mute = Some(Box::pin(sleep_until(end)));
        }
        self.mute.take_if(|mute| mute.as_mut().poll(context).is_ready());
        self.mute.is_none()
    }

    /// Starts or ends the deadline for a login, and returns how large a request may be meanwhile.
    fn watch_login(&self) -> usize {
        let (config, deadline) = (self.services.shard.config(), &self.channel.login_deadline);
        let limits = self.client.login_limits(config);
        deadline
            .set(limits.map(|it| deadline.get().unwrap_or_else(|| Instant::now() + it.timeout)));
        limits.map_or(config.socket_request_max_bytes, |limits| limits.request_max_bytes)
    }
}

//! One client's connection, as one task: read many requests, admit them in order, let their work
//! overlap where no client can tell, and answer in order with one write.
//!
//! Nothing more is read until those answers are sent. That is the back-pressure: a client that
//! reads slowly, or whose partitions are behind, slows only itself.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

use futures_lite::future::poll_once;
use ringlog_api::{Chunk, Client, Respond, SendBuffer, Services, Work};
use ringlog_metrics::RequestTimer;
use ringlog_runtime::{sleep_until, yield_now};
use ringlog_shard::Shard;

use super::channel::{Channel, Waiting};
use super::disconnect::Disconnect;
use super::encrypted;
use super::frame_reader::{FrameReader, Frames, SharedBuffer};

/// The most requests of one connection whose work overlaps. It bounds the shards' queues.
const IN_FLIGHT_MAX: usize = 256;

/// Answers are sent once this much has gathered, even if more requests wait.
const GATHERED_MAX_BYTES: usize = 256 * 1024;

/// The most that one `sendfile` is asked for, which is about 0.3 ms of a shard's time.
const SENDFILE_MAX_BYTES: usize = 2 * 1024 * 1024;

/// A request that has been started: its answer, or the work that remains.
enum InFlight {
    Answered(Box<dyn Respond>),
    Working(Work),
}

pub(super) struct Connection {
    shard: Rc<Shard>,
    services: Rc<Services>,
    channel: Rc<Channel>,
    client: Rc<Client>,
    in_flight: VecDeque<InFlight>,
    send_buffer: SendBuffer,
    timer: RequestTimer,
}

impl Connection {
    pub(super) fn new(services: Rc<Services>, channel: Rc<Channel>, client: Rc<Client>) -> Self {
        let timer = RequestTimer::new(services.shard.clone());
        Self {
            shard: services.shard.clone(),
            services,
            channel,
            client,
            timer,
            in_flight: VecDeque::new(),
            send_buffer: SendBuffer::default(),
        }
    }

    /// Serves requests until the connection ends, or names a shard that would serve it better.
    pub(super) async fn serve(
        mut self,
        reader: &mut FrameReader,
        shared: &SharedBuffer,
    ) -> Result<usize, Disconnect> {
        while !self.channel.is_evicted() {
            if self.client.is_follower(&self.shard) {
                self.channel.account.allow_for_follower();
            }
            reader.limit_frames(self.watch_login());
            let frames = reader.receive(&self.channel, shared).await?;
            self.timer.received(frames.size_bytes());
            let admitted = self.admit(frames).await;
            // Requests ahead of a bad one are still answered.
            let finished = self.finish().await;
            self.channel.account.release_all_but(reader.partial_bytes());
            self.send().await?;
            admitted.and(finished)?;
            if self.client.login.has_failed() {
                break;
            } else if let Some(end) = self.client.quota.take_mute() {
                self.stay_mute(end).await?;
            }
            match self.client.favourite_shard() {
                Some(shard) if shard != self.shard.index() => return Ok(shard),
                _ => yield_now().await,
            }
        }
        Err(Disconnect::Closed)
    }

    async fn admit(&mut self, frames: Frames) -> Result<(), Disconnect> {
        for frame in frames {
            self.watch_login();
            if let Some(end) = self.client.quota.take_mute() {
                self.stay_mute(end).await?;
            }
            let ringlog_api::Admitted { mut work, overlaps } =
                ringlog_api::admit(&self.services, &self.client, frame)?;
            if !overlaps || self.in_flight.len() == IN_FLIGHT_MAX {
                self.finish().await?;
            }
            match poll_once(&mut work).await {
                Some(answer) => self.in_flight.push_back(InFlight::Answered(answer)),
                None => {
                    if !overlaps {
                        // This may be a long wait, which earlier answers must not share.
                        self.send().await?;
                    }
                    self.in_flight.push_back(InFlight::Working(work));
                }
            }
            if !overlaps {
                self.finish().await?;
            }
        }
        Ok(())
    }

    /// Starts or ends the deadline for a login, and returns how large a request may be meanwhile.
    fn watch_login(&self) -> usize {
        let (config, deadline) = (self.shard.config(), &self.channel.login_deadline);
        let limits = self.client.login_limits(config);
        deadline
            .set(limits.map(|it| deadline.get().unwrap_or_else(|| Instant::now() + it.timeout)));
        limits.map_or(config.socket_request_max_bytes, |limits| limits.request_max_bytes)
    }

    /// The answers that say for how long go out first.
    fn stay_mute(&mut self, end: Instant) -> impl Future<Output = Result<(), Disconnect>> {
        Box::pin(async move {
            self.finish().await?;
            self.send().await?;
            self.channel.unless_evicted(Waiting::Quota, sleep_until(end)).await
        })
    }

    /// Waits for every started request, and gathers the answers in order.
    async fn finish(&mut self) -> Result<(), Disconnect> {
        // After a failure the later answers are dropped: sent, they would be out of order.
        let mut in_flight = std::mem::take(&mut self.in_flight);
        for request in in_flight.drain(..) {
            let answer = match request {
                InFlight::Answered(answer) => answer,
                InFlight::Working(work) => {
                    self.channel.unless_evicted(Waiting::Answer, work).await?
                }
            };
            let answered = answer.write(&mut self.send_buffer)?;
            self.timer.answered(answered, || self.client.is_follower(&self.shard));
            if self.send_buffer.len() >= GATHERED_MAX_BYTES {
                self.send().await?;
                yield_now().await;
            }
        }
        self.in_flight = in_flight;
        Ok(())
    }

    async fn send(&mut self) -> Result<(), Disconnect> {
        self.timer.sending(self.send_buffer.len());
        let outcome = match self.channel.stream.is_encrypted() {
            true => encrypted::write(&self.shard, &self.channel, &self.send_buffer).await,
            false => write(&self.channel, &self.send_buffer).await,
        };
        self.send_buffer.clear();
        outcome
    }
}

async fn write(channel: &Channel, send_buffer: &SendBuffer) -> Result<(), Disconnect> {
    let socket = channel.stream.socket();
    for chunk in send_buffer.chunks() {
        channel.waits_for(Waiting::Peer);
        match chunk {
            Chunk::Framing(bytes) => socket.write_prefix(bytes).await?,
            Chunk::Last(bytes) => socket.write_all(bytes).await?,
            Chunk::Records(range) => {
                let mut sent_bytes = 0;
                loop {
                    sent_bytes += range.send(socket, sent_bytes, SENDFILE_MAX_BYTES).await?;
                    if sent_bytes == range.len() {
                        break;
                    }
                    channel.waits_for(Waiting::Peer);
                    yield_now().await;
                }
            }
        }
    }
    Ok(())
}

//! One client's connection: a reader and a writer, with a queue of requests in flight between them.
//! They are two halves of one task, so neither has to wake the other.
//!
//! The reader stops when the queue is full. That is the back-pressure: a client that reads slowly,
//! or whose partitions are behind, slows only itself.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use ringlog_api::{Client, Services};
use ringlog_metrics::RequestTimer;
use ringlog_runtime::yield_now;

use super::channel::{Channel, Waiting};
use super::disconnect::Disconnect;
use super::frame_reader::FrameReader;
use super::in_flight::InFlight;
use super::reader::Reader;
use super::writer::Writer;

pub(super) struct Connection<'a> {
    channel: &'a Channel,
    reader: Reader<'a>,
    in_flight: InFlight,
    writer: Writer<'a>,
    timer: RequestTimer,
}

impl<'a> Connection<'a> {
    pub(super) fn new(
        services: &'a Rc<Services>,
        channel: &'a Channel,
        client: &'a Rc<Client>,
        source: &'a mut FrameReader,
    ) -> Self {
        Self {
            channel,
            reader: Reader::new(services, channel, client, source),
            in_flight: InFlight::default(),
            writer: Writer::new(&services.shard, channel, client),
            timer: RequestTimer::new(services.shard.clone()),
        }
    }

    /// Serves requests until the connection ends, or names a shard that would serve it better.
    pub(super) async fn serve(&mut self) -> Result<usize, Disconnect> {
        loop {
            let outcome = poll_fn(|context| self.poll_answers(context)).await;
            let is_large = self.writer.is_full();
            // Requests ahead of a bad one are still answered.
            self.send(outcome.is_none()).await?;
            match outcome {
                Some(outcome) => return outcome,
                None if is_large => yield_now().await,
                None => {}
            }
        }
    }

    /// Runs both halves until there are answers to send, or the connection's time here is over.
    fn poll_answers(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<usize, Disconnect>>> {
        let Self { channel, reader, in_flight, writer, timer } = self;
        loop {
            if let Err(reason) = writer.gather(context, in_flight, timer) {
                return Poll::Ready(Some(Err(reason)));
            }
            if !writer.is_full() && reader.start(context, in_flight, false) {
                continue;
            }
            if writer.has_answers() {
                return Poll::Ready(None);
            }
            if !reader.receive(context, in_flight, timer) {
                break;
            }
        }
        if !in_flight.is_empty() {
            channel.waits_for(Waiting::Answer);
        } else if let Some(outcome) = reader.take_outcome() {
            return Poll::Ready(Some(outcome));
        } else {
            channel.waits_for(reader.waiting());
        }
        Poll::Pending
    }

    /// Sends what has gathered. If that has to wait and `reads_on` is set, the reader runs meanwhile.
    async fn send(&mut self, reads_on: bool) -> Result<(), Disconnect> {
        let Self { reader, in_flight, writer, timer, .. } = self;
        timer.sending(writer.size_bytes());
        let mut send = pin!(writer.send());
        poll_fn(|context| {
            let sent = send.as_mut().poll(context);
            if sent.is_pending() && reads_on {
                reader.start(context, in_flight, true);
                while reader.receive(context, in_flight, timer) {
                    reader.start(context, in_flight, true);
                }
            }
            sent
        })
        .await
    }
}

//! A connection's writer: it gathers the answers that are ready, in order, and sends them together.

use std::task::Context;

use ringlog_api::{Chunk, Client, SendBuffer};
use ringlog_metrics::RequestTimer;
use ringlog_runtime::yield_now;
use ringlog_shard::Shard;

use super::channel::{Channel, Waiting};
use super::disconnect::Disconnect;
use super::encrypted;
use super::in_flight::InFlight;

/// Answers are sent once this much has gathered, even if more are ready.
const GATHERED_MAX_BYTES: usize = 256 * 1024;

/// The most that one `sendfile` is asked for, which is about 0.3 ms of a shard's time.
const SENDFILE_MAX_BYTES: usize = 2 * 1024 * 1024;

pub(super) struct Writer<'a> {
    shard: &'a Shard,
    channel: &'a Channel,
    client: &'a Client,
    send_buffer: SendBuffer,
    /// Writes with `acks=0` count, although they add no bytes.
    has_answers: bool,
}

impl<'a> Writer<'a> {
    pub(super) fn new(shard: &'a Shard, channel: &'a Channel, client: &'a Client) -> Self {
        Self { shard, channel, client, send_buffer: SendBuffer::default(), has_answers: false }
    }

    pub(super) fn has_answers(&self) -> bool {
        self.has_answers
    }

    pub(super) fn is_full(&self) -> bool {
        self.size_bytes() >= GATHERED_MAX_BYTES
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.send_buffer.len()
    }

    /// Takes the answers that are next and ready. After a failure, later ones would be out of order.
    pub(super) fn gather(
        &mut self,
        context: &mut Context<'_>,
        in_flight: &mut InFlight,
        timer: &mut RequestTimer,
    ) -> Result<(), Disconnect> {
        while !self.is_full()
            && let Some((answer, receipt)) = in_flight.pop(context)
        {
            self.channel.account.release(receipt.size_bytes);
            let answered = answer.write(&mut self.send_buffer)?;
            timer.answered(answered, receipt.at, || self.client.is_follower(self.shard));
            self.has_answers = true;
        }
        Ok(())
    }

    pub(super) async fn send(&mut self) -> Result<(), Disconnect> {
        self.channel.waits_for(Waiting::Peer);
        match self.channel.stream.is_encrypted() {
            true => encrypted::write(self.shard, self.channel, &self.send_buffer).await?,
            false => self.write().await?,
        }
        self.channel.note_progress();
        self.send_buffer.clear();
        self.has_answers = false;
        Ok(())
    }

    async fn write(&self) -> Result<(), Disconnect> {
        let socket = self.channel.stream.socket();
        for chunk in self.send_buffer.chunks() {
            self.channel.note_progress();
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
                        self.channel.note_progress();
                        yield_now().await;
                    }
                }
            }
        }
        Ok(())
    }
}

//! Keeps several requests in flight on one connection. As in a real client, each is a write of its
//! own, made as soon as it is due and an answer has freed a place for it.

use std::collections::VecDeque;
use std::future::pending;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_lock::Mutex;
use futures_lite::future::{or, poll_once};
use ringlog_client::unstable::{Connection, Reply};
use ringlog_protocol::Request;

thread_local! {
    /// Held while a connection fills its free places. Its requests then leave back to back, as those
    /// of a client with a thread of its own would, and not in turns with those of other connections.
    static TURN: Rc<Mutex<()>> = Rc::default();
}

type Response<S> = <<S as Script>::Request as Request>::Response;

/// What one connection asks, and what it makes of the answers.
pub trait Script {
    type Request: Request<Response: Default>;
    /// Unless it is given, the newest version that both sides speak.
    const VERSION: Option<i16> = None;

    /// The request to send now, if one is due.
    fn next(&mut self) -> Option<&Self::Request>;

    /// Waits until a request may be due, or says that no more will be. It may be dropped half-way.
    fn wait(&mut self) -> impl Future<Output = bool> {
        async { false }
    }

    /// Takes the answer to the oldest request in flight, whose write began at `written_at`.
    /// `was_full` says that the pipeline had no room for another request until now.
    fn check(
        &mut self,
        response: Response<Self>,
        written_at: Option<Instant>,
        was_full: bool,
    ) -> Result<()>;
}

pub struct Pipeline {
    connection: Connection,
    max_in_flight: usize,
}

impl Pipeline {
    pub fn new(connection: Connection, max_in_flight: usize) -> Self {
        Self { connection, max_in_flight }
    }

    /// Returns when the script has no more requests and all have been answered, or at the first
    /// failure of the connection or of a check.
    pub async fn run<S: Script>(&self, script: &mut S) -> Result<()> {
        let turn = TURN.with(Rc::clone);
        let mut in_flight = VecDeque::<Reply<Response<S>>>::new();
        loop {
            let writing = turn.lock().await;
            while in_flight.len() < self.max_in_flight
                && let Some(request) = script.next()
            {
                in_flight.push_back(match S::VERSION {
                    Some(version) => self.connection.send_as(request, version, Duration::ZERO),
                    None => self.connection.send(request),
                });
                // The connection's writer runs now, and so finds no second request to send with it.
                ringlog_runtime::yield_now().await;
            }
            drop(writing);

            let has_room = in_flight.len() < self.max_in_flight;
            let mut answer = match in_flight.front_mut() {
                None if script.wait().await => continue,
                None => return Ok(()),
                Some(oldest) => {
                    let is_due = async {
                        if has_room && script.wait().await { None } else { pending().await }
                    };
                    or(async { Some(oldest.await) }, is_due).await
                }
            };
            while let Some(response) = answer {
                let written_at = in_flight.pop_front().and_then(|reply| reply.written_at());
                script.check(response?, written_at, !has_room)?;
                let Some(oldest) = in_flight.front_mut() else { break };
                answer = poll_once(oldest).await;
            }
        }
    }
}

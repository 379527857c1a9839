//! Lets the race, which blocks, use the client library's connections, which live on an executor.

use std::net::SocketAddr;
use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ringlog_client::unstable::{Connection, ConnectionConfig};
use ringlog_protocol::{ErrorCode, Request};
use ringlog_runtime::Executor;
use ringlog_runtime::sync::oneshot;

use crate::machine::PATIENCE;

/// For requests that carry a timeout.
pub const TIMEOUT_MS: i32 = PATIENCE.as_millis() as i32;

type Job<T> = Box<dyn for<'a> FnOnce(&'a mut T) -> Pin<Box<dyn Future<Output = ()> + 'a>> + Send>;

/// A thread that keeps some connections, and whatever else is in `T`, from one round to the next. It
/// runs on the CPUs of the thread that started it, and ends when this is dropped.
pub struct Driver<T>(flume::Sender<Job<T>>);

impl<T: 'static> Driver<T> {
    pub fn start(open: impl AsyncFnOnce() -> Result<T> + Send + 'static) -> Result<Self> {
        let ((jobs, queue), (report, opened)) = (flume::bounded::<Job<T>>(1), flume::bounded(1));
        Executor::spawn("driver", None, move || async move {
            let mut state = match open().await {
                Ok(state) => state,
                Err(error) => return drop(report.send(Err(error))),
            };
            let _ = report.send(Ok(()));
            while let Ok(job) = queue.recv_async().await {
                job(&mut state).await;
            }
        })?;
        opened.recv().context("a driver has panicked")?.map(|()| Self(jobs))
    }

    /// Runs `job` on the thread, and waits for it.
    pub fn call<R: Send + 'static>(
        &self,
        job: impl AsyncFnOnce(&mut T) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let (report, outcome) = flume::bounded(1);
        let job: Job<T> =
            Box::new(move |state| Box::pin(async move { drop(report.send(job(state).await)) }));
        // If the thread has gone, so has `report`.
        let _ = self.0.send(job);
        outcome.recv().context("a driver has panicked")?
    }
}

/// Runs `work` on all of `items` at once, each in a task of its own, and adds up what they return.
pub async fn together<T: 'static>(
    items: &mut Vec<T>,
    work: impl AsyncFn(&mut T) -> Result<u64> + Clone + 'static,
) -> Result<u64> {
    let start = |mut item: T| {
        let ((report, outcome), work) = (oneshot::channel(), work.clone());
        ringlog_runtime::spawn(async move {
            let units = work(&mut item).await;
            let _ = report.send((item, units));
        });
        outcome
    };
    let mut all_units = Vec::new();
    for outcome in Vec::from_iter(items.drain(..).map(start)) {
        let (item, units) = outcome.await?;
        items.push(item);
        all_units.push(units);
    }
    all_units.into_iter().sum()
}

/// A listener, and what a client needs for it.
#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub config: ConnectionConfig,
}

impl Endpoint {
    pub fn plaintext(address: SocketAddr) -> Self {
        let mut config = ConnectionConfig::default().named("race".to_owned());
        for limit in ["request.timeout.ms", "socket.connection.setup.timeout.ms"] {
            config.set(limit, &TIMEOUT_MS.to_string()).expect("the client has this setting");
        }
        Self { address, config }
    }

    pub async fn connect(&self) -> Result<Connection> {
        Ok(Connection::open(&self.address.to_string(), &self.config).await?)
    }
}

/// A measured request names its version, so that every broker gets the same one.
pub async fn ask<R: Request<Response: Default>>(
    connection: &Connection,
    version: i16,
    request: &R,
) -> Result<R::Response> {
    connection.send_as(request, version, Duration::ZERO).await.context(R::KEY)
}

/// The only entry of a list in an answer about one thing.
pub fn only<T>(entries: &[T]) -> Result<&T> {
    ensure!(entries.len() == 1, "an answer has {} entries where one was asked for", entries.len());
    Ok(&entries[0])
}

/// Whether a request has succeeded; false if it may yet, and an error if it never will.
pub fn has_succeeded(code: ErrorCode) -> Result<bool> {
    ensure!(code.is_ok() || code.is_retriable(), code);
    Ok(code.is_ok())
}

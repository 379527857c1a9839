//! The shards' threads, as seen from outside: starting them, and taking all of them through a step
//! before any takes the next.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ringlog_maintenance::Maintenance;
use ringlog_metadata::{Image, ImageDelta};
use ringlog_network::Network;
use ringlog_runtime::sync::oneshot;
use ringlog_runtime::{Executor, StartError, allowed_cpus, spawn};
use ringlog_shard::{Messages, Node, Shard};

/// Running shards. Dropping this stops them cleanly.
pub(super) struct Shards {
    node: Arc<Node>,
    threads: Vec<(Executor<()>, oneshot::Sender<()>)>,
}

impl Shards {
    /// Starts one pinned executor for each mailbox. With more shards than CPUs, they share.
    pub(super) fn start(
        node: &Arc<Node>,
        mailboxes: Vec<Messages>,
        image: &Arc<Image>,
    ) -> Result<Self, StartError> {
        let mut threads = Vec::new();
        let throttles = ringlog_mirror::copy::Throttles::default();
        let cpus = allowed_cpus()?.into_iter().cycle();
        for (index, (messages, cpu)) in mailboxes.into_iter().zip(cpus).enumerate() {
            let (node, image, throttles) = (node.clone(), image.clone(), throttles.clone());
            let (running, stopped) = oneshot::channel::<()>();
            let main = move || async move {
                let shard = Shard::start(index, node, &image, messages);
                ringlog_metrics::start(&shard);
                Network::start(&shard);
                ringlog_group::driver::start(&shard);
                ringlog_transaction::driver::start(&shard);
                ringlog_replication::start(&shard);
                ringlog_mirror::start(&shard);
                ringlog_mirror::copy::start(&shard, throttles);
                Maintenance::start(&shard);
                let _ = stopped.await;
                shard.dismantle();
            };
            threads.push((
                Executor::spawn_vital(&format!("shard-{index}"), Some(cpu), main)?,
                running,
            ));
        }
        Ok(Self { node: node.clone(), threads })
    }

    /// Closes the logs and ends the threads. Returns whether every log was synced.
    pub(super) fn stop(&mut self) -> bool {
        let is_all_synced = Arc::new(AtomicBool::new(true));
        let verdict = is_all_synced.clone();
        on_every_shard(&self.node, |shard| async move {
            shard.service::<Maintenance>().stop().await;
            verdict.fetch_and(shard.close_partitions().await, Ordering::Relaxed);
        });
        for (executor, running) in self.threads.drain(..) {
            drop(running);
            executor.join().expect("a shard's panic aborts the process");
        }
        self.node.store_log_ends();
        is_all_synced.load(Ordering::Relaxed)
    }
}

impl Drop for Shards {
    fn drop(&mut self) {
        if !self.threads.is_empty() {
            self.stop();
        }
    }
}

/// Brings every shard to `image`. Partitions are opened everywhere first, so that no client can
/// learn of one from one shard and then not find it on another.
pub(super) fn publish(node: &Node, image: Arc<Image>, changes: &ImageDelta) {
    let update = Arc::new((image, changes.clone()));
    let prepared = update.clone();
    on_every_shard(node, move |shard| async move { shard.prepare(&prepared.0, &prepared.1).await });
    on_every_shard(node, move |shard| async move { shard.adopt(&update.0, &update.1) });
}

/// Ends all connections, and tells background work to wind down.
pub(super) fn disconnect(node: &Node) {
    on_every_shard(node, |shard| async move {
        shard.begin_stopping();
        shard.service::<Network>().close().await;
    });
}

/// Runs `step` on all shards at once, and blocks until each has finished it.
fn on_every_shard<F: Future<Output = ()> + 'static>(
    node: &Node,
    step: impl FnOnce(Rc<Shard>) -> F + Clone + Send + 'static,
) {
    let (working, all_finished) = flume::bounded::<()>(0);
    for mailbox in &node.mailboxes {
        let (step, working) = (step.clone(), working.clone());
        mailbox.post(move |shard| {
            let work = step(shard.clone());
            spawn(async move {
                work.await;
                drop(working);
            });
        });
    }
    drop(working);
    let _ = all_finished.recv();
}

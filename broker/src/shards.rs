//! The shards' threads, as seen from outside: starting them, and taking all of them through a step
//! before any takes the next.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ringlog_metadata::{Image, ImageDelta};
use ringlog_network::MemoryPool;
use ringlog_runtime::sync::oneshot;
use ringlog_runtime::{Executor, Mesh, StartError, spawn};
use ringlog_shard::Node;

use crate::pinning::shard_cpus;
use crate::services::{Envelope, Queues, ShardServices};

/// Running shards. Dropping this stops them cleanly.
pub(super) struct Shards {
    node: Arc<Node>,
    pub(super) queues: Queues,
    threads: Vec<(Executor<()>, oneshot::Sender<()>)>,
}

impl Shards {
    /// Starts one executor for each shard.
    pub(super) fn start(node: &Arc<Node>, image: &Arc<Image>) -> Result<Self, StartError> {
        let mut threads = Vec::new();
        let throttles = ringlog_mirror::LinkThrottles::default();
        let memory = MemoryPool::new(node.config.queued_max_request_bytes, node.config.shards);
        let cpus = shard_cpus(&node.config)?;
        let queues = Queues(Mesh::new(node.config.shards));
        for (index, cpu) in (0..node.config.shards).zip(cpus) {
            let (node, image, memory) = (node.clone(), image.clone(), memory.clone());
            let (queues, throttles) = (queues.clone(), throttles.clone());
            let (running, stopped) = oneshot::channel::<()>();
            let main = move || async move {
                let services =
                    ShardServices::start(index, node, &image, &queues, throttles, memory);
                let receiver = services.clone();
                spawn(queues.0.receive(index, move |envelope| receiver.run(envelope)));
                let _ = stopped.await;
                services.api.shard.clear_listeners();
            };
            threads.push((Executor::spawn_vital(&format!("shard-{index}"), cpu, main)?, running));
        }
        Ok(Self { node: node.clone(), queues, threads })
    }

    /// Closes the logs and ends the threads. Returns whether every log was synced.
    pub(super) fn stop(&mut self) -> bool {
        let is_all_synced = Arc::new(AtomicBool::new(true));
        let all_synced = is_all_synced.clone();
        let _placement = self.node.placement_lock.hold_blocking();
        on_every_shard(&self.queues, |services| async move {
            services.api.maintenance.stop().await;
            all_synced.fetch_and(services.api.shard.close_partitions().await, Ordering::Relaxed);
        });
        for (executor, running) in self.threads.drain(..) {
            drop(running);
            executor.join().expect("a shard's panic aborts the process");
        }
        self.node.log_ends.store_closed();
        let is_all_synced = is_all_synced.load(Ordering::Relaxed);
        if is_all_synced {
            self.node.leftovers.remove_all();
        }
        is_all_synced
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
pub(super) fn publish(node: &Node, queues: &Queues, image: Arc<Image>, changes: &ImageDelta) {
    let _placement = node.placement_lock.hold_blocking();
    let update = Arc::new((image, changes.clone()));
    let prepared = update.clone();
    on_every_shard(queues, move |services| async move {
        services.api.shard.prepare(&prepared.0, &prepared.1).await
    });
    on_every_shard(queues, move |services| async move {
        services.api.shard.adopt(&update.0, &update.1)
    });
}

/// Ends all connections, and tells background work to wind down.
pub(super) fn disconnect(queues: &Queues) {
    on_every_shard(queues, |services| async move {
        services.api.shard.begin_stopping();
        services.network.close().await;
    });
}

/// Runs `step` on all shards at once, and blocks until each has finished it.
fn on_every_shard<F: Future<Output = ()> + 'static>(
    queues: &Queues,
    step: impl FnOnce(Rc<ShardServices>) -> F + Clone + Send + 'static,
) {
    let (working, all_finished) = flume::bounded::<()>(0);
    for mailbox in queues.to(Envelope::All) {
        let (step, working) = (step.clone(), working.clone());
        mailbox.post(move |services| {
            let work = step(services.clone());
            spawn(async move {
                work.await;
                drop(working);
            });
        });
    }
    drop(working);
    let _ = all_finished.recv();
}

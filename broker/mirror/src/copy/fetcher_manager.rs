//! Hands each of a link's queued partitions to the fetcher for its leader at the source, and starts
//! that fetcher if there is none. A partition that fails goes back into the queue.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringlog_runtime::{sleep, spawn};

use super::context::LinkContext;
use super::fetcher::Fetcher;
use super::leaders::LeaderFinder;

/// The shortest time between two Metadata requests, however many partitions are due.
const LOOKUP_INTERVAL: Duration = Duration::from_millis(20);

struct FetcherManager {
    context: Rc<LinkContext>,
    leaders: Rc<LeaderFinder>,
    /// The fetchers, by the address of their broker.
    fetchers: RefCell<HashMap<String, Rc<Fetcher>>>,
}

/// Runs until `context` is closed.
pub(super) async fn run(context: Rc<LinkContext>) {
    let leaders = LeaderFinder::new(context.clone());
    let manager = Rc::new(FetcherManager { context, leaders, fetchers: RefCell::default() });
    let FetcherManager { context, leaders, .. } = &*manager;
    while !context.is_closed() {
        match context.first_due() {
            None => {
                leaders.disconnect();
                context.changed(None).await;
            }
            Some(due) if due > Instant::now() => context.changed(Some(due)).await,
            Some(_) => {
                manager.assign_due().await;
                sleep(LOOKUP_INTERVAL).await;
            }
        }
    }
}

impl FetcherManager {
    async fn assign_due(self: &Rc<Self>) {
        let (context, mut mirrors) = (&self.context, Vec::new());
        // Partitions that are nearly due are included, so that those that failed together share a request.
        for mirror in context.take_due(Instant::now() + LOOKUP_INTERVAL) {
            if context.is_active(&mirror) {
                match mirror.load(&context.shard).await {
                    Ok(()) => mirrors.push(mirror),
                    Err(failure) => context.retry_later(mirror, failure),
                }
            }
        }
        if mirrors.is_empty() {
            return;
        }
        let leaders = self.leaders.find(&mirrors).await;
        for (mirror, leader) in mirrors.into_iter().zip(leaders) {
            match leader {
                Ok(address) => self.fetcher(address).add(mirror),
                Err(failure) => context.retry_later(mirror, failure),
            }
        }
    }

    fn fetcher(self: &Rc<Self>, address: String) -> Rc<Fetcher> {
        let start = |address: &String| {
            let fetcher = Fetcher::new(self.context.clone(), self.leaders.clone(), address.clone());
            let (manager, running) = (self.clone(), fetcher.clone());
            spawn(async move {
                running.run().await;
                manager.fetchers.borrow_mut().remove(&running.address);
            });
            fetcher
        };
        self.fetchers.borrow_mut().entry(address).or_insert_with_key(start).clone()
    }
}

//! Tasks take turns, and end with their executor.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use ringlog_runtime::sync::Notify;
use ringlog_runtime::{block_on, sleep, spawn, yield_now};

#[test]
fn tasks_that_keep_waking_each_other_do_not_starve_timers() {
    let rounds = Rc::new(Cell::new(0_u64));
    let woken = Rc::new(Notify::new());
    block_on(async {
        for _ in 0..2 {
            let (rounds, woken) = (rounds.clone(), woken.clone());
            spawn(async move {
                loop {
                    rounds.set(rounds.get() + 1);
                    assert!(rounds.get() < 50_000_000, "the timer never fired");
                    woken.notify();
                    woken.notified().await;
                }
            });
        }
        while rounds.get() < 1000 {
            sleep(Duration::from_millis(2)).await;
        }
    })
    .unwrap();
}

#[test]
fn pending_and_unstarted_tasks_are_dropped_with_their_executor() {
    let owned = Rc::new(());
    let spawn_holder = || {
        let owned = owned.clone();
        spawn(async move {
            sleep(Duration::from_secs(3600)).await;
            drop(owned);
        });
    };
    block_on(async {
        spawn_holder();
        yield_now().await;
        spawn_holder();
    })
    .unwrap();
    assert_eq!(Rc::strong_count(&owned), 1);
}

//! Messages between executors arrive in order, and cost a wake only for one that sleeps.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::FutureExt;
use ringlog_runtime::sync::Notify;
use ringlog_runtime::{Executor, Mesh, activity, block_on, sleep, spawn, yield_now};

#[test]
fn every_pair_keeps_its_order_and_no_wake_is_lost() {
    // More than one word of a receiver's bitmap, and more executors than CPUs.
    const EXECUTORS: usize = 66;
    const ROUNDS: usize = 50;
    let mesh = Mesh::<(usize, usize)>::new(EXECUTORS);
    let members = [0, 1, 2, 63, 64, 65];
    let start = |own| {
        let mesh = mesh.clone();
        let main = move || async move {
            let state = Rc::new((RefCell::new([0; EXECUTORS]), Notify::new()));
            let (outbox, receiving) = (mesh.outbox(own), state.clone());
            spawn(mesh.receive(own, move |(sender, number)| {
                let next = &mut receiving.0.borrow_mut()[sender];
                assert_eq!(std::mem::replace(next, number + 1), number);
                receiving.1.notify();
            }));
            for round in 0..ROUNDS {
                for (receiver, step) in members.into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
                    outbox.send(receiver, (own, 2 * round + step));
                }
                let has_all = || members.iter().all(|&it| state.0.borrow()[it] >= 2 * round + 2);
                // The timer comes first, since it would end a sleep whose wake was lost.
                let give_up = async {
                    sleep(Duration::from_secs(30)).await;
                    panic!("a wake was lost");
                };
                give_up.or(state.1.until(has_all)).await;
            }
            activity()
        };
        Executor::spawn_vital("member", None, main).unwrap()
    };
    for executor in members.map(start) {
        let activity = executor.join().unwrap();
        assert_eq!(activity.messages as usize, 2 * ROUNDS * members.len());
        assert_eq!(activity.message_batches, activity.messages / 2);
    }
}

#[test]
fn a_receiver_that_is_awake_costs_no_wake() {
    const COUNT: usize = 100;
    let (mesh, (report, started)) = (Mesh::new(2), std::sync::mpsc::channel());
    let receiving = mesh.clone();
    let receiver = Executor::spawn("receiver", None, move || async move {
        let count = Rc::new(Cell::new(0));
        let counting = count.clone();
        spawn(receiving.receive(1, move |()| counting.update(|count| count + 1)));
        report.send(()).unwrap();
        while count.get() < COUNT {
            yield_now().await;
        }
    });
    started.recv().unwrap();
    let sender = Executor::spawn_vital("sender", None, move || async move {
        let outbox = mesh.outbox(0);
        for _ in 0..COUNT {
            outbox.send(1, ());
            sleep(Duration::from_micros(50)).await;
        }
        yield_now().await;
        activity()
    });
    let activity = sender.unwrap().join().unwrap();
    assert_eq!((activity.messages as usize, activity.wakes), (COUNT, 0));
    assert_eq!(activity.locks, activity.message_batches);
    receiver.unwrap().join().unwrap();
}

#[test]
fn messages_for_an_executor_that_has_ended_are_dropped() {
    let (mesh, message) = (Mesh::new(1), Arc::new(()));
    block_on(async {
        spawn(mesh.clone().receive(0, drop));
        sleep(Duration::from_millis(1)).await;
        mesh.send(0, message.clone());
    })
    .unwrap();
    mesh.send(0, message.clone());
    assert_eq!(Arc::strong_count(&message), 1);
}

#[test]
fn an_executor_with_nothing_to_do_sleeps_once() {
    let activity = block_on(async {
        sleep(Duration::from_millis(100)).await;
        activity()
    });
    let activity = activity.unwrap();
    assert!(activity.sleeps <= 1 && activity.spun.is_zero(), "{activity:?}");
}

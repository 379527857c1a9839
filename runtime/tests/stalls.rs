//! Telling why an executor has kept its work waiting.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;
use ringlog_runtime::{Stall, activity, allowed_cpus, block_on, on_stall, yield_now};

const THRESHOLD: Duration = Duration::from_millis(100);

/// The stall of a task that calls `hold_up`.
fn stall_of(hold_up: impl FnOnce()) -> Stall {
    let stalls = Rc::new(RefCell::new(Vec::new()));
    let noted = stalls.clone();
    let task = async {
        on_stall(THRESHOLD, move |stall| noted.borrow_mut().push(stall));
        hold_up();
        yield_now().await;
        activity()
    };
    let (activity, stalls) = (block_on(task).unwrap(), stalls.take());
    assert_eq!(activity.stalls, stalls.len() as u64);
    assert_eq!(activity.stalled, stalls.iter().map(|stall| stall.duration).sum());
    *stalls.first().expect("the stall is noticed")
}

fn compute_for(cpu_time: Duration) {
    let used = || Duration::from(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).unwrap());
    let end = used() + cpu_time;
    while used() < end {}
}

#[test]
fn a_long_computation_is_running() {
    let stall = stall_of(|| compute_for(2 * THRESHOLD));
    assert!(stall.running > THRESHOLD, "{stall:?}");
}

#[test]
fn a_blocking_call_is_neither_running_nor_waiting_for_a_cpu() {
    let stall = stall_of(|| thread::sleep(2 * THRESHOLD));
    let explained = stall.running + stall.waiting_for_cpu.unwrap_or_default();
    assert!(stall.duration - explained > THRESHOLD, "{stall:?}");
}

#[test]
fn sharing_a_cpu_is_waiting_for_it() {
    let mut cpu = CpuSet::new();
    cpu.set(allowed_cpus().unwrap()[0]).unwrap();
    sched_setaffinity(Pid::from_raw(0), &cpu).unwrap();
    let is_over = AtomicBool::new(false);
    let stall = stall_of(|| {
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    while !is_over.load(Ordering::Relaxed) {
                        std::hint::spin_loop()
                    }
                });
            }
            compute_for(THRESHOLD);
            is_over.store(true, Ordering::Relaxed);
        });
    });
    let is_told = std::fs::exists("/proc/thread-self/schedstat").unwrap();
    assert_eq!(stall.waiting_for_cpu > Some(stall.running), is_told, "{stall:?}");
}

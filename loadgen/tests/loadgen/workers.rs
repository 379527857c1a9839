//! Load from workers, which a stand-in for `ssh` starts on this machine.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::broker::Broker;
use crate::generator::{BRIEF, Generator, await_measuring, finish, list, number};

/// Greets as a login script may, cannot reach the host `absent`, and hangs on `frozen`.
const SHELL: &str = r#"[ "$1" = absent ] && echo "no route to $1" >&2 && exit 255
[ "$1" = frozen ] && exec sleep 120
printf "Welcome to $1"
shift
exec "$@"
"#;

fn with_workers(generator: &Generator, broker: &Broker, hosts: &str) -> String {
    generator.write("shell", SHELL);
    let program = env!("CARGO_BIN_EXE_ringlog-loadgen");
    format!(
        "run -b {} {BRIEF} --worker {hosts} --remote-shell sh\\ shell --worker-program {program}",
        broker.address
    )
}

#[test]
fn workers_share_the_load_and_give_one_result() {
    let (broker, generator) = (Broker::start(), Generator::new());
    let run = with_workers(&generator, &broker, "a,b");
    let watch = format!("--broker-pid {}", std::process::id());
    for flags in
        ["--topics 4 --repeat 2", "--groups 1 --repeat 2", "--warmup auto --topics 2 --repeat 2"]
    {
        let result = generator.measure("out", &format!("{run} {watch} {flags}"));
        assert_eq!(number(&result, "latency/end_to_end/count"), 400.0, "{flags}");
        assert_eq!(result["check"]["verified"], result["sends"]["acknowledged"], "{flags}");
        assert_eq!((number(&result, "workload/rate"), list(&result, "machines").len()), (500.0, 2));
        assert!((number(&result, "measured_seconds") - 0.8).abs() < 1e-6, "{flags}");
        assert!(number(&result, "usage/records_per_cpu_second") > 0.0);
    }
    assert!(broker.topics().iter().all(|name| name.starts_with("__")));
}

#[test]
fn a_worker_that_cannot_be_reached_is_named_and_the_others_clean_up() {
    let (broker, generator) = (Broker::start(), Generator::new());
    generator
        .run(&with_workers(&generator, &broker, "a,absent"))
        .exits(2)
        .says("absent: no route to absent")
        .says("the worker on absent: it ended without a result");
    let run = with_workers(&generator, &broker, "a,frozen");
    generator.run(&run).exits(2).says("the worker on frozen has been silent");
    assert!(broker.topics().is_empty());
}

#[test]
fn the_bound_on_disk_space_is_for_all_workers_together() {
    let (broker, generator) = (Broker::start(), Generator::new());
    // Each share alone would be too small to need one.
    let load = "--rate 20 --record-size 100..900k --duration 3m --consumers 0 --output out";
    let mut child =
        generator.start(&format!("{} {load}", with_workers(&generator, &broker, "a,b")));
    await_measuring(&mut child);
    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    finish(child).exits(130);
    assert_eq!(
        generator.result("out")["topic_settings"]["retention.bytes"],
        (512 << 20).to_string()
    );
}

#[test]
fn workers_stop_and_clean_up_when_their_coordinator_is_interrupted_or_killed() {
    let (broker, generator) = (Broker::start(), Generator::new());
    let run = format!("{} --duration 2m --output out", with_workers(&generator, &broker, "a,b"));
    let stop = |signal| {
        let mut child = generator.start(&run);
        await_measuring(&mut child);
        kill(Pid::from_raw(child.id() as i32), signal).unwrap();
        finish(child)
    };
    stop(Signal::SIGINT).exits(130);
    assert!(number(&generator.result("out"), "latency/ack/count") > 0.0);
    assert!(broker.topics().is_empty());
    stop(Signal::SIGKILL);
    ringlog_testkit::eventually("the workers have removed their topics", || {
        broker.topics().is_empty()
    });
}

//! What `ringlog serve` makes of its arguments, and what it prints.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::ringlog;

#[test]
fn a_kraft_file_starts_with_overrides_on_top_and_the_broker_says_where_it_is() {
    let home = tempfile::tempdir().unwrap();
    let file = "process.roles=broker,controller\r\nnode.id=3\r\ncontroller.quorum.voters=3@127.0.0.1:9093\r\n\
        listeners=PLAINTEXT://127.0.0.1:0,CONTROLLER://127.0.0.1:9093\r\ncontroller.listener.names=CONTROLLER\r\n\
        log.dirs=unused\r\nshards=1\r\n";
    fs::write(home.path().join("server.properties"), file).unwrap();
    let mut command = ringlog("serve");
    command.current_dir(&home).args(["server.properties", "--override", "log.dirs=a=b"]);
    let mut broker = command.stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(broker.stdout.take().unwrap()).lines().map_while(Result::ok);
    let lines: Vec<_> = lines.take(3).collect();
    broker.kill().unwrap();
    broker.wait().unwrap();

    assert!(lines[0].contains("node 3"), "{lines:?}");
    assert_eq!(
        lines[1],
        format!("Storing in {}", home.path().canonicalize().unwrap().join("a=b").display())
    );
    assert!(lines[2].starts_with("Listening on PLAINTEXT://127.0.0.1:"), "{lines:?}");
    assert!(!home.path().join("unused").exists());
}

#[test]
fn a_mistake_in_the_arguments_fails_with_its_cause_and_leaves_nothing_behind() {
    let home = tempfile::tempdir().unwrap();
    for (arguments, phrase) in [
        (&["missing.properties"][..], "missing.properties"),
        (&["--override", "shards"], "KEY=VALUE"),
        (&["--override", "shards=many"], "shards is \"many\", but it must be a whole number"),
    ] {
        let output = ringlog("serve").current_dir(&home).args(arguments).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(phrase), "{message}");
    }
    assert_eq!(home.path().read_dir().unwrap().count(), 0);
}

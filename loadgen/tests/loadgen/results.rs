//! The files that a run writes, whose files it may replace, and `merge`.

use std::fs::File;
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::generator::{BRIEF, Generator, await_progress, finish, list, number, save_changed};

#[test]
fn the_histogram_files_agree_with_the_result() {
    let generator = Generator::new();
    let result = generator.measure("out", &format!("run {BRIEF}"));
    for (file, field) in [("ack", "ack"), ("end-to-end", "end_to_end")] {
        let table = generator.read(&format!("out/{file}.hgrm"));
        let last_row: Vec<f64> = table
            .lines()
            .rfind(|line| !line.starts_with('#'))
            .unwrap()
            .split_whitespace()
            .map(|text| text.parse().unwrap())
            .collect();
        assert!(
            (last_row[0] - number(&result, &format!("latency/{field}/max_us")) / 1e3).abs() < 0.001
        );
        assert_eq!(last_row[1..], [1.0, 200.0]);

        let log = generator.read(&format!("out/{file}.hlog"));
        let count = |entry| match entry {
            Ok(LogEntry::Interval(interval)) => {
                let bytes = BASE64_STANDARD.decode(interval.encoded_histogram()).unwrap();
                Deserializer::new().deserialize::<u64, _>(&mut bytes.as_slice()).unwrap().len()
            }
            other => other.map(|_| 0).unwrap(),
        };
        assert_eq!(IntervalLogIterator::new(log.as_bytes()).map(count).sum::<u64>(), 200);
    }
}

#[test]
fn merging_adds_histograms_and_counts() {
    let generator = Generator::new();
    let first = generator.measure("first", &format!("run {BRIEF}"));
    let second = generator.measure("second", &format!("run {BRIEF} --rate 1000 --linger 100ms"));
    save_changed(
        &generator,
        "beside",
        &second,
        &[("/started_at_unix_ms", first["started_at_unix_ms"].clone())],
    );
    let merged = generator.measure("merged", "merge first beside");
    for path in [
        "latency/ack/count",
        "check/verified",
        "sends/acknowledged",
        "throughput/produced_records_per_second",
    ] {
        assert!(
            (number(&merged, path) - number(&first, path) - number(&second, path)).abs() < 1e-6,
            "{path}"
        );
    }
    assert_eq!(
        number(&merged, "latency/ack/max_us"),
        number(&first, "latency/ack/max_us").max(number(&second, "latency/ack/max_us"))
    );
    assert_eq!(
        list(&merged, "timeline").iter().map(|interval| number(interval, "ack/count")).sum::<f64>(),
        600.0
    );
    assert_eq!(list(&merged, "machines").len(), 2);
    generator.run("merge first ./first/result.json").exits(2).says("given twice");
    save_changed(&generator, "copy", &first, &[]);
    generator.run("merge first copy").exits(2).says("given twice");
    generator.run("merge first/result.json second --output first").exits(2).says("write over");
    generator
        .run("merge first second")
        .exits(0)
        .says("did not all measure at the same time")
        .says("differ in rate")
        .says("different clusters");
    save_changed(&generator, "unsynced", &second, &[("/durability/synced", json!(false))]);
    generator
        .run("merge first unsynced")
        .exits(0)
        .says("differ in durability")
        .says("synced or not");
}

#[test]
fn a_result_that_cannot_be_used_is_named_with_the_reason() {
    let generator = Generator::new();
    let result = generator.measure("good", &format!("run {BRIEF}"));
    save_changed(&generator, "newer", &result, &[("/version", json!(2))]);
    save_changed(
        &generator,
        "damaged",
        &result,
        &[("/latency/ack/histogram", json!("HISTFAAAAA=="))],
    );
    save_changed(&generator, "topicless", &result, &[("/workload/topics", json!(0))]);
    generator.write("cut/result.json", &result.to_string()[..500]);
    for subcommand in ["compare", "merge"] {
        let run =
            |other| generator.run(&format!("{subcommand} good {other} --output out")).exits(2);
        run("newer").says("newer/result.json").says("format version 2");
        run("damaged").says("histogram in the result is damaged");
        run("topicless").says("its workload is damaged");
        run("cut").says("not a result file");
        run("missing").says("missing");
    }
}

#[test]
fn printing_to_a_full_disk_is_an_error_but_to_a_closed_pipe_is_not() {
    let status = |output: Stdio| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringlog-loadgen"));
        command.args(["run", "--dry-run"]).stdout(output).output().unwrap().status.code()
    };
    assert_eq!(status(File::create("/dev/full").unwrap().into()), Some(2));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(status(writer.into()), Some(0));
}

#[test]
fn a_name_stays_text_on_the_page_and_in_the_terminal() {
    let generator = Generator::new();
    let result = generator.measure("a", &format!("run {BRIEF} --name '<script>\"&'"));
    save_changed(&generator, "<u>", &result, &[("/warnings", json!(["\u{1b}[2J<script>"]))]);
    let compared = generator.run("compare a <u> --output both").exits(0);
    assert!(!compared.text.contains('\u{1b}'));
    assert!(generator.read("a/report.html").contains("<h1>&lt;script&gt;&quot;&amp;</h1>"));
    let page = generator.read("both/report.html");
    assert!(
        page.contains("&lt;u&gt;")
            && ["[2J<script", "<u>", "src=", "href=\"http"].iter().all(|text| !page.contains(text))
    );
}

#[test]
fn files_that_are_not_the_generators_are_replaced_only_on_request() {
    let generator = Generator::new();
    generator.measure("real", &format!("run {BRIEF}"));
    for name in ["report.html", "result.json", "ack.hgrm", "comparison.json"] {
        let (directory, path) = (format!("of-{name}"), format!("of-{name}/{name}"));
        generator.write(&path, "somebody's");
        let run = format!("run {BRIEF} --output {directory}");
        let refusal = generator.run(&run).exits(2).says(&path).says("--overwrite");
        assert!(!refusal.text.contains("temporary"), "it was refused only after the run");
        assert_eq!(generator.read(&path), "somebody's");
    }
    generator.run("compare real real --output of-report.html").exits(2).says("--overwrite");
    generator.run("compare real real --output of-report.html --overwrite").exits(0);
    // Its own files need no flag, but a comparison does not hide a result.
    generator.run("compare real real --output of-report.html").exits(0);
    generator.measure("of-report.html", &format!("run {BRIEF}"));
    assert!(!generator.path("of-report.html/comparison.json").exists());
    generator.run("compare real real --output of-report.html").exits(2).says("--overwrite");
}

#[test]
fn an_interrupted_run_leaves_a_finished_result_alone() {
    let generator = Generator::new();
    let finished = generator.measure("out", &format!("run {BRIEF}"));
    let interrupt = |flags| {
        let mut child = generator.start(&format!("run {BRIEF} --warmup 2m --output out {flags}"));
        await_progress(&mut child, "warm-up");
        kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
        finish(child).exits(130)
    };
    interrupt("").says("The finished result in out is kept");
    assert_eq!(generator.result("out"), finished);
    assert_eq!(generator.result("out/interrupted")["interrupted"], true);
    interrupt("--overwrite");
    assert_eq!(generator.result("out")["measured_seconds"], 0.0);
}

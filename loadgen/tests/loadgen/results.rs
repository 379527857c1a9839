//! The files that a run writes, and `compare` and `merge` on them.

use std::fs::File;
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use serde_json::{Value, json};

use crate::generator::{BRIEF, Generator, list, number};

/// Saves a copy of `result` with other values at some paths.
fn save_changed(generator: &Generator, directory: &str, result: &Value, changes: &[(&str, Value)]) {
    let mut result = result.clone();
    for (path, value) in changes {
        *result.pointer_mut(path).unwrap() = value.clone();
    }
    generator.write(&format!("{directory}/result.json"), result.to_string());
}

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
fn compare_gives_ratios_and_fails_only_beyond_its_thresholds() {
    let generator = Generator::new();
    let result = generator.measure("real", &format!("run {BRIEF}"));
    let save = |directory, p99_us: f64, produced: f64, extra: &[(&str, Value)]| {
        let changes = [
            ("/latency/ack/p99_us", json!(p99_us)),
            ("/throughput/produced_records_per_second", json!(produced)),
        ];
        save_changed(&generator, directory, &result, &[&changes, extra].concat());
    };
    save("base", 1_000.0, 500.0, &[]);
    save("slower", 1_200.0, 500.0, &[]);
    save("fewer", 500.0, 400.0, &[("/workload/partitions", json!(9))]);
    save("lossy", 1_000.0, 500.0, &[("/check/lost", json!(1))]);
    save("refusing", 1_000.0, 500.0, &[("/sends/failed", json!(3))]);
    save("partial", 1_000.0, 500.0, &[("/interrupted", json!(true))]);

    let compare = |arguments| generator.run(&format!("compare base {arguments}"));
    compare("slower fewer --output page")
        .exits(0)
        .says("1.20×")
        .says("0.80×")
        .says("differ in partitions: 4 in base, 4 in slower, 9 in fewer");
    assert!(generator.read("page/report.html").contains("base vs slower vs fewer"));
    compare("slower --max-regression 25%").exits(0);
    compare("slower --max-regression 15%").exits(1).says("ack.p99 (µs) is 20% worse");
    compare("slower --max-regression 15% --max-regression ack.p99=150%").exits(0);
    compare("fewer --max-regression ack.p99=0%").exits(0);
    compare("fewer --max-regression 15%").exits(1).says("produced (records/s) is 20% worse");
    compare("lossy --max-regression 15%").exits(1).says("1 lost");
    compare("refusing --max-regression 15%").exits(1).says("3 records were not acknowledged");
    compare("partial --max-regression 15%").exits(1).says("it was interrupted");
    compare("slower --output ./slower/").exits(2).says("would write over slower");
    compare("slower --max-regression ack.p98=5%").exits(2).says("no metric");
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
        .says("differ in rate");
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
    generator.write("cut/result.json", &result.to_string()[..500]);
    for subcommand in ["compare", "merge"] {
        let run =
            |other| generator.run(&format!("{subcommand} good {other} --output out")).exits(2);
        run("newer").says("newer/result.json").says("format version 2");
        run("damaged").says("histogram in the result is damaged");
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
    let result = generator.measure("a", &format!("run {BRIEF} --name <script>\"&"));
    save_changed(&generator, "<u>", &result, &[("/warnings", json!(["\u{1b}[2J<script>"]))]);
    let compared = generator.run("compare a <u> --output both").exits(0);
    assert!(!compared.text.contains('\u{1b}'));
    assert!(generator.read("a/report.html").contains("<h1>&lt;script&gt;&quot;&amp;</h1>"));
    let page = generator.read("both/report.html");
    assert!(
        page.contains("&lt;u&gt;")
            && ["<script", "<u>", "http:", "https:"].iter().all(|text| !page.contains(text))
    );
}

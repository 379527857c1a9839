//! `compare`: its verdicts and its gate, on a real result whose figures are then changed.

use serde_json::{Value, json};

use crate::generator::{BRIEF, Generator, save_changed};

const P99: &str = "/latency/ack/p99_us";
const PRODUCED: &str = "/throughput/produced_records_per_second";

struct Results {
    generator: Generator,
    real: Value,
}

impl Results {
    fn new() -> Self {
        let generator = Generator::new();
        Self { real: generator.measure("real", &format!("run {BRIEF}")), generator }
    }

    /// Saves a result with a round for each of `values` at `path`, and with `changes` in all.
    fn save(&self, name: &str, path: &str, values: &[f64], changes: &[(&str, Value)]) {
        let round = |value: &f64| {
            let mut round = self.real.clone();
            *round.pointer_mut(path).unwrap() = json!(value);
            round
        };
        let mut result = round(&values[0]);
        if values.len() > 1 {
            result["rounds"] = values.iter().map(round).collect();
        }
        result["turns"] = Value::Null;
        save_changed(&self.generator, name, &result, changes);
    }

    fn compare(&self, arguments: &str) -> ringlog_testkit::Finished {
        self.generator.run(&format!("compare {arguments}"))
    }
}

const STEADY: [f64; 5] = [1_000.0, 1_010.0, 990.0, 1_020.0, 980.0];

fn times(factor: f64) -> [f64; 5] {
    STEADY.map(|value| value * factor)
}

#[test]
fn a_gate_fails_only_for_what_is_clearly_worse_and_beyond_its_threshold() {
    let results = Results::new();
    results.save("base", P99, &STEADY, &[]);
    results.save("slower", P99, &times(1.2), &[]);
    results.save("quicker", P99, &times(0.8), &[]);
    results.save("noisy", P99, &[700.0, 2_500.0, 900.0, 1_900.0, 1_100.0], &[]);
    let gate = |arguments| results.compare(&format!("base {arguments}"));
    gate("slower --max-regression 15%")
        .exits(1)
        .says("slower is worse than base: ack.p99 (µs) is 20% worse")
        .says("1.20× (1.14× to 1.27×)");
    gate("slower").exits(0).says("slower is worse than base");
    gate("slower --max-regression 25%").exits(0).says("is inconclusive");
    gate("slower --max-regression 15% --max-regression ack.p99=150%").exits(0);
    gate("slower --max-regression produced=0%").exits(0);
    gate("quicker --max-regression 0%").exits(0).says("quicker is better than base");
    gate("noisy --max-regression 15%")
        .exits(0)
        .says("is inconclusive")
        .says("leave room for ack.p99");
    gate("slower --max-regression ack.p98=5%").exits(2).says("no metric");
    gate("slower --max-regression highest-rate=5%").exits(2).says("no metric");

    results.save("many", PRODUCED, &STEADY, &[]);
    results.save("fewer", PRODUCED, &times(0.8), &[]);
    results
        .compare("many fewer --max-regression 15%")
        .exits(1)
        .says("produced (records/s) is 20% worse");
}

#[test]
fn rounds_that_took_turns_are_compared_in_pairs() {
    let results = Results::new();
    let drifting = [1_000.0, 1_500.0, 2_000.0, 3_000.0, 800.0];
    let slower = [1_210.0, 1_790.0, 2_420.0, 3_580.0, 965.0];
    for (name, values, turns) in [("a", drifting, "x"), ("b", slower, "x"), ("c", slower, "y")] {
        results.save(name, P99, &values, &[("/turns", json!(turns))]);
    }
    results.compare("a b --max-regression 10%").exits(1);
    results.compare("a c --max-regression 10%").exits(0);
}

#[test]
fn single_runs_decide_only_a_glaring_difference() {
    let results = Results::new();
    results.save("base", P99, &[1_000.0], &[]);
    results.save("slower", P99, &[50_000.0], &[]);
    results
        .compare("base slower --max-regression 10%")
        .exits(0)
        .says("One run of each cannot decide");
    for (name, produced) in [("all", 500.0), ("half", 250.0), ("tenth", 50.0), ("none", 0.0)] {
        results.save(name, PRODUCED, &[produced], &[]);
    }
    results.compare("all half --max-regression 10%").exits(0);
    results.compare("all tenth --max-regression 10%").exits(1).says("90% worse");
    results.compare("all none --max-regression 10%").exits(1);
    // A baseline with rounds tells how much a single run may differ.
    results.save("rounds", P99, &STEADY, &[]);
    results.compare("rounds slower --max-regression 10%").exits(1);
}

#[test]
fn a_result_that_lost_or_dropped_records_is_worse_whatever_its_figures() {
    let results = Results::new();
    results.save("base", P99, &STEADY, &[]);
    results.save("lossy", P99, &times(0.5), &[("/check/lost", json!(1))]);
    results.save("refusing", P99, &STEADY, &[("/sends/failed", json!(3))]);
    results.save("partial", P99, &STEADY, &[("/interrupted", json!(true))]);
    let gate = |name| results.compare(&format!("base {name} --max-regression 15%"));
    gate("lossy").exits(1).says("1 lost");
    gate("refusing").exits(1).says("3 records were not acknowledged");
    gate("partial").exits(2).says("it was interrupted");
    results.compare("base lossy --output ./lossy/").exits(2).says("would write over lossy");
}

#[test]
fn durability_comes_first_and_a_gate_refuses_unlike_results() {
    let generator = Generator::new();
    for (name, flags) in [
        ("syncing", ""),
        ("caching", "--broker-setting log.write.caching=true"),
        ("unheeded", "--acks 0 --duration 300ms"),
    ] {
        generator.measure(name, &format!("run {BRIEF} {flags}"));
    }
    let compared = generator.run("compare syncing caching unheeded --output all").exits(0);
    let lines: Vec<_> = compared.text.trim().lines().collect();
    assert!(lines[0].contains("once it is on disk"), "{}", compared.text);
    assert!(lines[1].contains("not synced") && lines[2].contains("acks=0"), "{}", compared.text);
    assert!(generator.read("all/report.html").contains("syncing vs caching vs unheeded"));

    let gate = |arguments| {
        generator.run(&format!("compare syncing {arguments} --max-regression ack.p99=10%"))
    };
    gate("caching").exits(2).says("Durability differs").says("--allow-difference durability");
    gate("caching --allow-difference durability").exits(0);
    gate("unheeded --allow-difference durability")
        .exits(2)
        .says("differ in acks: all in syncing, 0 in unheeded");
    gate("unheeded --allow-difference durability,acks,idempotence").exits(0);
}

#[test]
fn json_gives_each_figure_with_its_ratio_and_verdict() {
    let results = Results::new();
    results.save("base", P99, &STEADY, &[]);
    results.save("slower", P99, &times(1.2), &[]);
    let printed = results.compare("base slower --json --max-regression 10%").exits(1).text;
    let comparison: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(comparison["verdict"], "worse");
    let figures = comparison["results"][0]["figures"].as_array().unwrap();
    let worse: Vec<_> = figures.iter().filter(|figure| figure["verdict"] == "worse").collect();
    assert_eq!(Vec::from_iter(worse.iter().map(|figure| &figure["name"])), ["ack.p99"]);
    let [low, high] = [0, 1].map(|end| worse[0]["ratio"]["interval"][end].as_f64().unwrap());
    assert!(1.13 < low && low < 1.14 && 1.26 < high && high < 1.27);
}

#[test]
fn results_of_the_first_release_still_compare() {
    let generator = Generator::new();
    for (kind, released, metric) in [
        ("run", include_str!("../released/run.json"), "end-to-end.p99"),
        ("sweep", include_str!("../released/sweep.json"), "highest-rate"),
        ("lookup", include_str!("../released/lookup.json"), "64 KiB: fetch.p50"),
    ] {
        generator.write(&format!("{kind}/result.json"), released);
        let compare = format!("compare {kind} {kind} --max-regression 0% --output both");
        generator.run(&compare).exits(0).says(metric).says("1.00×");
    }
    generator.measure("new", &format!("run {BRIEF} --repeat 2"));
    generator
        .run("compare run new --max-regression ack.max=1000000% --output both")
        .exits(0)
        .says("synced or not");
}

#[test]
fn searches_are_gated_by_their_answers_even_where_no_rate_held() {
    let generator = Generator::new();
    let real =
        generator.measure("real", &format!("sweep rate 100,200 --max-p99 1m --repeat 1 {BRIEF}"));
    let save = |name, rates: [u64; 5], changes: &[(&str, Value)]| {
        save_changed(
            &generator,
            name,
            &real,
            &[&[("/target/highest_rates", json!(rates))], changes].concat(),
        );
    };
    let usual = [50_000, 51_000, 49_000, 50_500, 50_000];
    save("base", usual, &[]);
    save("broken", [0, 0, 0, 0, 78], &[]);
    save("unlucky", [50_000, 0, 50_000, 51_000, 49_500], &[]);
    save("lenient", usual, &[("/target/p99_us", json!(1e9))]);
    save("slow", usual, &[("/points/0/run/latency/ack/p50_us", json!(1e12))]);
    let gate = |name, threshold| {
        generator.run(&format!("compare base {name} --max-regression {threshold}"))
    };
    gate("broken", "10%").exits(1).says("highest-rate (records/s) is 100% worse");
    gate("unlucky", "10%").exits(0);
    gate("lenient", "10%").exits(2).says("differ in max-p99");
    gate("slow", "10%").exits(0);
    gate("slow", "ack.p50=10%").exits(1);
}

use ringlog_loadgen_model::result::*;
use ringlog_loadgen_report::comparison::Comparison;

use crate::page::Page;
use crate::results::{latency, round, sweep, watched};

#[test]
fn rounds_line_up_where_their_warm_ups_end_and_those_are_in_no_scale() {
    let rounds = [(1, 9_000), (4, 10_000), (2, 11_100)].map(|(warmup, us)| round(warmup, 3, us));
    let page = Page::of_run(Run::pool(rounds.into()).unwrap());
    let chart = page.figure("Ack latency over time");
    let readings = chart.readings();
    assert_eq!(readings.len(), 3);
    assert!(
        readings[0].starts_with("0 s to 1 s; p99 10 ms (7.71 ms to 13 ms); p50"),
        "{readings:?}"
    );
    assert!(chart.0.contains("band producers solid"));
    assert_eq!(chart.top(), "20 ms");
    assert_eq!(page.figure("Throughput over time").top(), "1.2k");
    assert_eq!(page.figure("Ack latency heat map").top(), "50 ms");
    assert!(page.0.contains("<b>10 ms</b><span class=\"interval\">95%: 7.71 ms to 13 ms"));
}

#[test]
fn a_heat_map_has_each_record_in_the_cell_of_its_time_and_latency() {
    let mut run = round(1, 2, 900);
    run.timeline[2].ack = Latency::pool(&[900, 900, 900, 90_000].map(latency)).unwrap();
    assert_eq!(
        Page::of_run(run).figure("Ack latency heat map").readings(),
        [
            "0 s to 1 s; 825 µs to 1 ms 1,000 (100%)",
            "1 s to 2 s; 825 µs to 1 ms 3,000 (75%); 82.5 ms to 100 ms 1,000 (25%)"
        ]
    );
}

#[test]
fn a_long_run_makes_a_small_page_that_still_shows_its_worst_moment() {
    let mut run = watched(round(1, 1_200, 900));
    run.timeline[778].ack = latency(400_000);
    let page = Page::of_run(run);
    let readings = page.figure("Ack latency over time").readings();
    assert_eq!(readings.len(), 240);
    assert_eq!(readings[155], "775 s to 780 s; p99 400 ms; p50 900 µs; max 400 ms");
    assert!(page.0.len() < 500_000, "{} bytes", page.0.len());
}

#[test]
fn the_brokers_usage_stages_and_stalls_line_up_with_the_clients_figures() {
    let page = Page::of_run(watched(round(2, 4, 900)));
    assert_eq!(page.figure("Broker CPU over time").readings()[0], "0 s to 1 s; CPU 50%");
    assert_eq!(page.figure("Disk writes over time").readings()[3], "3 s to 4 s; written 1 MiB");
    assert_eq!(
        page.figure("In Ringlog: sync").readings()[2],
        "2 s to 3 s; p99 300 µs; max 700 µs; client's ack p99 900 µs; a shard stalled"
    );
    assert!(page.0.contains("Records per CPU-second</span><b>2,000</b>"));
}

#[test]
fn a_slow_record_has_the_colour_of_its_longest_stage() {
    let mut run = round(2, 4, 900);
    let stages = Stages { generator_us: 1.0, client_us: 700.0, network_us: 9.0, broker_us: 290.0 };
    let (due_seconds, stages) = (1.25, Some(stages));
    run.tail.ack =
        vec![SlowRecord { round: 0, due_seconds, topic: 0, partition: 7, latency_us: 1e3, stages }];
    let page = Page::of_run(run);
    let chart = page.figure("Slowest acks");
    assert!(chart.0.contains(r#"<path class="dot client" d="M312.5 "#), "{}", chart.0);
    assert_eq!(
        chart.readings(),
        [
            "1.25 s; latency 1 ms; partition 7; generator 1 µs; client 700 µs; network 9 µs; broker 290 µs"
        ]
    );
}

#[test]
fn a_ramp_is_drawn_against_what_it_offered() {
    let mut run = round(1, 2, 900);
    (run.workload.rate, run.workload.ramp_to) = (Some(1_000), Some(5_000));
    let readings = Page::of_run(run).figure("Throughput over time").readings();
    assert_eq!(readings[1], "1 s to 2 s; produced 1k; consumed 1k; offered 4k");
}

#[test]
fn a_side_that_did_not_run_is_not_drawn() {
    let mut run = round(1, 2, 900);
    run.workload.producers = 0;
    let page = Page::of_run(run.clone());
    assert_eq!(page.figure("Throughput over time").readings()[0], "0 s to 1 s; consumed 1k");
    assert!(!page.0.contains("<span>Produced") && page.0.contains("<span>Consumed"));

    (run.workload.producers, run.subscriptions) = (1, Vec::new());
    let page = Page::of_run(run);
    assert_eq!(page.figure("Throughput over time").readings()[0], "0 s to 1 s; produced 1k");
    assert!(page.0.contains("<span>Produced") && !page.0.contains("<span>Consumed"));
}

#[test]
fn a_result_in_which_nothing_was_measured_has_no_charts_or_tiles() {
    let latency = Latencies::from_fn(Latency::default);
    let stopped = Run { interrupted: true, latency, ..watched(round(2, 0, 900)) };
    let lookup = Measurement::Lookup(Lookup::default());
    for page in [Page::of_run(stopped), Page::of(sweep("shards", Vec::new())), Page::of(lookup)] {
        assert_eq!(page.titles(), [""; 0]);
        let (_, body) = page.0.split_once("<body>").unwrap();
        assert!(body.contains("an unknown product"));
        assert!(!body.contains("class=\"tiles\"") && !body.contains("NaN"), "{body}");
    }
}

#[test]
fn shards_are_held_against_ideal_scaling_from_the_fewest() {
    let point = |value, rate| {
        let mut run = round(0, 1, 900);
        run.throughput.produced_records_per_second = rate;
        (value, watched(run))
    };
    let page = Page::of(sweep("shards", vec![point("8", 3e3), point("2", 1e3)]));
    assert_eq!(
        page.figure("Scaling").readings(),
        ["2; produced 1k; ideal 1k", "8; produced 3k; ideal 4k"]
    );
    assert_eq!(page.figure("Records per CPU-second").readings()[1], "8; records 6k");
}

#[test]
fn lookups_are_drawn_cached_and_cold_against_size_and_segments() {
    let fetches =
        |us| Fetches { latency: latency(us), cpu_us: Some(us as f64), ..Fetches::default() };
    let point = LookupPoint {
        log_bytes: 1 << 30,
        records: 1,
        segments: Some(16),
        cached: fetches(20),
        cold: Some(Fetches::pool([90, 100, 111].map(fetches).into()).unwrap()),
    };
    let page = Page::of(Measurement::Lookup(Lookup { points: vec![point], ..Lookup::default() }));
    let readings = |state| page.figure(&format!("Broker CPU for each lookup, {state}")).readings();
    assert_eq!(readings("cached"), ["1 GiB; CPU time 20 µs, 16 segments"]);
    assert_eq!(readings("cold"), ["1 GiB; CPU time 100 µs (77 µs to 130 µs), 16 segments"]);
    assert!(page.figure("Fetch latency, cold").0.contains("whisker"));
}

#[test]
fn text_cannot_end_a_charts_data() {
    let mut run = round(1, 2, 900);
    run.subscriptions = vec!["</script><!--<b>".to_owned()];
    let page = Page::of_run(run);
    let readings = page.figure("Consumer lag over time").readings();
    assert_eq!(readings[0], "0 s to 1 s; </script><!--<b> 3");
    assert!(!page.0.contains("<!--"));
}

#[test]
fn what_follows_the_measured_time_is_drawn_only_if_it_was_long_waited_for() {
    let last_reading = |last_us| {
        let mut run = Run { measured_seconds: 2.0, ..round(1, 3, 900) };
        run.timeline[3].ack = latency(last_us);
        Page::of_run(run).figure("Ack latency over time").readings().pop().unwrap()
    };
    assert_eq!(last_reading(100), "1 s to 2 s; p99 900 µs; p50 900 µs; max 900 µs");
    assert_eq!(
        last_reading(2_000_000),
        "2 s to 3 s; p99 2 s; p50 2 s; max 2 s; after the measured time"
    );
}

#[test]
fn a_stall_is_marked_back_from_the_sample_in_which_it_ended() {
    let mut run = watched(round(2, 4, 900));
    run.usage.as_mut().unwrap().samples[4].stall_seconds = 1.9;
    let readings = Page::of_run(run).figure("In Ringlog: sync").readings();
    let marked = Vec::from_iter(readings.iter().map(|it| it.ends_with("a shard stalled")));
    assert_eq!(marked, [false, true, true, false]);
}

#[test]
fn a_comparison_of_lookups_tells_each_growth_once_and_nothing_of_durability() {
    let point = |log_bytes| {
        let cached = Fetches { latency: latency(50), cpu_us: Some(9.0), ..Fetches::default() };
        LookupPoint { log_bytes, cached, ..LookupPoint::default() }
    };
    let results = [("a", 1 << 29), ("b", 1 << 30)].map(|(name, largest)| {
        let lookup = Lookup { points: vec![point(1 << 20), point(largest)], ..Lookup::default() };
        let broker = Broker { product: Some("Acme".to_owned()), ..Broker::default() };
        (name.to_owned(), Document::new(broker, Measurement::Lookup(lookup)))
    });
    let comparison = Comparison::new(&results, &[]).unwrap();
    let page = ringlog_loadgen_page::of_comparison(&comparison).unwrap();
    assert_eq!(page.matches("b: The CPU time of a cached lookup").count(), 1);
    assert!(page.contains("<p>b: Acme") && !page.contains("Durability"));
    assert!(page.contains("An interval is for its figure alone"));
}

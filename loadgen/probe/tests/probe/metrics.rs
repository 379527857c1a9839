//! Scraping, and watching a run through pages of metrics.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use ringlog_loadgen_model::result::{Broker, Node, Usage};
use ringlog_loadgen_probe::{Monitor, Scraper, Watched};
use ringlog_testkit::{assert_says, eventually, refusing_address};

/// Answers each request with what `respond` makes of its path, and returns its address.
fn serve(respond: impl Fn(&str) -> String + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let _ = stream.write_all(respond(head[0].split(' ').nth(1).unwrap()).as_bytes());
        }
    });
    address
}

fn ok(page: &str) -> String {
    format!("HTTP/1.0 200 OK\r\n\r\n{page}")
}

#[test]
fn the_cheap_page_is_asked_for_where_there_is_one() {
    let knows_scopes = serve(|path| ok(&format!("length {}\n", path.len())));
    let does_not = serve(|path| match path {
        "/metrics" => ok("length 8\n"),
        _ => "HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n".to_owned(),
    });
    let length =
        |address: &str| Scraper::new(address).unwrap().scrape_node().unwrap().sum("length");
    assert_eq!(length(&knows_scopes), Some("/metrics?scope=node".len() as f64));
    assert_eq!(length(&format!("http://{knows_scopes}/jmx")), Some(4.0));
    assert_eq!(length(&does_not), Some(8.0));
}

#[test]
fn what_is_no_page_of_metrics_is_refused_at_once_with_the_reason() {
    let answering = |response: &'static str| serve(|_| response.to_owned());
    let (refusing, _held) = refusing_address();
    let cases = [
        (refusing, "Connection refused"),
        ("https://127.0.0.1:1".to_owned(), "neither HOST:PORT nor an http:// URL"),
        ("9404".to_owned(), "neither HOST:PORT nor an http:// URL"),
        ("http://ada:secret@127.0.0.1:1".to_owned(), "cannot hold a user or a password"),
        (answering(""), "hung up"),
        (answering("\0\0\0\u{8}kafka"), "not HTTP"),
        (answering("HTTP/1.0 503 Busy\r\n\r\n"), "HTTP status 503"),
        (answering("HTTP/1.0 200 OK\r\n\r\n<html></html>"), "has no metrics"),
        (answering("HTTP/1.0 200 OK\r\nContent-Length: 99\r\n\r\nup 1\n"), "cut short"),
        (answering("HTTP/1.0 200 OK\r\nContent-Length: 99999999999\r\n\r\n"), "larger than 64"),
        (answering("HTTP/1.0 200 OK\r\n\r\nup 1\n"), "no process_cpu_seconds_total"),
    ];
    for (address, phrase) in cases {
        let watched = Watched { metrics: vec![address], ..Watched::default() };
        assert_says(&format!("{:#}", Monitor::start(&watched).err().unwrap()), phrase);
    }
}

/// A run on nodes whose counters move only when the test says so.
struct Run {
    page: Arc<Mutex<String>>,
    monitor: Monitor,
    origin: Instant,
}

impl Run {
    const NODES: u64 = 2;

    fn start() -> Self {
        let page = Arc::new(Mutex::new(Self::page(100, 1)));
        let node = |_| {
            let page = page.clone();
            serve(move |_| page.lock().unwrap().clone())
        };
        let metrics = (0..Self::NODES).map(node).collect();
        let monitor = Monitor::start(&Watched { metrics, ..Watched::default() }).unwrap();
        Self { page, monitor, origin: Instant::now() }
    }

    /// Each unit of `work` is a second of CPU time, a stall, and 100 syncs of which two are slow.
    fn page(started_at: u64, work: u64) -> String {
        let bucket = "ringlog_stage_duration_seconds_bucket";
        ok(&format!(
            "process_start_time_seconds {started_at}
process_cpu_seconds_total {work}
process_resident_memory_bytes {work}e6
ringlog_disk_written_bytes_total{{device=\"8:0\",boot_id=\"a\"}} {work}000
ringlog_disk_written_bytes_total{{device=\"8:0\",boot_id=\"b\"}} {work}00
ringlog_shard_stall_seconds_total{{shard=\"0\"}} {work}
ringlog_shard_stall_seconds_total{{shard=\"1\"}} {work}
{bucket}{{le=\"0.000001024\",stage=\"replication\"}} {work}00
{bucket}{{le=\"+Inf\",stage=\"replication\"}} {work}00
ringlog_shard_stalls_total{{shard=\"0\"}} {work}
ringlog_shard_stalls_total{{shard=\"1\"}} 7
{bucket}{{le=\"0.001\",stage=\"sync\"}} {}
{bucket}{{le=\"0.1\",stage=\"sync\"}} {work}00
{bucket}{{le=\"+Inf\",stage=\"sync\"}} {work}00
{bucket}{{le=\"0.001\",stage=\"hop\"}} 5
",
            work * 98
        ))
    }

    /// Returns a time with readings of this page on both sides.
    fn reach(&self, work: u64) -> Duration {
        self.show(Self::page(100, work), Some(work));
        let time = self.origin.elapsed();
        // The last digits of the CPU time show that every node has been read again.
        let nudged = Self::page(100, work).replace("\nprocess_resident", ".001\nprocess_resident");
        *self.page.lock().unwrap() = nudged;
        self.await_cpu(|time| time.is_some_and(|it| it.subsec_micros() > 1_500));
        time
    }

    fn show(&self, page: String, work: Option<u64>) {
        *self.page.lock().unwrap() = page;
        self.await_cpu(|time| time == work.map(|work| Duration::from_secs(work * Self::NODES)));
    }

    fn await_cpu(&self, is_expected: impl Fn(Option<Duration>) -> bool) {
        eventually("the nodes are read", || {
            self.monitor.mark();
            is_expected(self.monitor.cpu_time())
        });
    }

    fn finish(self, start: Duration, end: Duration) -> (Usage, String) {
        let (usage, warnings) =
            self.monitor.finish(self.origin, start..end, Duration::from_secs(1));
        (usage, warnings.join("\n"))
    }
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found / expected - 1.0).abs() < 0.01, "{found} for {expected}");
}

#[test]
fn totals_are_those_of_the_measured_time_summed_over_the_nodes() {
    let run = Run::start();
    let (start, end) = (run.reach(10), run.reach(15));
    run.reach(99);
    let (usage, _) = run.finish(start, end);

    assert_near(usage.cpu_seconds.unwrap(), 10.0);
    assert_eq!((usage.processes, usage.stalls), (2, 10));
    assert_eq!(usage.peak_memory_bytes, Some(30_000_000));
    // The nodes share both devices.
    assert_eq!(usage.disk_written_bytes, Some(5_500));
    assert_eq!(usage.stall_seconds, 20.0);
    // Four shards were held up for a second in each stall of a node.
    assert!(usage.samples.iter().all(|it| it.stall_seconds <= it.stalls as f64));
    assert!(usage.samples.iter().any(|it| it.stall_seconds > 0.0));
    let [sync] = &usage.stages[..] else { panic!("{:?}", usage.stages) };
    assert_eq!((sync.name.as_str(), sync.latency.count), ("sync", 1_000));
    assert_near(sync.latency.p90_us, 1_000.0);
    assert_near(sync.latency.p99_us, 100_000.0);

    assert_near(usage.samples.iter().map(|it| it.seconds).sum(), end.as_secs_f64());
    assert_near(usage.samples.last().unwrap().memory_bytes.unwrap() as f64, 30e6);
    assert!(usage.samples.iter().any(|it| it.stages.contains_key("sync")));
}

#[test]
fn a_restart_leaves_no_totals_even_if_every_counter_has_caught_up() {
    let run = Run::start();
    let start = run.reach(10);
    run.show(Run::page(200, 20), None);
    let end = run.origin.elapsed() + Duration::from_secs(1);
    let (usage, warnings) = run.finish(start, end);
    assert_eq!((usage.cpu_seconds, usage.stages.len(), usage.stalls), (None, 0, 0));
    assert_says(&warnings, "had restarted");
    assert_says(&warnings, "are left out");
}

#[test]
fn silence_or_half_a_page_in_the_middle_of_a_run_is_reported_and_spoils_no_total() {
    let half = Run::page(100, 12).split("ringlog_").next().unwrap().to_owned();
    for (page, phrase) in [(String::new(), "hung up"), (half, "a shard is stuck")] {
        let run = Run::start();
        let start = run.reach(10);
        run.show(page, None);
        let end = run.reach(15);
        let (usage, warnings) = run.finish(start, end);
        assert_near(usage.cpu_seconds.unwrap(), 10.0);
        assert_eq!(usage.stages[0].latency.count, 1_000);
        assert_says(&warnings, phrase);
    }
}

#[test]
fn beside_a_process_a_page_gives_only_stages_and_stalls() {
    let address = serve(|_| ok("process_cpu_seconds_total 1e9\n"));
    let both = Watched { pids: vec![std::process::id()], metrics: vec![address] };
    assert!(both.cpu_time().unwrap().unwrap() < Duration::from_secs(1_000_000));
    let page_alone = Watched { pids: Vec::new(), ..both };
    assert_eq!(page_alone.cpu_time().unwrap(), Some(Duration::from_secs(1_000_000_000)));
    assert_eq!(Watched::default().cpu_time().unwrap(), None);
}

#[test]
fn a_query_is_sent_but_never_shown() {
    let address = serve(|path| match path {
        "/metrics?token=secret" | "/metrics?token=secret2" => ok("process_cpu_seconds_total 1\n"),
        _ => String::new(),
    });
    let start = |tails: &[&str]| {
        let metrics = tails.iter().map(|tail| format!("http://{address}{tail}")).collect();
        Monitor::start(&Watched { metrics, ..Watched::default() })
    };
    let monitor = start(&["/metrics?token=secret", "?token=secret2"]).unwrap();
    let second = Duration::from_secs(1);
    let (usage, _) = monitor.finish(Instant::now(), Duration::ZERO..second, second);
    assert_eq!(usage.source, format!("http://{address}/metrics, http://{address}/metrics"));
    for tails in [&["/other?token=secret"][..], &["x?token=secret"], &["?token=secret"; 2]] {
        let error = format!("{:#}", start(tails).err().unwrap());
        assert!(error.contains(&address) && !error.contains("secret"), "{error}");
    }
}

#[test]
fn pages_are_doubted_unless_each_is_another_node_of_the_cluster() {
    let members = [1, 2].map(|id| Node { id, ..Node::default() }).into();
    let broker = Broker { nodes: 2, members, cluster_id: Some("c".into()), ..Broker::default() };
    let doubts = |nodes: [(i32, &str); 2]| {
        let metrics = nodes.map(|(node, cluster)| {
            let info = format!("ringlog_node_info{{node=\"{node}\",cluster_id=\"{cluster}\"}} 1\n");
            serve(move |_| ok(&info))
        });
        Watched { metrics: metrics.into(), ..Watched::default() }.doubts(&broker).join(" ")
    };
    assert_eq!(doubts([(1, "c"), (2, "c")]), "");
    for (second, phrase) in [
        ((1, "c"), "are both those of node 1"),
        ((2, "d"), "those of another cluster"),
        ((3, "c"), "node 3, which is not one of"),
    ] {
        let doubts = doubts([(1, "c"), second]);
        assert_says(&doubts, phrase);
        assert_says(&doubts, "Only 1 of the cluster's 2 nodes");
    }
}

//! Which figures the report shows, under what words, against which targets.

/// A figure, or a pair of them, by its name in the results.
pub struct Row {
    pub name: &'static str,
    pub label: &'static str,
    pub target: Target,
}

/// A bound on a row's ratio, or on its figure where the table has no baseline.
#[derive(Clone, Copy)]
pub enum Target {
    None,
    AtLeast(f64),
    AtMost(f64),
}

/// A side in the results, and the heading of its column.
pub type Column = (&'static str, &'static str);

pub struct Table {
    /// The name in the markers of docs/reference/performance.md.
    pub marker: &'static str,
    pub heading: &'static str,
    pub baseline: Option<Column>,
    pub measured: Column,
    /// Whether the ratio is the baseline over the measured figure, as where less is better.
    pub inverted: bool,
    /// Shows the rows' wall-clock figures beside them.
    pub wall_clock: bool,
    pub rows: &'static [Row],
}

pub const fn row(name: &'static str, label: &'static str, target: Target) -> Row {
    Row { name, label, target }
}

use Target::{AtLeast, AtMost};

pub const KAFKA: Column = ("kafka", "Kafka");
pub const SYNCING: Column = ("syncing", "Ringlog syncing");
pub const CACHING: Column = ("caching", "Ringlog caching");

const BESIDE_KAFKA: Table = Table {
    marker: "",
    heading: "",
    baseline: Some(KAFKA),
    measured: CACHING,
    inverted: false,
    wall_clock: false,
    rows: &[],
};
const BESIDE_MIRROR_MAKER: Table =
    Table { baseline: Some(("kafka", "MirrorMaker 2")), ..BESIDE_KAFKA };
const BESIDE_ITSELF: Table =
    Table { baseline: Some(("without", "Without")), measured: ("with", "With"), ..BESIDE_KAFKA };

pub const CLIENTS: Table = Table {
    marker: "clients",
    measured: SYNCING,
    heading: "Work per broker CPU-second",
    wall_clock: true,
    rows: &[
        row("application", "The application, with Java clients", AtLeast(6.0)),
        row("serial-single", "One 100 B record, one in flight", AtLeast(2.4)),
        row("serial-16k", "16 KB batches, one in flight", AtLeast(1.5)),
        row("serial-fetch", "Random 1 KB fetches, one in flight", AtLeast(3.5)),
        row("session-wide", "A fetch session of 2,000 partitions", AtLeast(100.0)),
        row("session-one", "A fetch session of one partition", Target::None),
        row("codec-gzip", "gzip batches of 160 JSON records", AtLeast(4.0)),
        row("codec-snappy", "snappy batches of the same", Target::None),
        row("codec-zstd", "zstd batches of the same", Target::None),
        row("metadata", "Metadata for 2,000 partitions", AtLeast(4.0)),
        row("serial-reconnect", "A new connection for each record", AtLeast(1.5)),
        row("serial-time", "Offsets for random times", Target::None),
    ],
    ..BESIDE_KAFKA
};

const THROUGHPUT: Table = Table {
    marker: "throughput",
    heading: "Records per broker CPU-second",
    wall_clock: true,
    rows: &[
        row("produce-single", "One 100 B record per request", AtLeast(5.0)),
        row("produce-keyed", "Keyed, 64 partitions per request", AtLeast(3.0)),
        row("produce-16k", "16 KB batches of 1 KB records", AtLeast(3.2)),
        row("produce-lz4", "lz4 batches of 160 JSON records", AtLeast(3.0)),
        row("produce-1m", "1 MB batches of 1 KB records", AtLeast(1.6)),
        row("fetch-1m", "1 MiB fetches of cached records", AtLeast(1.3)),
        row("fetch-random", "1 KB fetches at random in 1 GiB", AtLeast(4.0)),
    ],
    ..BESIDE_KAFKA
};

pub const LATENCY_AND_MEMORY: Table = Table {
    marker: "latency",
    measured: SYNCING,
    heading: "Less is better",
    inverted: true,
    rows: &[
        row("latency.p50", "End-to-end latency, p50 (ms)", Target::None),
        row("latency.p99", "End-to-end latency, p99 (ms)", AtLeast(1.0)),
        row("latency.p99.9", "End-to-end latency, p99.9 (ms)", Target::None),
        row("memory", "Peak resident memory (MB)", AtLeast(10.0)),
    ],
    ..BESIDE_KAFKA
};

#[rustfmt::skip]
pub const TABLES: &[Table] = &[
    THROUGHPUT,
    LATENCY_AND_MEMORY,
    Table {
        marker: "latency-caching",
        heading: "Less is better",
        inverted: true,
        rows: &[
            row("latency.p50", "End-to-end latency, p50 (ms)", AtLeast(1.5)),
            row("latency.p99.9", "End-to-end latency, p99.9 (ms)", AtLeast(5.0)),
        ],
        ..BESIDE_KAFKA
    },
    CLIENTS,
    Table {
        marker: "disk",
        heading: "Records per CPU-second of the whole machine",
        wall_clock: true,
        rows: &[row("disk", "Reading a log from the disk", AtLeast(1.0))],
        ..BESIDE_KAFKA
    },
    Table {
        marker: "library",
        heading: "Records per client CPU-second",
        baseline: Some(("java", "Java client")),
        measured: ("ringlog", "Ringlog"),
        wall_clock: true,
        rows: &[
            row("client-produce", "Producing keyed 100 B records", Target::None),
            row("client-consume", "Consuming them", Target::None),
        ],
        ..BESIDE_KAFKA
    },
    Table {
        marker: "bare",
        heading: "Records per CPU-second",
        baseline: Some(("bare", "Bare loop")),
        rows: &[
            row("produce-single", "One 100 B record per request", Target::None),
            row("produce-keyed", "Keyed, 64 partitions per request", Target::None),
            row("produce-16k", "16 KB batches of 1 KB records", AtLeast(0.8)),
            row("produce-1m", "1 MB batches of 1 KB records", AtLeast(0.8)),
            row("fetch-1m", "1 MiB fetches of cached records", AtLeast(0.8)),
            row("serial-single", "One 100 B record, one in flight", Target::None),
            row("serial-16k", "16 KB batches, one in flight", Target::None),
        ],
        ..BESIDE_KAFKA
    },
    Table {
        marker: "synced",
        heading: "Records per broker CPU-second",
        baseline: Some((KAFKA.0, "Kafka syncing")),
        measured: SYNCING,
        wall_clock: true,
        rows: &[row("durable-equal", "One 100 B record per request", Target::None)],
        ..BESIDE_KAFKA
    },
    Table {
        marker: "sync",
        heading: "Overwriting 4 KiB and syncing it",
        baseline: None,
        measured: ("machine", "Time"),
        rows: &[
            row("durable-sync.p50", "p50 (ms)", Target::None),
            row("durable-sync.p99", "p99 (ms)", Target::None),
        ],
        ..BESIDE_KAFKA
    },
    Table {
        marker: "transactions",
        measured: SYNCING,
        heading: "Transactions per broker CPU-second",
        wall_clock: true,
        rows: &[row("transactions", "Two 100 B records in two partitions", AtLeast(3.0))],
        ..BESIDE_KAFKA
    },
    Table {
        marker: "commits",
        measured: SYNCING,
        heading: "Commits per broker CPU-second",
        wall_clock: true,
        rows: &[row("group-commits", "Offset commits of one partition", AtLeast(4.0))],
        ..BESIDE_KAFKA
    },
    Table {
        marker: "settling",
        heading: "100 members, 1,000 partitions",
        inverted: true,
        rows: &[
            row("group-settle.classic", "Classic protocol (ms)", AtLeast(1.0)),
            row("group-settle.consumer", "Consumer protocol (ms)", AtLeast(1.0)),
        ],
        ..BESIDE_KAFKA
    },
    Table {
        marker: "tls",
        heading: "Records per broker CPU-second, over TLS",
        wall_clock: true,
        rows: &[
            row("tls-single", "One 100 B record per request", AtLeast(2.0)),
            row("tls-16k", "16 KB batches of 1 KB records", AtLeast(2.0)),
            row("tls-fetch", "1 MiB fetches of cached records", AtLeast(2.0)),
        ],
        ..BESIDE_KAFKA
    },
    Table {
        marker: "mirror",
        heading: "Records per CPU-second of mirror and destination",
        wall_clock: true,
        rows: &[
            row("mirror.lz4", "lz4 batches of 160 JSON records", AtLeast(5.0)),
            row("mirror.16k", "16 KB batches of 1 KB records", AtLeast(5.0)),
        ],
        ..BESIDE_MIRROR_MAKER
    },
    Table {
        marker: "lag",
        heading: "2,000 records a second; less is better",
        inverted: true,
        rows: &[
            row("mirror.lag.p50", "Lag of the copy, p50 (ms)", Target::None),
            row("mirror.lag.p99", "Lag of the copy, p99 (ms)", Target::None),
        ],
        ..BESIDE_MIRROR_MAKER
    },
    Table {
        marker: "replicated",
        heading: "Records per CPU-second of all three brokers",
        wall_clock: true,
        rows: &[
            row("cluster-produce", "16 KB batches of 1 KB records, three replicas", AtLeast(2.5)),
        ],
        ..BESIDE_KAFKA
    },
    Table {
        marker: "cluster",
        heading: "Three nodes; less is better",
        inverted: true,
        rows: &[
            row("cluster-latency.p50", "Replicated latency, p50 (ms)", Target::None),
            row("cluster-latency.p99", "Replicated latency, p99 (ms)", AtLeast(2.0)),
            row("cluster-failover", "From a leader's SIGKILL to the next write, median (ms)", AtLeast(3.0)),
            row("cluster-failover.worst", "The same, the longest (ms)", Target::None),
        ],
        ..BESIDE_KAFKA
    },
    Table {
        marker: "costs",
        heading: "Records per broker CPU-second",
        wall_clock: true,
        rows: &[
            row("scale-lookup", "Random fetches in 1 GiB, not 1 MiB", AtLeast(1.0 / 1.3)),
            row("scale-partitions", "10,000 other partitions", AtLeast(0.8)),
            row("scale-connections", "5,000 idle connections", AtLeast(0.8)),
            row("session-cost", "A fetch session of 2,000 partitions, not one", AtLeast(1.0)),
            row("flush-background", "The default background flush", Target::None),
            row("metrics", "Metrics, scraped every second", AtLeast(0.98)),
            row("scaling-second", "A second shard, on the driver's core", Target::None),
            row("scaling-hop", "Half of all requests crossing shards", Target::None),
        ],
        ..BESIDE_ITSELF
    },
    Table {
        marker: "tenfold",
        heading: "Work per broker CPU-second",
        baseline: Some(("without", "Usual")),
        measured: ("with", "Ten times"),
        rows: &[
            row("tenfold.single", "Single records: 160 connections and partitions", Target::None),
            row("tenfold.keyed", "Keyed records: 40 connections, 640 partitions a request", Target::None),
            row("tenfold.commits", "Offset commits: 160 groups", Target::None),
            row("tenfold.classic", "Members settled, classic: 1,000 on 10,000 partitions", Target::None),
            row("tenfold.consumer", "The same in the consumer protocol", Target::None),
        ],
        ..BESIDE_KAFKA
    },
    Table {
        marker: "upkeep",
        heading: "End-to-end latency",
        rows: &[row("upkeep.p99", "Retention, compaction and a cold reader, p99 (ms)", AtMost(2.0))],
        ..BESIDE_ITSELF
    },
    Table {
        marker: "footprint",
        heading: "Measure",
        baseline: None,
        measured: ("ringlog", CACHING.1),
        rows: &[
            row("start-clean.memory", "Idle resident memory with two shards (MB)", AtMost(20.0)),
            row("start-clean.empty", "Start on an empty directory to first answer (ms)", AtMost(100.0)),
            row("start-clean.again", "Start after a clean stop to first answer (ms)", AtMost(100.0)),
            row("scale-partitions.memory", "Peak resident memory, 10,000 partitions, 1,024 open files (MB)", AtMost(200.0)),
            row("scaling-hop.cpu", "CPU time that a hop adds under load (µs)", AtMost(1.0)),
            row("scaling-hop.time", "Time that a hop adds to a lone request (µs)", Target::None),
        ],
        ..BESIDE_KAFKA
    },
];

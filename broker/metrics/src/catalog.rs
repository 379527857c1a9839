//! Every metric, declared once. The endpoint and the table in `docs/monitoring.md` are both made from this list. Names
//! and labels are promised to later releases.

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Counter,
    Gauge,
    Histogram,
}

#[derive(Debug)]
pub(super) struct Family {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    pub(super) labels: &'static [&'static str],
    pub(super) help: &'static str,
}

/// A family with so many labels.
#[derive(Clone, Copy)]
pub(super) struct Metric<const LABELS: usize>(pub(super) &'static Family);

impl Family {
    /// Whether clients decide how many series it has.
    pub(super) fn can_grow(&self) -> bool {
        self.labels.iter().any(|label| ["topic", "group"].contains(label))
    }
}

macro_rules! catalog {
    ($($constant:ident: $kind:ident $name:literal [$($label:ident),*] $help:literal;)*) => {
        $(pub(super) const $constant: Metric<{ <[&str]>::len(&[$(stringify!($label)),*]) }> = Metric(&Family {
            name: $name,
            kind: Kind::$kind,
            labels: &[$(stringify!($label)),*],
            help: $help,
        });)*

        #[cfg(test)]
        const FAMILIES: &[&Family] = &[$($constant.0),*];
    };
}

catalog! {
    NODE: Gauge "ringlog_node_info" [node, cluster_id, version] "Always 1.";
    READY: Gauge "ringlog_ready" [] "1 if the node would answer /ready with 200.";

    REQUEST_DURATION: Histogram "ringlog_request_duration_seconds" [api]
        "From reading a request to handing its answer to the socket, with any wait that the client asked for.";
    REQUEST_ERRORS: Counter "ringlog_request_errors_total" [api, error]
        "Responses that carried an error, by the first error in each.";

    SHARD_STUCK: Gauge "ringlog_shard_stuck" [shard] "1 if the shard has not answered for 3 seconds.";
    SHARD_CPU: Counter "ringlog_shard_cpu_seconds_total" [shard] "CPU time of the shard's thread. A rate of 1 is a full core.";
    SHARD_REQUESTS: Counter "ringlog_shard_requests_total" [shard] "Requests answered.";
    SHARD_RECEIVED: Counter "ringlog_shard_received_bytes_total" [shard] "Bytes of requests.";
    SHARD_SENT: Counter "ringlog_shard_sent_bytes_total" [shard] "Bytes of responses.";
    SHARD_CONNECTIONS: Gauge "ringlog_shard_connections" [shard] "Open connections, of clients and of other brokers.";
    SHARD_REPLICAS: Gauge "ringlog_shard_replicas" [shard] "Replicas in service.";
    SHARD_LEADERS: Gauge "ringlog_shard_leaders" [shard] "Replicas that lead their partition.";

    APPENDED_BYTES: Counter "ringlog_topic_appended_bytes_total" [topic] "Bytes that this node has appended as a leader.";
    APPENDED_RECORDS: Counter "ringlog_topic_appended_records_total" [topic] "Offsets that it has appended as a leader.";
    FETCHED_BYTES: Counter "ringlog_topic_fetched_bytes_total" [topic] "Bytes of records sent to consumers.";
    FETCHED_RECORDS: Counter "ringlog_topic_fetched_records_total" [topic] "Offsets that those records have taken consumers past.";
    REPLICATED_IN: Counter "ringlog_replication_received_bytes_total" [] "Bytes of records copied from leaders.";
    REPLICATED_OUT: Counter "ringlog_replication_sent_bytes_total" [] "Bytes of records sent to followers.";

    PARTITION_SIZE: Gauge "ringlog_partition_size_bytes" [topic, partition] "The size of this node's replica.";
    PARTITION_START: Gauge "ringlog_partition_start_offset" [topic, partition] "The first offset. From the leader only.";
    PARTITION_END: Gauge "ringlog_partition_end_offset" [topic, partition] "The high watermark. From the leader only.";
    PARTITION_STABLE: Gauge "ringlog_partition_stable_offset" [topic, partition]
        "How far read_committed consumers may read. From the leader only.";
    UNDER_REPLICATED: Gauge "ringlog_under_replicated_partitions" [] "Partitions led here with a replica out of sync.";
    UNDER_MIN_ISR: Gauge "ringlog_under_min_isr_partitions" []
        "Partitions led here that refuse acks=all, for want of replicas in sync.";

    GROUP_LAG: Gauge "ringlog_group_lag" [group, topic]
        "Offsets between the group's commits and the high watermarks, over the topic's partitions.";
    GROUP_PARTITION_LAG: Gauge "ringlog_group_partition_lag" [group, topic, partition] "The same, for one partition.";
    GROUP_OFFSET: Gauge "ringlog_group_committed_offset" [group, topic, partition] "The offset that the group has committed.";
    GROUP_MEMBERS: Gauge "ringlog_group_members" [group] "Members of the group.";
    UNKNOWN_LAGS: Gauge "ringlog_unknown_group_lags" []
        "Committed offsets that are left out of the lag, since no leader said where their partition ends.";
    UNLOADED_COORDINATORS: Gauge "ringlog_unloaded_group_coordinators" []
        "Partitions of __consumer_offsets led here whose groups are not loaded, and so are left out.";

    MIRROR_LAG: Gauge "ringlog_mirror_lag" [link, topic, partition]
        "Offsets between the copy and the source's end, as last heard. From the leader only.";
    MIRROR_LAG_SECONDS: Gauge "ringlog_mirror_lag_seconds" [link, topic, partition]
        "The age of the last moment for which the copy is known to be complete. From the leader only.";
    MIRROR_HELD_UP: Gauge "ringlog_mirror_held_up_partitions" [link, cause]
        "Partitions led here whose copying is held up, as by an unreachable source.";
    MIRROR_LINK: Gauge "ringlog_mirror_link_info" [link, mode, state] "Always 1. From the active controller only.";
    MIRROR_HALTED: Gauge "ringlog_mirror_halted_topics" [link]
        "Topics that are no longer copied, as after the source recreated them. From the active controller only.";
    MIRROR_LAST_NOTICE: Gauge "ringlog_mirror_last_notice_timestamp_seconds" [link]
        "When the link last noted records that it could not copy; 0 if never. From the active controller only.";

    CONTROLLER_ACTIVE: Gauge "ringlog_controller_active" [] "1 on the active controller.";
    CONTROLLER_KNOWN: Gauge "ringlog_controller_known" [] "1 if this node knows of an active controller.";
    CONTROLLER_TERM: Gauge "ringlog_controller_term" [] "The quorum's term, which rises with each election.";
    METADATA_VERSION: Gauge "ringlog_metadata_version" [] "How far this node has applied the cluster's metadata.";
    BROKERS: Gauge "ringlog_cluster_brokers" [state]
        "Registered brokers that are active, fenced or stopping. From the active controller only.";
    TOPICS: Gauge "ringlog_cluster_topics" [] "Topics. From the active controller only.";
    PARTITIONS: Gauge "ringlog_cluster_partitions" [] "Partitions. From the active controller only.";
    WITH_LOSSES: Gauge "ringlog_cluster_partitions_with_losses" [] "Partitions with lost records that nobody has acknowledged. From the active controller only.";
    OFFLINE: Gauge "ringlog_cluster_offline_partitions" [] "Partitions without a leader. From the active controller only.";

    DIR_SIZE: Gauge "ringlog_log_dir_size_bytes" [dir] "The size of the directory's file system.";
    DIR_AVAILABLE: Gauge "ringlog_log_dir_available_bytes" [dir] "What an ordinary user may still write to it.";
    DIR_FAILED: Gauge "ringlog_log_dir_failed" [dir] "1 if the directory has gone, or cannot be read or written.";
    FAILED_REPLICAS: Gauge "ringlog_failed_replicas" [] "Replicas whose logs cannot be opened, or have failed a sync.";
    DAMAGED_LOGS: Counter "ringlog_damaged_logs_total" [] "Times that a log on this node has turned out to be damaged or short.";
    STORAGE_ERRORS: Counter "ringlog_storage_errors_total" [] "Appends and syncs that have failed.";

    FAILED_AUTHENTICATIONS: Counter "ringlog_failed_authentications_total" [] "Logins and TLS handshakes that have failed.";
    CERTIFICATE_EXPIRY: Gauge "ringlog_certificate_expiry_timestamp_seconds" [listener]
        "When the first of the certificates that the listener shows expires, in seconds since 1970.";
    CRL_NEXT_UPDATE: Gauge "ringlog_crl_next_update_timestamp_seconds" [listener]
        "When the first of the listener's revocation lists runs out, in seconds since 1970.";
    DENIALS: Counter "ringlog_denials_total" [] "Operations that the ACLs have refused.";
    THROTTLINGS: Counter "ringlog_throttled_requests_total" [] "Requests whose client was held back by a quota.";
    REFUSED_CONNECTIONS: Counter "ringlog_refused_connections_total" [] "Connections beyond a limit on their number.";
    DROPPED_CONNECTIONS: Counter "ringlog_dropped_connections_total" []
        "Connections closed for what they sent, such as a malformed request or a failed write with acks=0.";

    OMITTED: Gauge "ringlog_omitted_series" [] "Series that metrics.max.series has kept out of this scrape.";
    PROCESS_CPU: Counter "process_cpu_seconds_total" [] "CPU time of all threads.";
    PROCESS_MEMORY: Gauge "process_resident_memory_bytes" [] "Resident memory.";
    PROCESS_DESCRIPTORS: Gauge "process_open_fds" [] "Open file descriptors.";
    PROCESS_DESCRIPTORS_MAX: Gauge "process_max_fds" [] "The limit on them.";
    PROCESS_START: Gauge "process_start_time_seconds" [] "When the node started, in seconds since 1970.";
}

#[cfg(test)]
mod tests {
    use std::{env, fs};

    use super::*;

    const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/monitoring.md");
    const MARK: &str = "<!-- The rest of this page is generated from broker/src/metrics. -->\n";

    #[test]
    fn the_manual_lists_every_metric_as_it_is() {
        let page = fs::read_to_string(PAGE).unwrap();
        let (introduction, _) = page.split_once(MARK).expect("the page has the mark");
        let mut expected = format!(
            "{introduction}{MARK}\n| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n"
        );
        for Family { name, kind, labels, help } in FAMILIES {
            let (kind, labels) = (format!("{kind:?}").to_lowercase(), labels.join(", "));
            expected += &format!("| `{name}` | {kind} | {labels} | {help} |\n");
        }
        if env::var_os("RINGLOG_UPDATE_DOCS").is_some() {
            fs::write(PAGE, expected).unwrap();
        } else {
            assert!(
                page == expected,
                "docs/monitoring.md is stale: run this test with RINGLOG_UPDATE_DOCS=1"
            );
        }
    }
}

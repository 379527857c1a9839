//! Every metric, declared once. The endpoint and the table in `docs/reference/metrics.md` are both made from this list.
//! Names and labels are promised to later releases.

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
    READY: Gauge "ringlog_ready" [] "1 if /ready returns 200.";

    REQUEST_DURATION: Histogram "ringlog_request_duration_seconds" [api]
        "Time from reading a request to writing its response, including any requested wait.";
    STAGE_DURATION: Histogram "ringlog_stage_duration_seconds" [stage]
        "Time of produce requests in each stage: queue, hop, append, sync, replication and send.";
    REQUEST_ERRORS: Counter "ringlog_request_errors_total" [api, error]
        "Responses with an error, labelled by their first error.";

    SHARD_STUCK: Gauge "ringlog_shard_stuck" [shard] "1 if the shard has not responded for 3 seconds.";
    SHARD_STALLS: Counter "ringlog_shard_stalls_total" [shard] "Times that the shard has kept ready work waiting for 100 ms or more.";
    SHARD_STALL_TIME: Counter "ringlog_shard_stall_seconds_total" [shard] "Time that those stalls took.";
    SHARD_CPU: Counter "ringlog_shard_cpu_seconds_total" [shard] "CPU time of the shard's thread. A rate of 1 is a full core.";
    SHARD_MESSAGES: Counter "ringlog_shard_messages_total" [shard] "Messages sent to other shards.";
    SHARD_MESSAGE_BATCHES: Counter "ringlog_shard_message_batches_total" [shard] "Batches in which those messages left.";
    SHARD_WAKES: Counter "ringlog_shard_wakes_total" [shard] "Times that the shard has ended another shard's sleep.";
    SHARD_LOCKS: Counter "ringlog_shard_locks_total" [shard] "Locks taken on queues, answers and fetch sessions, which shards share.";
    SHARD_SLEEPS: Counter "ringlog_shard_sleeps_total" [shard] "Times that the shard has run out of work and slept.";
    SHARD_SPIN: Counter "ringlog_shard_spin_seconds_total" [shard] "Time spent spinning for another shard's answer.";
    SHARD_HAND_OVERS: Counter "ringlog_shard_hand_overs_total" [shard] "Partitions that the shard has handed over to less busy shards.";
    SHARD_HAND_OVERS_CALLED_OFF: Counter "ringlog_shard_hand_overs_called_off_total" [shard] "Hand-overs that the shard has called off because the partition did not come to rest.";
    SHARD_JOURNAL_SYNCS: Counter "ringlog_shard_journal_syncs_total" [shard] "Syncs of the shard's journals.";
    SHARD_JOURNAL_SYNC_TIME: Counter "ringlog_shard_journal_sync_seconds_total" [shard] "Time that those syncs took.";
    SHARD_JOURNAL: Gauge "ringlog_shard_journal_bytes" [shard] "Size of the files of the shard's journals.";
    SHARD_REQUESTS: Counter "ringlog_shard_requests_total" [shard] "Completed requests.";
    SHARD_RECEIVED: Counter "ringlog_shard_received_bytes_total" [shard] "Bytes of requests.";
    SHARD_SENT: Counter "ringlog_shard_sent_bytes_total" [shard] "Bytes of responses.";
    SHARD_CONNECTIONS: Gauge "ringlog_shard_connections" [shard] "Open connections from clients and brokers.";
    SHARD_REPLICAS: Gauge "ringlog_shard_replicas" [shard] "Online replicas.";
    SHARD_LEADERS: Gauge "ringlog_shard_leaders" [shard] "Leader replicas.";

    APPENDED_BYTES: Counter "ringlog_topic_appended_bytes_total" [topic] "Bytes appended as leader.";
    APPENDED_RECORDS: Counter "ringlog_topic_appended_records_total" [topic] "Records appended as leader.";
    FETCHED_BYTES: Counter "ringlog_topic_fetched_bytes_total" [topic] "Bytes of records sent to consumers.";
    FETCHED_RECORDS: Counter "ringlog_topic_fetched_records_total" [topic] "Records sent to consumers.";
    REPLICATED_IN: Counter "ringlog_replication_received_bytes_total" [] "Bytes of records fetched from leaders.";
    REPLICATED_OUT: Counter "ringlog_replication_sent_bytes_total" [] "Bytes of records sent to followers.";

    PARTITION_SIZE: Gauge "ringlog_partition_size_bytes" [topic, partition] "Size of this node's replica.";
    PARTITION_START: Gauge "ringlog_partition_start_offset" [topic, partition] "Log start offset. Leader only.";
    PARTITION_END: Gauge "ringlog_partition_end_offset" [topic, partition] "High watermark. Leader only.";
    PARTITION_STABLE: Gauge "ringlog_partition_stable_offset" [topic, partition] "Last stable offset. Leader only.";
    UNDER_REPLICATED: Gauge "ringlog_under_replicated_partitions" []
        "Under-replicated partitions that this node leads.";
    UNDER_MIN_ISR: Gauge "ringlog_under_min_isr_partitions" []
        "Partitions that this node leads whose ISR is below min.insync.replicas.";

    GROUP_LAG: Gauge "ringlog_group_lag" [group, topic] "Consumer lag, summed over the topic's partitions.";
    GROUP_PARTITION_LAG: Gauge "ringlog_group_partition_lag" [group, topic, partition] "Consumer lag of one partition.";
    GROUP_OFFSET: Gauge "ringlog_group_committed_offset" [group, topic, partition] "Committed offset.";
    GROUP_MEMBERS: Gauge "ringlog_group_members" [group] "Members of the group.";
    UNKNOWN_LAGS: Gauge "ringlog_unknown_group_lags" []
        "Partitions omitted from the lag because no leader reported their end offset.";
    UNLOADED_COORDINATORS: Gauge "ringlog_unloaded_group_coordinators" []
        "Partitions of __consumer_offsets that this node leads but has not loaded. Their groups are omitted.";

    MIRROR_LAG: Gauge "ringlog_mirror_lag" [link, topic, partition]
        "Offsets behind the source's last known end. Leader only.";
    MIRROR_LAG_SECONDS: Gauge "ringlog_mirror_lag_seconds" [link, topic, partition]
        "Time since the mirror was last known to be complete. Leader only.";
    MIRROR_HELD_UP: Gauge "ringlog_mirror_held_up_partitions" [link, cause]
        "Mirror partitions that this node leads and cannot currently copy.";
    MIRROR_LINK: Gauge "ringlog_mirror_link_info" [link, mode, state] "Always 1. Active controller only.";
    MIRROR_HALTED: Gauge "ringlog_mirror_halted_topics" [link]
        "Topics that the link has stopped copying. Active controller only.";
    MIRROR_LAST_NOTICE: Gauge "ringlog_mirror_last_notice_timestamp_seconds" [link]
        "When the link last reported records that it could not copy, or 0. Active controller only.";

    CONTROLLER_ACTIVE: Gauge "ringlog_controller_active" [] "1 on the active controller.";
    CONTROLLER_KNOWN: Gauge "ringlog_controller_known" [] "1 if this node knows of an active controller.";
    CONTROLLER_TERM: Gauge "ringlog_controller_term" [] "Raft term, which increases with each election.";
    METADATA_VERSION: Gauge "ringlog_metadata_version" [] "Position in the metadata log that this node has applied.";
    BROKERS: Gauge "ringlog_cluster_brokers" [state]
        "Registered brokers that are active, fenced or stopping. Active controller only.";
    TOPICS: Gauge "ringlog_cluster_topics" [] "Topics. Active controller only.";
    PARTITIONS: Gauge "ringlog_cluster_partitions" [] "Partitions. Active controller only.";
    WITH_LOSSES: Gauge "ringlog_cluster_partitions_with_losses" []
        "Partitions with lost records that an operator has not acknowledged. Active controller only.";
    OFFLINE: Gauge "ringlog_cluster_offline_partitions" [] "Partitions without a leader. Active controller only.";

    DIR_SIZE: Gauge "ringlog_log_dir_size_bytes" [dir] "Size of the directory's file system.";
    DIR_AVAILABLE: Gauge "ringlog_log_dir_available_bytes" [dir] "Free space for unprivileged users.";
    DIR_FAILED: Gauge "ringlog_log_dir_failed" [dir] "1 if the directory is missing, unreadable or unwritable.";
    DISK_WRITTEN: Counter "ringlog_disk_written_bytes_total" [device, boot_id]
        "Bytes that anything has written to a block device that holds a data directory.";
    FAILED_REPLICAS: Gauge "ringlog_failed_replicas" [] "Replicas whose logs failed to open or flush.";
    DAMAGED_LOGS: Counter "ringlog_damaged_logs_total" [] "Times that a log was found to be corrupt or incomplete.";
    STORAGE_ERRORS: Counter "ringlog_storage_errors_total" [] "Failed appends and flushes.";

    FAILED_AUTHENTICATIONS: Counter "ringlog_failed_authentications_total" []
        "Failed SASL authentications and TLS handshakes.";
    CERTIFICATE_EXPIRY: Gauge "ringlog_certificate_expiry_timestamp_seconds" [listener]
        "Earliest expiry of the listener's certificates, in Unix time.";
    CRL_NEXT_UPDATE: Gauge "ringlog_crl_next_update_timestamp_seconds" [listener]
        "Earliest expiry of the listener's revocation lists, in Unix time.";
    DENIALS: Counter "ringlog_denials_total" [] "Operations denied by ACLs.";
    THROTTLINGS: Counter "ringlog_throttled_requests_total" [] "Requests throttled by a quota.";
    REFUSED_CONNECTIONS: Counter "ringlog_refused_connections_total" [] "Connections rejected by a connection limit.";
    DROPPED_CONNECTIONS: Counter "ringlog_dropped_connections_total" []
        "Connections closed for a bad request, such as a malformed one or a failed write with acks=0.";

    OMITTED: Gauge "ringlog_omitted_series" [] "Series omitted because of metrics.max.series.";
    PROCESS_CPU: Counter "process_cpu_seconds_total" [] "CPU time of all threads, which the kernel counts in nanoseconds.";
    PROCESS_MEMORY: Gauge "process_resident_memory_bytes" [] "Resident memory.";
    PROCESS_DESCRIPTORS: Gauge "process_open_fds" [] "Open file descriptors.";
    PROCESS_DESCRIPTORS_MAX: Gauge "process_max_fds" [] "Maximum number of file descriptors.";
    PROCESS_START: Gauge "process_start_time_seconds" [] "Start time of the node, in Unix time.";
}

#[cfg(test)]
mod tests {
    use std::{env, fs};

    use super::*;

    const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/metrics.md");
    const MARK: &str = "<!-- The rest of this page is generated from the catalog of metrics. -->\n";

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
                "docs/reference/metrics.md is stale: run this test with RINGLOG_UPDATE_DOCS=1"
            );
        }
    }
}

# Example alerts for Ringlog. List this file under `rule_files` in prometheus.yml.
#
# They expect one scrape job for each cluster, with a name that begins with "ringlog".
# The limits on lag and latency depend on the work: set your own.
groups:
  - name: ringlog-availability
    rules:
      - alert: RinglogNodeDown
        expr: up{job=~"ringlog.*"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
      - alert: RinglogNodeNotReady
        expr: ringlog_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready. Its /ready route says why."
      - alert: RinglogShardStuck
        expr: ringlog_shard_stuck == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} is stuck. Check its disks."
      - alert: RinglogNoActiveController
        expr: sum by (job) (ringlog_controller_active) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has no active controller. Most of its voters must be running."
      - alert: RinglogRecordsLost
        expr: max by (job) (ringlog_cluster_partitions_with_losses) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have lost records. See `ringlog cluster status`."
      - alert: RinglogLogDamaged
        expr: increase(ringlog_damaged_logs_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A log on {{ $labels.instance }} was damaged or short. Look at its disk."
      - alert: RinglogPartitionsOffline
        expr: max by (job) (ringlog_cluster_offline_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have no leader. See `ringlog cluster status`."
      - alert: RinglogPartitionsUnderMinIsr
        expr: sum by (job) (ringlog_under_min_isr_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} refuse writes with acks=all."
      - alert: RinglogPartitionsUnderReplicated
        expr: sum by (job) (ringlog_under_replicated_partitions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have a replica out of sync."

  - name: ringlog-resources
    rules:
      - alert: RinglogStorageFailing
        expr: >-
          max by (job, instance) (ringlog_log_dir_failed) > 0
          or max by (job, instance) (ringlog_failed_replicas) > 0
          or max by (job, instance) (increase(ringlog_storage_errors_total[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot store records. Its log names the cause."
      - alert: RinglogDiskAlmostFull
        expr: ringlog_log_dir_available_bytes / ringlog_log_dir_size_bytes < 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} left."
      - alert: RinglogDiskFillingUp
        expr: predict_linear(ringlog_log_dir_available_bytes[1h], 6 * 3600) < 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "At this rate {{ $labels.dir }} on {{ $labels.instance }} is full within six hours."
      - alert: RinglogShardBusy
        expr: rate(ringlog_shard_cpu_seconds_total[5m]) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} is near its limit. See `ringlog top`."
      - alert: RinglogProduceSlow
        expr: histogram_quantile(0.99, rate(ringlog_request_duration_seconds_bucket{api="Produce"}[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One write in a hundred to {{ $labels.instance }} takes {{ $value | humanizeDuration }} or more."
      - alert: RinglogConnectionsRefused
        expr: increase(ringlog_refused_connections_total[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at a limit on connections. Its log says which."

  - name: ringlog-lag
    rules:
      # Without the instance, an alert carries on when its group or partition moves to another node.
      - alert: RinglogGroupBehind
        expr: max by (job, group, topic) (ringlog_group_lag) > 100000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value }} records behind on {{ $labels.topic }}."
      - alert: RinglogMirrorBehind
        expr: max by (job, link) (ringlog_mirror_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Link {{ $labels.link }} is {{ $value | humanizeDuration }} behind its source."
      - alert: RinglogMirrorHalted
        expr: max by (job, link) (ringlog_mirror_halted_topics) > 0
        labels: {severity: critical}
        annotations:
          summary: "Link {{ $labels.link }} has stopped copying a topic. See `ringlog mirror status`."
      - alert: RinglogMirrorNotice
        expr: time() - max by (job, link) (ringlog_mirror_last_notice_timestamp_seconds) < 3600
        labels: {severity: critical}
        annotations:
          summary: "Link {{ $labels.link }} could not copy some records. See `ringlog mirror status`."

  - name: ringlog-security
    rules:
      - alert: RinglogAuthenticationFailing
        expr: rate(ringlog_failed_authentications_total[5m]) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Logins or TLS handshakes keep failing at {{ $labels.instance }}. Its log says from where."
      - alert: RinglogAccessDenied
        expr: rate(ringlog_denials_total[5m]) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "ACLs keep refusing requests at {{ $labels.instance }}. Its log says whose."
      - alert: RinglogCertificateExpiring
        expr: ringlog_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.listener }} on {{ $labels.instance }} expires within two weeks."
      - alert: RinglogRevocationListRunningOut
        expr: ringlog_crl_next_update_timestamp_seconds - time() < 86400
        labels: {severity: critical}
        annotations:
          summary: "A revocation list of {{ $labels.listener }} on {{ $labels.instance }} runs out within a day. Its authority's certificates are then refused."

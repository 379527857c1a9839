# For `promtool test rules`.
rule_files: [../../packaging/alerts.yml]
tests:
  - name: a lagging group stays one alert when its coordinator moves
    interval: 1m
    input_series:
      - series: ringlog_group_lag{job="ringlog", instance="a", group="billing", topic="orders"}
        values: 200000x5 stale
      - series: ringlog_group_lag{job="ringlog", instance="b", group="billing", topic="orders"}
        values: _x6 200000x6
    alert_rule_test:
      - {alertname: RinglogGroupBehind, eval_time: 9m, exp_alerts: []}
      - alertname: RinglogGroupBehind
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: ringlog, group: billing, topic: orders}
            exp_annotations: {summary: Group billing is 200000 records behind on orders.}

  - name: a failover raises nothing, and a lost quorum does
    interval: 1m
    input_series:
      - {series: 'ringlog_controller_active{job="ringlog", instance="a"}', values: 1 0 0 0 0 0 0}
      - {series: 'ringlog_controller_active{job="ringlog", instance="b"}', values: 0 0 1 1 0 0 0}
    alert_rule_test:
      - {alertname: RinglogNoActiveController, eval_time: 1m, exp_alerts: []}
      - {alertname: RinglogNoActiveController, eval_time: 3m, exp_alerts: []}
      - alertname: RinglogNoActiveController
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: ringlog}
            exp_annotations: {summary: ringlog has no active controller. Most of its voters must be running.}

  - name: only the disk that is nearly full is named
    interval: 1m
    input_series:
      - {series: 'ringlog_log_dir_size_bytes{instance="a", dir="/one"}', values: 100x9}
      - {series: 'ringlog_log_dir_size_bytes{instance="a", dir="/two"}', values: 100x9}
      - {series: 'ringlog_log_dir_available_bytes{instance="a", dir="/one"}', values: 50x9}
      - {series: 'ringlog_log_dir_available_bytes{instance="a", dir="/two"}', values: 5x9}
    alert_rule_test:
      - alertname: RinglogDiskAlmostFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, dir: /two}
            exp_annotations: {summary: /two on a has 5% left.}

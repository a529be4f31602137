# Run with `promtool test rules deploy/prometheus/alerts_test.yml`.
rule_files: [alerts.yml]
tests:
  - name: a busy, healthy single node raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="raftsidecar", instance="a"}', values: 1x30}
      - {series: 'raftsidecar_loop_up{job="raftsidecar", instance="a"}', values: 1x30}
      - {series: 'raftsidecar_role{job="raftsidecar", instance="a", role="leader"}', values: 1x30}
      - {series: 'raftsidecar_failure_tolerance{job="raftsidecar", instance="a"}', values: 0x30}
      - {series: 'raftsidecar_member_voter{job="raftsidecar", instance="a", member="a"}', values: 1x30}
      - {series: 'raftsidecar_commit_index{job="raftsidecar", instance="a"}', values: 0+1000000x30}
      - {series: 'raftsidecar_app_lag_entries{job="raftsidecar", instance="a", replica="true"}', values: 5000x30}
      - {series: 'raftsidecar_disk_free_bytes{job="raftsidecar", instance="a"}', values: 9000000000x30}
      - {series: 'raftsidecar_snapshot_bytes{job="raftsidecar", instance="a"}', values: 1000000x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: a leader with one follower down, one stuck, and a stuck app
    interval: 1m
    input_series:
      - {series: 'up{job="raftsidecar", instance="c"}', values: 0x30}
      - {series: 'raftsidecar_loop_up{job="raftsidecar", instance="a"}', values: 1x30}
      - {series: 'raftsidecar_role{job="raftsidecar", instance="a", role="leader"}', values: 1x30}
      - {series: 'raftsidecar_failure_tolerance{job="raftsidecar", instance="a"}', values: 0x30}
      - {series: 'raftsidecar_member_voter{job="raftsidecar", instance="a", member="a"}', values: 1x30}
      - {series: 'raftsidecar_member_voter{job="raftsidecar", instance="a", member="b"}', values: 1x30}
      - {series: 'raftsidecar_member_voter{job="raftsidecar", instance="a", member="c"}', values: 1x30}
      - {series: 'raftsidecar_member_alive{job="raftsidecar", instance="a", member="b"}', values: 1x30}
      - {series: 'raftsidecar_member_alive{job="raftsidecar", instance="a", member="c"}', values: 0x30}
      - {series: 'raftsidecar_member_alive{job="raftsidecar", instance="b", member="c"}', values: 0x30}
      - {series: 'raftsidecar_member_lag_entries{job="raftsidecar", instance="a", member="b"}', values: 0+10x30}
      - {series: 'raftsidecar_member_lag_entries{job="raftsidecar", instance="a", member="c"}', values: 0+10x30}
      - {series: 'raftsidecar_last_index{job="raftsidecar", instance="a"}', values: 0+10x30}
      - {series: 'raftsidecar_commit_index{job="raftsidecar", instance="a"}', values: 0+10x30}
      - {series: 'raftsidecar_app_lag_entries{job="raftsidecar", instance="a", replica="true"}', values: 0+10x30}
    promql_expr_test:
      - expr: count by (alertname, member) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="RaftsidecarDown"}', value: 1}
          - {labels: '{alertname="RaftsidecarNoFailureToSpare"}', value: 1}
          - {labels: '{alertname="RaftsidecarMemberDown", member="c"}', value: 1}
          - {labels: '{alertname="RaftsidecarMemberBehind", member="b"}', value: 1}
          - {labels: '{alertname="RaftsidecarAppBehind"}', value: 1}

  - name: a node with a slow, full disk
    interval: 1m
    input_series:
      - {series: 'raftsidecar_loop_up{instance="a"}', values: 1x30}
      - {series: 'raftsidecar_has_leader{instance="a"}', values: 0x30}
      - {series: 'raftsidecar_leader_changes_total{instance="a"}', values: 0+1x30}
      - {series: 'raftsidecar_sync_seconds_bucket{instance="a", le="0.512"}', values: 0+9x30}
      - {series: 'raftsidecar_sync_seconds_bucket{instance="a", le="+Inf"}', values: 0+9x30}
      - {series: 'raftsidecar_commit_seconds_bucket{instance="a", le="0.512"}', values: 0+9x30}
      - {series: 'raftsidecar_commit_seconds_bucket{instance="a", le="+Inf"}', values: 0+9x30}
      - {series: 'raftsidecar_disk_free_bytes{instance="a"}', values: 50000000x30}
      - {series: 'raftsidecar_snapshot_bytes{instance="a"}', values: 1000000x30}
      - {series: 'raftsidecar_snapshot_index{instance="a"}', values: 7x30}
      - {series: 'raftsidecar_snapshots_failed_total{instance="a"}', values: 0+1x30}
      - {series: 'raftsidecar_refusals_total{instance="a", code="busy"}', values: 0+5x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="RaftsidecarNoLeader"}', value: 1}
          - {labels: '{alertname="RaftsidecarFrequentElections"}', value: 1}
          - {labels: '{alertname="RaftsidecarSlowDisk"}', value: 1}
          - {labels: '{alertname="RaftsidecarSlowCommits"}', value: 1}
          - {labels: '{alertname="RaftsidecarDiskFilling"}', value: 1}
          - {labels: '{alertname="RaftsidecarSnapshotsFailing"}', value: 1}
          - {labels: '{alertname="RaftsidecarRefusingWrites"}', value: 1}

  - name: no node answers
    interval: 1m
    input_series:
      - {series: 'raftsidecar_loop_up{instance="a"}', values: 0x5}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="RaftsidecarDown"}', value: 1}
          - {labels: '{alertname="RaftsidecarAllDown"}', value: 1}

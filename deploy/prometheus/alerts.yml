# Example rules for Prometheus. They expect the scrape job to be named raftsidecar.
groups:
  - name: raftsidecar
    rules:
      - alert: RaftsidecarDown
        expr: up{job="raftsidecar"} == 0 or raftsidecar_loop_up == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer. See systemctl status raftsidecar."

      - alert: RaftsidecarAllDown
        expr: absent(raftsidecar_loop_up == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No node answers.

      - alert: RaftsidecarNoLeader
        expr: raftsidecar_has_leader == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no leader, so its app cannot write. See Lost majority in the runbook."

      # One or two voters never had a failure to spare.
      - alert: RaftsidecarNoFailureToSpare
        expr: |
          raftsidecar_failure_tolerance == 0
            and ignoring (role) raftsidecar_role{role="leader"} == 1
            and sum without (member, member_id) (raftsidecar_member_voter) >= 3
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: One more failed voter stops the cluster that {{ $labels.instance }} leads.

      # Every node repeats what the leader says of the members, so only the leader's series count.
      - alert: RaftsidecarMemberDown
        expr: raftsidecar_member_alive == 0 and on (job, instance) raftsidecar_role{role="leader"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} is down. See Replace a node in the runbook."

      # A busy follower is always a little behind. This one lacks what was committed a minute ago.
      - alert: RaftsidecarMemberBehind
        expr: |
          raftsidecar_member_lag_entries > on (job, instance) group_left delta(raftsidecar_last_index[1m])
            and raftsidecar_member_alive == 1
            and on (job, instance) raftsidecar_role{role="leader"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} is over a minute behind the leader."

      - alert: RaftsidecarAppBehind
        expr: |
          raftsidecar_app_lag_entries{replica="true"}
            > on (job, instance) group_left delta(raftsidecar_commit_index[1m])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }} on {{ $labels.instance }} is over a minute behind the log."

      - alert: RaftsidecarFrequentElections
        expr: increase(raftsidecar_leader_changes_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps changing leader. Run raftsidecar elections."

      - alert: RaftsidecarSlowDisk
        expr: histogram_quantile(0.99, rate(raftsidecar_sync_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Syncs on {{ $labels.instance }} take {{ $value | humanizeDuration }} at the 99th percentile.

      - alert: RaftsidecarSlowCommits
        expr: histogram_quantile(0.99, rate(raftsidecar_commit_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Commits on {{ $labels.instance }} take {{ $value | humanizeDuration }} at the 99th percentile.

      - alert: RaftsidecarDiskFilling
        expr: |
          raftsidecar_disk_free_bytes < 2 * raftsidecar_snapshot_bytes + 2^30
            or predict_linear(raftsidecar_disk_free_bytes[1h], 4 * 3600) < 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is running out of disk. See Full disk in the runbook."

      - alert: RaftsidecarSnapshotsFailing
        expr: |
          increase(raftsidecar_snapshots_failed_total[30m]) > 0
            and changes(raftsidecar_snapshot_index[30m]) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot get a snapshot, so its log keeps growing."

      - alert: RaftsidecarRefusingWrites
        expr: rate(raftsidecar_refusals_total{code=~"busy|table_full"}[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps answering {{ $labels.code }}."

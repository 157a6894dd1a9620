# Alert rules for Prometheus: name this file under `rule_files`. They fit any job name, with one job for each ensemble.
# docs/monitoring.md says what to do about each.
groups:
  - name: ringkeeper
    rules:
      # A target counts as a ringkeeper if it was one within a day, or if this alert has been up for it since.
      - alert: RingkeeperDown
        expr: |
          up == 0 and on (job, instance)
          (last_over_time(ringkeeper_info[1d]) or last_over_time(ALERTS{alertname="RingkeeperDown"}[1d]))
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: RingkeeperWithoutQuorum
        expr: ringkeeper_role{role=~"none|read-only"} == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has no leader, and takes no writes"

      - alert: RingkeeperInTrouble
        expr: ringkeeper_trouble == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} stays out of its ensemble; its /health/ready says why, and what to type"

      - alert: RingkeeperVoterMissing
        expr: quorum_size - (synced_followers - synced_non_voting_followers) - 1 > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The leader {{ $labels.instance }} lacks {{ $value }} of its voters"

      - alert: RingkeeperFrequentElections
        expr: increase(looking_count[15m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps losing its leader"

      - alert: RingkeeperFollowerLagging
        expr: ringkeeper_follower_lag_seconds > 1 or ringkeeper_follower_lag_txns > 100000
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Server {{ $labels.member }} is falling behind {{ $labels.instance }}"

      - alert: RingkeeperRefilling
        expr: ringkeeper_refilling == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has lost data, and does not vote yet"

      - alert: RingkeeperDigestMismatch
        expr: digest_mismatches_count > 0
        labels: { severity: critical }
        annotations:
          summary: "The tree of {{ $labels.instance }} differs from its leader's"

      - alert: RingkeeperSlowFlush
        expr: increase(ringkeeper_slow_flushes_total[5m]) > 0 or ringkeeper_stalled_flush_seconds > 0
        labels: { severity: warning }
        annotations:
          summary: "The log device of {{ $labels.instance }} is slow"

      - alert: RingkeeperSlowWrites
        expr: updatelatency{quantile="0.99"} > 250
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One write in a hundred takes {{ $value }} ms or more on {{ $labels.instance }}"

      - alert: RingkeeperDiskNearlyFull
        expr: ringkeeper_disk_free_bytes < clamp(ringkeeper_disk_size_bytes / 10, 128 * 2^20, 10 * 2^30)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.directory }} of {{ $labels.instance }} has {{ $value | humanize1024 }}B left"

      - alert: RingkeeperSnapshotsAbandoned
        expr: increase(ringkeeper_snapshots_abandoned_total[1h]) > 2
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not finish its snapshots"

      - alert: RingkeeperFewDescriptorsLeft
        expr: open_file_descriptor_count / max_file_descriptor_count > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has used {{ $value | humanizePercentage }} of its open files"

      - alert: RingkeeperAuditEventsLost
        expr: increase(ringkeeper_audit_events_lost_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The audit log of {{ $labels.instance }} has gaps"

      - alert: RingkeeperCertificateExpiring
        expr: ringkeeper_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.subject }}, on the {{ $labels.port }} port of {{ $labels.instance }}, expires in {{ $value | humanizeDuration }}"

      - alert: RingkeeperCertificateRunningOut
        expr: ringkeeper_certificate_expiry_timestamp_seconds - time() < 3 * 86400
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.subject }}, on the {{ $labels.port }} port of {{ $labels.instance }}, has {{ $value | humanizeDuration }} left"

      # A member that the backup no longer reports to keeps its last figure, so the newest counts.
      - alert: RingkeeperBackupStale
        expr: min by (job) (ringkeeper_backup_age_seconds) > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The backup of {{ $labels.job }} is {{ $value | humanizeDuration }} old"

      - alert: RingkeeperConnectionsRefused
        expr: increase(connection_rejected[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps refusing connections; its log says whose, and why"

      # Summed over the job, since watches move to other members when one restarts.
      - alert: RingkeeperWatchesGrowing
        expr: |
          sum by (job) (watch_count) > 10000 and (
            sum by (job) (watch_count) > 1.5 * sum by (job) (watch_count offset 1h)
            or sum by (job) (watch_count) > 1.5 * sum by (job) (watch_count offset 1d))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The watches of {{ $labels.job }} have grown by half, to {{ $value | humanize }}"

      - alert: RingkeeperZnodesGrowing
        expr: |
          max by (job) (znode_count) > 10000 and (
            max by (job) (znode_count) > 1.5 * max by (job) (znode_count offset 1h)
            or max by (job) (znode_count) > 1.5 * max by (job) (znode_count offset 1d))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The znodes of {{ $labels.job }} have grown by half, to {{ $value | humanize }}"

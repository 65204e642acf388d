# Alert rules for the metrics at /elt/metrics. Name this file under `rule_files` in prometheus.yml.
groups:
  - name: elt
    rules:
      - alert: EltIsSilent
        expr: absent(elt_status_timestamp_seconds) or time() - elt_status_timestamp_seconds > 900
        for: 5m
        annotations: { summary: "The status cannot be read. Check the stack." }
      - alert: EltRunFailed
        expr: elt_dag_failed == 1
        annotations: { summary: "The last run of {{ $labels.dag }} failed." }
      - alert: EltTableIsStale
        expr: elt_table_stale == 1
        annotations: { summary: "raw.{{ $labels.table }} has had no new data for too long." }
      - alert: EltTableHasGaps
        expr: elt_table_gaps > 0
        annotations: { summary: "raw.{{ $labels.table }} lacks {{ $value }} of its periods." }
      - alert: EltUnusualLoad
        expr: elt_table_unusual_loads > 0
        annotations: { summary: "A load of raw.{{ $labels.table }} was far outside its history." }
      - alert: EltMartIsHeldBack
        expr: elt_mart_held_back == 1
        annotations: { summary: "A failure holds {{ $labels.table }} back." }
      - alert: EltSourceKeepsMuchLog
        expr: elt_source_log_bytes > 5 * 2^30
        annotations: { summary: "The source of {{ $labels.dag }} keeps {{ $value | humanize1024 }}B of log for us." }
      - alert: EltPoolIsFull
        expr: elt_pool_slots_used{state="waiting"} > 0
        for: 1h
        annotations: { summary: "Tasks have waited an hour for the pool {{ $labels.pool }}." }
      - alert: EltBackupIsOld
        expr: time() - max(elt_backup_timestamp_seconds) > 2 * 86400
        annotations: { summary: "The last backup is over two days old." }

# Prometheus alert rules. docs/on-call.md says how to clear each state.

groups:
  - name: reorg_guard
    rules:
      - alert: ReorgHalted
        expr: reorg_chain_in_state{state="halted"} == 1
        for: 0m
        labels: {severity: critical}
        annotations:
          summary: Chain {{ $labels.chain }} refused a reorg
          description: The column reason of reorg_status says what to do.

      - alert: ReorgWaiting
        expr: reorg_chain_in_state{state="waiting"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Chain {{ $labels.chain }} has a header that does not link
          description: The column reason of reorg_status says what to do.

      - alert: ReorgRetracting
        expr: reorg_chain_in_state{state="retracting"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Chain {{ $labels.chain }} has deletes that are pending or failing
          description: The column reason of reorg_status says what to do.

      - alert: ReorgBroken
        expr: reorg_chain_in_state{state="broken"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Chain {{ $labels.chain }} has a guard that cannot do its job
          description: The column reason of reorg_status says what to do.

      - alert: ReorgMissing
        expr: reorg_chain_in_state{state="missing"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Chain {{ $labels.chain }} has a table that may lack rows
          description: The column reason of reorg_status says what to do.

      - alert: ReorgOrphaned
        expr: reorg_chain_in_state{state="orphaned"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Chain {{ $labels.chain }} shows rows of replaced blocks
          description: The column reason of reorg_status says what to do.

      - alert: ReorgBreached
        expr: reorg_chain_in_state{state="breached"} == 1
        for: 0m
        labels: {severity: warning}
        annotations:
          summary: Chain {{ $labels.chain }} had a reorg deeper than its lag
          description: The column reason of reorg_status says what to do.

      - alert: ReorgStale
        expr: reorg_chain_in_state{state="stale"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Chain {{ $labels.chain }} is not being kept up to date
          description: The column reason of reorg_status says what to do.

      # A chain shows only its first state, so another can hide any of these.
      - alert: ReorgLoaderStalled
        expr: reorg_health_problems{problem=~"loader_stalled|table_stalled|events_failing|no_worker_slot"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Loading has stopped for {{ $labels.subject }} on chain {{ $labels.chain }}
          description: reorg_health() has the cause and the fix.

      - alert: ReorgEventsBehind
        expr: reorg_health_problems{problem="events_behind"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Table {{ $labels.subject }} keeps falling behind chain {{ $labels.chain }}
          description: The column waiting_on of reorg_event_tables says why.

      - alert: ReorgEventsUnproved
        expr: reorg_health_problems{problem=~"events_rechecked|events_unproved"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Table {{ $labels.subject }} has blocks that await a proof or a recheck
          description: reorg_health() has the heights.

      - alert: ReorgMirrorStalled
        expr: reorg_health_problems{problem=~"mirror_failing|mirror_behind"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The mirror into {{ $labels.subject }} does not keep up with its cut
          description: reorg_health() has the cause.

      - alert: ReorgWorkerDown
        expr: reorg_health_problems{problem=~"worker_stopped|worker_stuck"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker looks after chain {{ $labels.chain }}
          description: reorg_health() has the cause and the fix.

      - alert: ReorgJobDown
        expr: reorg_health_problems{problem=~"job_failing|job_stopped"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The pg_cron job does not look after chain {{ $labels.chain }}
          description: reorg_health() has the cause and the fix.

      - alert: ReorgUpkeepFailing
        expr: reorg_health_problems{problem="upkeep_failing"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Upkeep fails on chain {{ $labels.chain }}
          description: reorg_health() has the cause and the fix.

      - alert: ReorgNodeNotFollowed
        expr: reorg_health_problems{problem="node_not_followed"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Chain {{ $labels.chain }} is not level with its node
          description: reorg_health() has the cause and the fix.

      - alert: ReorgEndpointFailing
        expr: reorg_endpoint_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Endpoint {{ $labels.endpoint }} of chain {{ $labels.chain }} fails, lags or disagrees
          description: The column last_error of reorg_endpoints says which.

      - alert: ReorgEndpointDistrusted
        expr: reorg_endpoint_trusted == 0
        for: 0m
        labels: {severity: warning}
        annotations:
          summary: Endpoint {{ $labels.endpoint }} of chain {{ $labels.chain }} gave a wrong answer
          description: The column last_error of reorg_endpoints says which.

      - alert: ReorgNotMonitored
        expr: time() - max_over_time(reorg_read_time_seconds[1h]) > 300
        labels: {severity: critical}
        annotations:
          summary: The metrics of {{ $labels.instance }} are more than 5 minutes old
          description: No other alert can be trusted. Check the exporter's log, and the database.

      - alert: ReorgCutSetback
        expr: increase(reorg_cut_setbacks_total[15m]) > 0
        for: 0m
        labels: {severity: warning}
        annotations:
          summary: Cut {{ $labels.cut }} of chain {{ $labels.chain }} took back rows that it had shown
          description: Check what was built from it. reorg_cuts has its height.

      - alert: ReorgRowsCorrected
        expr: increase(reorg_table_corrected_rows_total[15m]) > 0 and on (instance, chain) reorg_lag_blocks > 0
        labels: {severity: warning}
        annotations:
          summary: Released rows were retracted from {{ $labels.table }}
          description: reorg_retracted() returns them.

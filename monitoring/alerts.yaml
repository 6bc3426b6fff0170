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

      - alert: ReorgMissing
        expr: reorg_chain_in_state{state="missing"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Chain {{ $labels.chain }} has a table that may lack rows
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
          summary: Chain {{ $labels.chain }} is getting no headers
          description: The column reason of reorg_status says what to do.

      # A chain shows only its first state, so another can hide a breach.
      - alert: ReorgRowsCorrected
        expr: increase(reorg_table_corrected_rows_total[15m]) > 0 and on (instance, chain) reorg_lag_blocks > 0
        labels: {severity: warning}
        annotations:
          summary: Released rows were retracted from {{ $labels.table }}
          description: reorg_retracted() returns them.

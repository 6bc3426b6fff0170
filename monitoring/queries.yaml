# For Prometheus's postgres_exporter: --extend.query-path=queries.yaml
# That flag is deprecated, so a new set-up should use sql_exporter.yaml.
# Its role needs SELECT on the guarded tables for held_rows and orphaned_rows only.

reorg:
  query: |
    SELECT labels ->> 'chain' AS chain,
           max(value) FILTER (WHERE name = 'reorg_tip_height') AS tip_height,
           max(value) FILTER (WHERE name = 'reorg_released_height') AS released_height,
           max(value) FILTER (WHERE name = 'reorg_verified_height') AS verified_height,
           max(value) FILTER (WHERE name = 'reorg_node_height') AS node_height,
           max(value) FILTER (WHERE name = 'reorg_lag_blocks') AS lag_blocks,
           max(value) FILTER (WHERE name = 'reorg_lag_breaches_total') AS lag_breaches_total,
           max(value) FILTER (WHERE name = 'reorg_head_age_seconds') AS head_age_seconds,
           max(value) FILTER (WHERE name = 'reorg_worker_up') AS worker_up,
           max(value) FILTER (WHERE name = 'reorg_missing_heights') AS missing_heights,
           array_agg((labels ->> 'le')::float8 ORDER BY (labels ->> 'le')::float8)
               FILTER (WHERE labels ->> 'le' <> '+Inf') AS depth,
           array_agg(value::bigint ORDER BY (labels ->> 'le')::float8)
               FILTER (WHERE labels ->> 'le' <> '+Inf') AS depth_bucket,
           max(value) FILTER (WHERE name = 'reorg_depth_sum') AS depth_sum,
           max(value::bigint) FILTER (WHERE name = 'reorg_depth_count') AS depth_count
    FROM reorg_metrics() GROUP BY 1
  metrics:
    - chain: {usage: LABEL, description: The chain's name}
    - tip_height: {usage: GAUGE, description: Height of the canonical head}
    - released_height: {usage: GAUGE, description: Highest height that the views show}
    - verified_height: {usage: GAUGE, description: Height that the sweep has reached}
    - node_height: {usage: GAUGE, description: Height of the followed node's head}
    - lag_blocks: {usage: GAUGE, description: The chain's lag}
    - lag_breaches_total: {usage: COUNTER, description: Reorgs that replaced released blocks}
    - head_age_seconds: {usage: GAUGE, description: Time since the head moved}
    - worker_up: {usage: GAUGE, description: 1 if the background worker runs}
    - missing_heights: {usage: GAUGE, description: Heights at which tables may lack rows}
    - depth: {usage: HISTOGRAM, description: Depth of reorgs in blocks}

reorg_read:
  query: SELECT extract(epoch FROM now()) AS time_seconds
  metrics:
    - time_seconds: {usage: GAUGE, description: When the database was last read}

reorg_chain:
  query: |
    SELECT labels ->> 'chain' AS chain, labels ->> 'state' AS state, value AS in_state
    FROM reorg_metrics() WHERE name = 'reorg_chain_in_state'
  metrics:
    - chain: {usage: LABEL, description: The chain's name}
    - state: {usage: LABEL, description: A state of reorg_status}
    - in_state: {usage: GAUGE, description: 1 for the state that the chain is in}

reorg_table:
  query: |
    SELECT chain, tbl::text AS table, held AS held_rows, orphaned AS orphaned_rows,
           corrected AS corrected_rows_total, discarded AS discarded_rows_total
    FROM reorg_row_counts()
  metrics:
    - chain: {usage: LABEL, description: The chain's name}
    - table: {usage: LABEL, description: The guarded table}
    - held_rows: {usage: GAUGE, description: Rows that are not released yet}
    - orphaned_rows: {usage: GAUGE, description: Released rows of replaced blocks still in the table}
    - corrected_rows_total: {usage: COUNTER, description: Rows retracted after their release}
    - discarded_rows_total: {usage: COUNTER, description: Rows retracted before their release}

reorg_loader:
  query: SELECT chain, loader, position, behind AS behind_blocks FROM reorg_loaders
  metrics:
    - chain: {usage: LABEL, description: The chain's name}
    - loader: {usage: LABEL, description: The loader's name}
    - position: {usage: GAUGE, description: The next height that it will load}
    - behind_blocks: {usage: GAUGE, description: Recorded blocks that it has not loaded}

reorg_cut:
  query: SELECT chain, cut, height, setbacks AS setbacks_total FROM reorg_cuts
  metrics:
    - chain: {usage: LABEL, description: The chain's name}
    - cut: {usage: LABEL, description: The cut's name}
    - height: {usage: GAUGE, description: Highest height that its views show}
    - setbacks_total: {usage: COUNTER, description: Times that it has fallen}

reorg_endpoint:
  query: |
    SELECT chain, endpoint, node_height AS height, (agrees IS TRUE)::int AS agrees,
           (last_error IS NOT NULL)::int AS failing, trusted::int, calls AS calls_total,
           extract(epoch FROM clock_timestamp() - last_poll) AS poll_age_seconds
    FROM reorg_endpoints
  metrics:
    - chain: {usage: LABEL, description: The chain's name}
    - endpoint: {usage: LABEL, description: The endpoint's name}
    - height: {usage: GAUGE, description: Height of its head}
    - agrees: {usage: GAUGE, description: 1 if it is on the recorded chain}
    - failing: {usage: GAUGE, description: 1 if it has an error or lags}
    - trusted: {usage: GAUGE, description: 0 while it is set aside for a wrong answer}
    - calls_total: {usage: COUNTER, description: Calls made to it}
    - poll_age_seconds: {usage: GAUGE, description: Time since it last gave its head}

reorg_events:
  query: |
    SELECT chain, tbl::text AS table, position, behind AS behind_blocks, blocks_per_second,
           extract(epoch FROM eta) AS eta_seconds, undecoded AS undecoded_rows,
           coalesce(position - proved_from, 0) AS proved_blocks
    FROM reorg_event_tables WHERE NOT stopped
  metrics:
    - chain: {usage: LABEL, description: The chain's name}
    - table: {usage: LABEL, description: The event table}
    - position: {usage: GAUGE, description: The next height that it will load}
    - behind_blocks: {usage: GAUGE, description: Blocks that it has not loaded}
    - blocks_per_second: {usage: GAUGE, description: Its speed over its newest batches}
    - eta_seconds: {usage: GAUGE, description: Time left at that speed}
    - proved_blocks: {usage: GAUGE, description: Its newest blocks that are all proved}
    - undecoded_rows: {usage: GAUGE, description: Rows with an argument that could not be decoded}

reorg_mirror:
  query: |
    SELECT chain, cut, target::text, height, behind AS behind_blocks,
           copied_rows AS copied_rows_total
    FROM reorg_mirrors
  metrics:
    - chain: {usage: LABEL, description: The chain's name}
    - cut: {usage: LABEL, description: The cut that it copies}
    - target: {usage: LABEL, description: The table that it copies to}
    - height: {usage: GAUGE, description: Highest height that it has copied}
    - behind_blocks: {usage: GAUGE, description: Blocks of its cut that it has not copied}
    - copied_rows_total: {usage: COUNTER, description: Rows that it has copied}

reorg_health:
  query: |
    SELECT DISTINCT chain, subject, problem, state, 1 AS problems FROM reorg_health()
  metrics:
    - chain: {usage: LABEL, description: The chain's name}
    - subject: {usage: LABEL, description: What has the problem}
    - problem: {usage: LABEL, description: Its code}
    - state: {usage: LABEL, description: The state that it causes}
    - problems: {usage: GAUGE, description: 1 for each problem that holds now}

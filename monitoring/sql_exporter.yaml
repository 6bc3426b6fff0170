# For sql_exporter (github.com/justwatchcom/sql_exporter), Debian's prometheus-sql-exporter.
# It serves every sample as sql_reorg, and prometheus.yaml gives each its own name back.
# Its role needs SELECT on the guarded tables for held_rows and orphaned_rows only.

jobs:
  - name: reorg_guard
    interval: 15s
    connections: ["{{DATABASE_URL}}"]
    queries:
      - name: reorg
        help: A sample of reorg_metrics(), whose name is in the label metric
        labels: [metric, chain, state, le, table, loader, cut, endpoint, target, subject, problem]
        values: [value]
        query: |
          SELECT name AS metric, value,
                 coalesce(labels ->> 'chain', '') AS chain,
                 coalesce(labels ->> 'state', '') AS state,
                 coalesce(labels ->> 'le', '') AS le,
                 coalesce(labels ->> 'table', '') AS table,
                 coalesce(labels ->> 'loader', '') AS loader,
                 coalesce(labels ->> 'cut', '') AS cut,
                 coalesce(labels ->> 'endpoint', '') AS endpoint,
                 coalesce(labels ->> 'target', '') AS target,
                 coalesce(labels ->> 'subject', '') AS subject,
                 coalesce(labels ->> 'problem', '') AS problem
          FROM (SELECT * FROM reorg_metrics()
                UNION ALL
                -- The exporter repeats its last answer for as long as the query fails.
                SELECT 'reorg_read_time_seconds', '{}', extract(epoch FROM now())) samples

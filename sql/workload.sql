-- The reference workload at each lag, with retraction off, immediate and deferred.
\pset format unaligned
\pset tuples_only on
\set SHOW_CONTEXT never
\set ECHO none
\i examples/workload.sql
\set ECHO all

CREATE TABLE runs AS
    SELECT format('%s_%s', mode, lag) AS chain, mode, lag
    FROM unnest('{off, immediate, deferred}'::text[]) mode, unnest('{0, 1, 2, 3, 6, 12}'::int[]) lag;
DO $$
DECLARE
    run runs;
BEGIN
    FOR run IN TABLE runs LOOP
        CALL load_workload(run.chain, run.lag, run.mode);
    END LOOP;
END $$;

CREATE FUNCTION shown(chain text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    rows bigint;
BEGIN
    EXECUTE format('SELECT count(*) FROM %I', chain || '_final') INTO rows;
    RETURN rows;
END $$;
CREATE VIEW results AS
    SELECT mode, lag, shown(chain), held, orphaned, corrected, discarded, state_of(chain)
    FROM runs JOIN reorg_row_counts() USING (chain) ORDER BY mode, lag;

-- mode | lag | shown | held | orphaned | corrected | discarded | state
TABLE results;

-- The sweep brings the deferred tables level with the immediate ones.
SELECT r.chain, corrected, discarded FROM runs, reorg_retract(runs.chain) r
WHERE mode <> 'immediate' AND lag IN (1, 3) ORDER BY 1;
SELECT count(*) FROM runs, reorg_retract(runs.chain);
SELECT * FROM results WHERE mode = 'deferred';

SELECT DISTINCT depth, reorgs, inexact, share, bar FROM runs, reorg_depth_histogram(runs.chain);

-- Any one run gives the whole table: runs | lag | escaped | wrong | share | held | delay
SELECT count(*), l.* FROM runs, reorg_lag_table(runs.chain) l
WHERE l.lag IN (0, 1, 2, 3, 6, 12) GROUP BY 2, 3, 4, 5, 6, 7 ORDER BY 2;

SELECT * FROM reorg_recommend_lag('immediate_3');

-- Deeper than the lag, the corrected count leaves zero.
SELECT brief(r) FROM reorg_blocks fork, reorg_record_block('immediate_3', 195, 'b195', fork.hash) r
WHERE fork.chain = 'immediate_3' AND fork.height = 194;
SELECT * FROM reorg_row_counts('immediate_3');
SELECT reorg_dismiss('immediate_3', 195, 200);
SELECT regexp_replace(line, 'Reorg \d+', 'Reorg N') FROM reorg_report('immediate_1') line;
SELECT state, lag_breaches FROM reorg_status WHERE chain = 'immediate_3';
SELECT reorg_acknowledge('immediate_3');
SELECT state, lag_breaches FROM reorg_status WHERE chain = 'immediate_3';
SELECT name, labels, value FROM reorg_metrics()
WHERE labels ->> 'chain' = 'immediate_3' AND name !~ 'age_seconds|state'
  AND coalesce(labels ->> 'le', '3') IN ('2', '3', '6', '+Inf');

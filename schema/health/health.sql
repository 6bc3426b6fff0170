
-- Every problem of a chain. Its state, its reason, the metrics and the alerts all come from here.
-- The problems of a state are given by the function that is named after it.

-- In order of precedence; 'ok' is none of them.
CREATE OR REPLACE FUNCTION reorg_guard.bad_states() RETURNS text[] LANGUAGE sql IMMUTABLE
RETURN '{empty, halted, waiting, retracting, broken, missing, orphaned, breached, stale}'::text[];

CREATE OR REPLACE FUNCTION reorg_guard.stale_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
DECLARE
    followed boolean := EXISTS (SELECT FROM reorg_guard.follower WHERE chain_id = c.id);
    has_loaders boolean := EXISTS (SELECT FROM reorg_guard.loader WHERE chain_id = c.id);
    has_cuts boolean := EXISTS (SELECT FROM reorg_guard.cut WHERE chain_id = c.id);
BEGIN
    IF followed THEN
        RETURN QUERY SELECT * FROM reorg_guard.endpoint_problems(c);
    END IF;
    RETURN QUERY SELECT * FROM reorg_guard.worker_problems(c, followed);
    IF followed THEN
        RETURN QUERY SELECT * FROM reorg_guard.following_problems(c);
    END IF;
    RETURN QUERY SELECT * FROM reorg_guard.header_problems(c);
    IF has_loaders THEN
        RETURN QUERY SELECT * FROM reorg_guard.event_problems(c);
        RETURN QUERY SELECT * FROM reorg_guard.proof_problems(c);
        RETURN QUERY SELECT * FROM reorg_guard.loader_problems(c);
    END IF;
    RETURN QUERY SELECT * FROM reorg_guard.pace_problems(c);
    IF has_cuts THEN
        RETURN QUERY SELECT * FROM reorg_guard.mirror_problems(c);
    END IF;
    RETURN QUERY SELECT * FROM reorg_guard.job_problems(c);
END $$;

-- Each function is asked only if there is something stored that it could speak of, and the later
-- states only if the caller reads that far.
CREATE OR REPLACE FUNCTION reorg_guard.problems(c reorg_guard.chain, at_most bigint)
RETURNS SETOF @extschema@.reorg_problem LANGUAGE plpgsql STABLE
SET jit = off SET reorg_guard.patience = fixed AS $$
BEGIN
    RETURN QUERY
        SELECT c.name, subject, problem, state, since, detail, fix
        FROM unnest(reorg_guard.bad_states()) state, LATERAL (
            SELECT * FROM reorg_guard.empty_problems(c) WHERE state = 'empty'
            UNION ALL SELECT * FROM reorg_guard.halted_problems(c)
                      WHERE state = 'halted' AND c.halted_key IS NOT NULL
            UNION ALL SELECT * FROM reorg_guard.waiting_problems(c)
                      WHERE state = 'waiting' AND c.waiting
            UNION ALL SELECT * FROM reorg_guard.low_branch_problems(c)
                      WHERE state = 'waiting' AND c.low_key IS NOT NULL
            UNION ALL SELECT * FROM reorg_guard.retracting_problems(c) WHERE state = 'retracting'
            UNION ALL SELECT * FROM reorg_guard.broken_problems(c) WHERE state = 'broken'
            UNION ALL SELECT * FROM reorg_guard.misfit_problems(c)
                      WHERE state = 'broken' AND EXISTS (SELECT FROM reorg_guard.misfit)
            UNION ALL SELECT * FROM reorg_guard.missing_problems(c) WHERE state = 'missing'
            UNION ALL SELECT * FROM reorg_guard.skipped_problems(c)
                      WHERE state = 'missing' AND EXISTS (SELECT FROM reorg_guard.skipped)
            UNION ALL SELECT * FROM reorg_guard.break_problems(c)
                      WHERE state = 'orphaned' AND c.break_height >= 0
            UNION ALL SELECT * FROM reorg_guard.orphaned_problems(c)
                      WHERE state = 'orphaned' AND c.retraction = 'off'
            UNION ALL SELECT * FROM reorg_guard.breached_problems(c) WHERE state = 'breached'
            UNION ALL SELECT * FROM reorg_guard.stale_problems(c) WHERE state = 'stale') p
        LIMIT at_most;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_health(chain text DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_problem
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c reorg_guard.chain;
BEGIN
    PERFORM reorg_guard.check_chain(chain);
    FOR c IN SELECT * FROM reorg_guard.chain WHERE name = coalesce($1, name) ORDER BY name LOOP
        RETURN QUERY SELECT * FROM reorg_guard.problems(c, NULL);
    END LOOP;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_health IS
    'every problem that holds now, gravest first, and how to fix it';

CREATE OR REPLACE FUNCTION reorg_guard.health(chain_id bigint, OUT state text, OUT reason text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    c reorg_guard.chain := o FROM reorg_guard.chain o WHERE o.id = chain_id;
BEGIN
    SELECT p.state, p.detail INTO state, reason FROM reorg_guard.problems(c, 1) p;
    IF NOT FOUND THEN
        state := 'ok';
        reason := reorg_guard.follower_trouble(c);
    END IF;
END $$;

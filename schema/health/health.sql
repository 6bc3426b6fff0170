
-- Every problem of a chain. Its state, its reason, the metrics and the alerts all come from here.
-- The problems of a state are given by the function that is named after it.

-- In order of precedence; 'ok' is none of them.
CREATE OR REPLACE FUNCTION reorg_guard.bad_states() RETURNS text[] LANGUAGE sql IMMUTABLE
RETURN '{empty, halted, waiting, retracting, broken, missing, orphaned, breached, stale}'::text[];

CREATE OR REPLACE FUNCTION reorg_guard.stale_problems(c reorg_guard.chain)
RETURNS SETOF reorg_guard.trouble LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT * FROM reorg_guard.worker_problems(c);
    RETURN QUERY SELECT * FROM reorg_guard.following_problems(c);
    RETURN QUERY SELECT * FROM reorg_guard.header_problems(c);
    RETURN QUERY SELECT * FROM reorg_guard.event_problems(c);
    RETURN QUERY SELECT * FROM reorg_guard.loader_problems(c);
    RETURN QUERY SELECT * FROM reorg_guard.pace_problems(c);
    RETURN QUERY SELECT * FROM reorg_guard.mirror_problems(c);
    RETURN QUERY SELECT * FROM reorg_guard.job_problems(c);
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.problems(c reorg_guard.chain, first_state_only boolean)
RETURNS SETOF @extschema@.reorg_problem LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    state text;
BEGIN
    FOREACH state IN ARRAY reorg_guard.bad_states() LOOP
        RETURN QUERY EXECUTE format('SELECT $2, subject, problem, $3, since, detail, fix '
                                    'FROM reorg_guard.%s_problems($1)', state)
                     USING c, c.name, state;
        EXIT WHEN FOUND AND first_state_only;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION @extschema@.reorg_health(chain text DEFAULT NULL)
RETURNS SETOF @extschema@.reorg_problem
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c reorg_guard.chain;
BEGIN
    PERFORM reorg_guard.check_chain(chain);
    FOR c IN SELECT * FROM reorg_guard.chain WHERE name = coalesce($1, name) ORDER BY name LOOP
        RETURN QUERY SELECT * FROM reorg_guard.problems(c, false);
    END LOOP;
END $$;
COMMENT ON FUNCTION @extschema@.reorg_health IS
    'every problem that holds now, gravest first, and how to fix it';

CREATE OR REPLACE FUNCTION reorg_guard.health(chain_id bigint, OUT state text, OUT reason text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c reorg_guard.chain := o FROM reorg_guard.chain o WHERE o.id = chain_id;
BEGIN
    SELECT p.state, p.detail INTO state, reason FROM reorg_guard.problems(c, true) p LIMIT 1;
    IF NOT FOUND THEN
        state := 'ok';
        reason := reorg_guard.follower_trouble(c);
    END IF;
END $$;

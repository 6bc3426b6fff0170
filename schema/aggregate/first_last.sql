
-- Two aggregate functions that PostgreSQL lacks.

CREATE OR REPLACE AGGREGATE @extschema@.reorg_first(anyelement) (
    SFUNC = reorg_guard.first_step, STYPE = internal, FINALFUNC = reorg_guard.picked,
    FINALFUNC_EXTRA, PARALLEL = SAFE);
COMMENT ON AGGREGATE @extschema@.reorg_first(anyelement) IS
    'the value in the first row of its ORDER BY, even if that is NULL';

CREATE OR REPLACE AGGREGATE @extschema@.reorg_last(anyelement) (
    SFUNC = reorg_guard.last_step, STYPE = internal, FINALFUNC = reorg_guard.picked,
    FINALFUNC_EXTRA, PARALLEL = SAFE);
COMMENT ON AGGREGATE @extschema@.reorg_last(anyelement) IS
    'the value in the last row of its ORDER BY, even if that is NULL';

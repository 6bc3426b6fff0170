
-- pg_dump does not record an extension's version, so a restore creates the newest. The rows
-- of an older one may not fit its tables, and would mean something else if they did.

CREATE OR REPLACE FUNCTION reorg_guard.refuse_dump(release text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('a dump of reorg_guard %s must be restored into version %1$s, and then '
                         'updated', release),
        HINT = format('In an empty database, run CREATE EXTENSION reorg_guard VERSION %L, restore '
                      'the dump, and run ALTER EXTENSION reorg_guard UPDATE.', release);
END $$;

-- Each release adds such a column, which only a restore of an older dump leaves out. It comes to
-- this table before any other that changed.
ALTER TABLE reorg_guard.chain ALTER is_current SET DEFAULT reorg_guard.refuse_dump('1.0'),
                              ALTER after_1_1 SET DEFAULT reorg_guard.refuse_dump('1.1');

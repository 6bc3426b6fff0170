
-- pg_dump does not record an extension's version, so a restore creates the newest. The rows
-- of an older one may not fit its tables, and would mean something else if they did.

CREATE OR REPLACE FUNCTION reorg_guard.refuse_dump_of_1_0() RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'a dump of reorg_guard 1.0 must be restored into version 1.0, and then updated',
        HINT = 'In an empty database, run CREATE EXTENSION reorg_guard VERSION ''1.0'', '
               'restore the dump, and run ALTER EXTENSION reorg_guard UPDATE.';
END $$;

-- Only a restore leaves this column out, and it comes to this table before any that changed.
ALTER TABLE reorg_guard.chain ALTER is_current SET DEFAULT reorg_guard.refuse_dump_of_1_0();

-- Reimplementations of other designs, from their descriptions. All take turns on one table.
-- Each has its trigger only during its turn, since even a disabled one slows a DELETE.

-- A canonical flag on the headers, joined in a view. A foreign key can cascade from it too.
CREATE TABLE blocks AS
    SELECT height, hash, status = 'canonical' AS canonical
    FROM (SELECT height, status, block_hash(CASE status WHEN 'canonical' THEN '' ELSE 'rival ' END
                                            || height) AS hash FROM reorg_blocks) b;
ALTER TABLE blocks ADD PRIMARY KEY (height, hash);
CREATE INDEX ON blocks (height) WHERE canonical;
CREATE VIEW events_joined AS
    SELECT e.* FROM events e JOIN blocks b ON (b.height, b.hash) = (e.block_number, e.block_hash)
    WHERE b.canonical AND e.block_number <= (SELECT max(height) - 12 FROM blocks WHERE canonical);

-- Ponder's design: a row trigger into a shadow table, stamped after each block.
CREATE PROCEDURE add_row_log(live text, key text) LANGUAGE plpgsql AS $body$
DECLARE
    columns text := string_agg(attname, ', ' ORDER BY attnum) FROM pg_attribute
                    WHERE attrelid = live::regclass AND attnum > 0;
BEGIN
    EXECUTE format($$
        CREATE TABLE %1$s_row_log (LIKE %1$s, inserted boolean NOT NULL,
            checkpoint bigint NOT NULL DEFAULT 9223372036854775807, change bigserial PRIMARY KEY);
        CREATE INDEX ON %1$s_row_log (checkpoint);
        CREATE FUNCTION %1$s_log_row() RETURNS trigger LANGUAGE plpgsql AS $f$
        BEGIN
            IF TG_OP = 'INSERT' THEN
                INSERT INTO %1$s_row_log VALUES (NEW.*, true);
            ELSE
                INSERT INTO %1$s_row_log VALUES (OLD.*, false);
            END IF;
            RETURN NULL;
        END $f$;
        CREATE TRIGGER row_log AFTER INSERT OR UPDATE OR DELETE ON %1$s
            FOR EACH ROW EXECUTE FUNCTION %1$s_log_row();

        CREATE FUNCTION %1$s_revert_row_log(fork bigint) RETURNS void LANGUAGE sql
        SET session_replication_role = replica AS $f$
            WITH reverted AS (DELETE FROM %1$s_row_log WHERE checkpoint > fork RETURNING *),
            oldest AS (SELECT DISTINCT ON (%2$s) * FROM reverted ORDER BY %2$s, change),
            removed AS (DELETE FROM %1$s t USING oldest o WHERE o.inserted AND t.%2$s = o.%2$s)
            INSERT INTO %1$s SELECT %3$s FROM oldest WHERE NOT inserted
            ON CONFLICT (%2$s) DO UPDATE SET (%3$s) = ROW(excluded.*)
        $f$; $$, live, key, columns);
END $body$;
CALL add_row_log('events', 'id');
DROP TRIGGER row_log ON events;

-- Hive's design: a statement trigger with a transition table into a shadow table.
CREATE TABLE events_statement_log (LIKE events, change bigserial PRIMARY KEY);
CREATE INDEX ON events_statement_log (block_number);
CREATE FUNCTION log_statement() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO events_statement_log SELECT * FROM added;
    RETURN NULL;
END $$;

CREATE FUNCTION revert_statement_log(fork bigint) RETURNS void LANGUAGE sql AS $$
    WITH reverted AS (DELETE FROM events_statement_log WHERE block_number > fork RETURNING id)
    DELETE FROM events e USING reverted r WHERE e.id = r.id
$$;


-- From 1.1 to 1.2: the changes to tables, types and arguments.

ALTER TABLE reorg_guard.chain ADD after_1_1 boolean NOT NULL DEFAULT true;

ALTER TABLE reorg_guard.hole RENAME TO coverage;
ALTER TABLE reorg_guard.coverage RENAME noted TO generation;
ALTER INDEX reorg_guard.hole_pkey RENAME TO coverage_pkey;
ALTER INDEX reorg_guard.hole_growing RENAME TO coverage_growing;
ALTER TABLE reorg_guard.coverage ADD state text NOT NULL DEFAULT 'lacking',
    ADD CONSTRAINT coverage_state CHECK (state IN ('loaded', 'unproven', 'lacking', 'retired')),
    ADD CONSTRAINT coverage_heights CHECK (from_height >= 0 AND to_height >= from_height);
ALTER TABLE reorg_guard.coverage ALTER state DROP DEFAULT;
CREATE INDEX coverage_moved ON reorg_guard.coverage (guard_id) WHERE reason = 'moved';
CREATE INDEX coverage_kept ON reorg_guard.coverage (guard_id, state) WHERE state <> 'lacking';

-- What upkeep last saw of each table is what it has loaded. A TRUNCATE since then is a hole, and
-- so is a partition that was dropped from above an older one.
INSERT INTO reorg_guard.coverage (guard_id, from_height, to_height, reason, generation, noted_at,
                                  state)
SELECT guard_id, min(low), max(high), '', 0, max(grew_at), 'loaded'
FROM reorg_guard.sighting WHERE low IS NOT NULL GROUP BY guard_id
UNION ALL
SELECT s.guard_id, s.low, s.high, 'lost', nextval('reorg_guard.hole_id_seq'), now(), 'lacking'
FROM reorg_guard.sighting s JOIN reorg_guard.guard g ON g.id = s.guard_id AND g.active
LEFT JOIN pg_class c ON c.oid = s.member
WHERE s.low IS NOT NULL AND CASE
    WHEN c.oid IS NULL
    THEN EXISTS (SELECT FROM reorg_guard.sighting older JOIN pg_class k ON k.oid = older.member
                 WHERE older.guard_id = s.guard_id AND older.low <= s.high)
    ELSE c.oid = s.member_oid AND c.reltuples < 0 AND c.relfilenode NOT IN (s.filenode, c.oid) END;

-- Nothing saw the writes so far. So any row may be unproven, and the sweep must look again at the
-- heights that it has passed, in ranges that are short enough for its steps.
INSERT INTO reorg_guard.coverage (guard_id, from_height, to_height, reason, generation, noted_at,
                                  state)
SELECT id, verified_height + 1, 1::bigint << 62, '', 0, now(), 'unproven'
FROM reorg_guard.guard WHERE active AND kind <> 's';
INSERT INTO reorg_guard.suspect (guard_id, from_height, to_height, released, owed, unswept)
SELECT g.id, step.low, least(step.high, g.verified_height), false, false, true
FROM reorg_guard.guard g JOIN (
    SELECT chain_id, min(coalesce(parent_height + 1, height)) AS low, max(height) AS high
    FROM reorg_guard.header WHERE status = 'c' GROUP BY chain_id, height / 1024) step USING (chain_id)
WHERE g.active AND g.kind <> 's' AND step.low <= g.verified_height;
UPDATE reorg_guard.guard g SET suspect_span = s.longest
FROM (SELECT guard_id, max(to_height - from_height + 1) AS longest
      FROM reorg_guard.suspect GROUP BY guard_id) s
WHERE s.guard_id = g.id AND g.suspect_span < s.longest;

ALTER EXTENSION reorg_guard DROP TABLE reorg_guard.sighting;
DROP TABLE reorg_guard.sighting;

CREATE TABLE reorg_guard.write (
    chain_id    bigint NOT NULL,
    guard_id    bigint NOT NULL,
    from_height bigint NOT NULL,
    id          bigserial,
    xid         xid8 NOT NULL,
    written_at  timestamptz NOT NULL,
    kind        "char" NOT NULL,
    snapshot    pg_snapshot NOT NULL,
    heights     int8multirange NOT NULL,
    PRIMARY KEY (chain_id, guard_id, from_height, id)
);

CREATE TABLE reorg_guard.removal (
    chain_id   bigint NOT NULL,
    guard_id   bigint NOT NULL,
    generation bigint NOT NULL DEFAULT nextval('reorg_guard.hole_id_seq'),
    xid        xid8 NOT NULL DEFAULT pg_current_xact_id(),
    written_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    kind       text NOT NULL,
    reason     text,
    snapshot   pg_snapshot NOT NULL DEFAULT pg_current_snapshot(),
    heights    int8multirange NOT NULL,
    key        bytea,
    PRIMARY KEY (chain_id, guard_id, generation),
    CONSTRAINT removal_kind CHECK (kind IN ('lacking', 'emptied', 'retired', 'wrong', 'unlogged')),
    CONSTRAINT removal_heights CHECK (NOT isempty(heights))
);
CREATE INDEX removal_by_height ON reorg_guard.removal USING gist (heights);

CREATE UNLOGGED TABLE reorg_guard.survivor (guard_id bigint PRIMARY KEY);

CREATE TYPE reorg_guard.change AS (
    guard_id bigint, xid xid8, snapshot pg_snapshot, written_at timestamptz,
    heights int8multirange, lacking boolean
);

ALTER TABLE reorg_guard.cut ADD falls bigint NOT NULL DEFAULT 0,
    ADD peak bigint NOT NULL DEFAULT -1;
UPDATE reorg_guard.cut SET falls = setbacks, peak = height;
ALTER TABLE reorg_guard.setback ADD changed_to bigint, ADD fell_to bigint, ADD xid xid8;
UPDATE reorg_guard.setback SET changed_to = from_height, fell_to = to_height;
ALTER TABLE reorg_guard.setback ALTER changed_to SET NOT NULL;

ALTER TABLE reorg_guard.guard ADD guarded_at timestamptz NOT NULL DEFAULT now();

ALTER TABLE reorg_guard.feed ADD contracts_below bigint NOT NULL DEFAULT 0;

CREATE TABLE reorg_guard.contract (
    guard_id bigint NOT NULL,
    height   bigint NOT NULL,
    address  bytea NOT NULL,
    PRIMARY KEY (guard_id, height, address)
);

ALTER TABLE reorg_guard.guard ADD held_from bigint, ADD error_code text;
ALTER TABLE reorg_guard.loader ADD held_from bigint;


-- Proof: which blocks of an event table have it, and which are yet to get it.
--
-- A table's "unproved" heights include those that are "owed" a proof, which the worker makes by
-- reloads. Above its position, both hold whatever its loader said last. "served_by" has the lowest
-- height at which each endpoint was taken at its word.

CREATE OR REPLACE FUNCTION @extschema@.reorg_check_receipts(header jsonb, receipts jsonb)
    RETURNS boolean LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION @extschema@.reorg_check_receipts IS
    'whether these are the receipts that an EVM header commits to; NULL if that cannot be told';

-- Blocks that a bloom has ruled out must be looked at again, if blooms turn out to lack logs.
CREATE OR REPLACE FUNCTION reorg_guard.note_precedent(chain_id bigint, revision bigint,
    receipts_from bigint, hashes_from bigint, sound_blooms bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    f reorg_guard.follower;
BEGIN
    SELECT * INTO f FROM reorg_guard.follower o WHERE (o.chain_id, o.revision) = ($1, $2)
    FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    UPDATE reorg_guard.follower o
    SET receipts_from = least(f.receipts_from, nullif($3, reorg_guard.max_height())),
        hashes_from = least(f.hashes_from, nullif($4, reorg_guard.max_height())),
        sound_blooms = CASE WHEN f.sound_blooms < 0 THEN f.sound_blooms ELSE $5 END
    WHERE o.chain_id = $1;
    IF f.sound_blooms > 0 AND $5 < 0 THEN
        UPDATE reorg_guard.event_table e SET owed = owed + (reorg_guard.upwards(0) - unproved)
        WHERE e.chain_id = $1;
        UPDATE reorg_guard.follower o SET revision = DEFAULT WHERE o.chain_id = $1;
        PERFORM reorg_guard.wake_worker();
    END IF;
    RETURN true;
END $$;

-- A superset in few ranges. A chain may prove every other block, which must not cost ever more.
CREATE OR REPLACE FUNCTION reorg_guard.coarsened(heights int8multirange) RETURNS int8multirange
    LANGUAGE sql IMMUTABLE
    RETURN (SELECT CASE WHEN count(*) > 100 THEN multirange(range_merge(heights)) ELSE heights END
            FROM unnest(heights));

-- Unless proof was "tried", a block that is checked is owed as much as it was.
CREATE OR REPLACE FUNCTION reorg_guard.note_standard(guard_ids bigint[], low bigint, high bigint,
    standard text, tried bigint, endpoint text)
RETURNS void LANGUAGE sql AS $$
    UPDATE reorg_guard.event_table f
    SET (unproved, owed, served_by) = (new.unproved, new.owed, new.served_by)
    FROM (SELECT guard_id,
                 CASE standard WHEN 'proved' THEN unproved - heights
                               ELSE reorg_guard.coarsened(unproved + heights) END,
                 CASE WHEN standard = 'owed' THEN reorg_guard.coarsened(owed + heights)
                      WHEN tried > 0 THEN owed - heights ELSE owed END,
                 CASE WHEN endpoint IS NULL THEN served_by ELSE served_by || jsonb_build_object(
                     endpoint, least((served_by ->> endpoint)::bigint, low)) END
          FROM reorg_guard.event_table, multirange(reorg_guard.span(low, high)) heights
          WHERE guard_id = ANY (guard_ids)) new (guard_id, unproved, owed, served_by)
    WHERE f.guard_id = new.guard_id
      AND (f.unproved, f.owed, f.served_by) <> (new.unproved, new.owed, new.served_by)
$$;

CREATE OR REPLACE FUNCTION reorg_guard.heights_kept(f reorg_guard.event_table)
RETURNS int8multirange LANGUAGE sql STABLE AS $$
    SELECT multirange(reorg_guard.span(greatest(f.start_height, reorg_guard.floor_of(g)),
                                       (reorg_guard.loader_of(g.id)).position - 1))
    FROM reorg_guard.guard g WHERE id = f.guard_id AND f.start_height IS NOT NULL
$$;

-- NULL if there are none.
CREATE OR REPLACE FUNCTION reorg_guard.proof_owed(f reorg_guard.event_table) RETURNS int8multirange
    LANGUAGE sql STABLE
    RETURN CASE WHEN f.owed <> '{}' THEN nullif(f.owed * reorg_guard.heights_kept(f), '{}') END;

-- From the top down, a stretch at a time. Tables share a stretch's bounds, and so its calls.
-- Returns the id of the newest such reload, whichever process has added it.
CREATE OR REPLACE FUNCTION reorg_guard.plan_proofs(chain_id bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    stretch constant bigint := 1024;
BEGIN
    INSERT INTO reorg_guard.reloading (chain_id, guard_id, from_height, next_height, to_height,
                                       purpose)
    SELECT $1, guard_id, lower(top), lower(top), upper(top) - 1, 'proof'
    FROM (SELECT guard_id, reorg_guard.proof_owed(f) FROM reorg_guard.event_table f
          WHERE f.chain_id = $1 AND owed <> '{}' AND NOT stopped AND NOT EXISTS (
              SELECT FROM reorg_guard.reloading r
              WHERE r.guard_id = f.guard_id AND purpose = 'proof')
          OFFSET 0) owing (guard_id, heights),
         LATERAL (SELECT heights * reorg_guard.upwards((upper(heights) - 1) / stretch * stretch))
                 highest (top)
    WHERE heights IS NOT NULL;
    RETURN coalesce(max(id), 0) FROM reorg_guard.reloading r
           WHERE r.chain_id = $1 AND purpose = 'proof';
END $$;

-- NULL if its newest block is not proved. Empty blocks match by accident on any chain.
CREATE OR REPLACE FUNCTION reorg_guard.proved_from(guard_id bigint) RETURNS bigint
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT lowest
    FROM reorg_guard.event_table f JOIN reorg_guard.follower USING (chain_id),
         reorg_guard.loader_of(f.guard_id) l,
         greatest(f.start_height,
                  upper((unproved + owed) * multirange(reorg_guard.span(0, l.position - 1)))) lowest
    WHERE f.guard_id = $1 AND receipts_from IS NOT NULL AND lowest < l.position
$$;

-- What it has served is rechecked, unless that has been proved since.
CREATE OR REPLACE FUNCTION reorg_guard.distrust(chain_id bigint, endpoint text, height bigint,
    why text)
RETURNS void LANGUAGE sql AS $$
    UPDATE reorg_guard.follower SET revision = DEFAULT WHERE chain_id = $1;
    UPDATE reorg_guard.endpoint SET (caught_at, caught_for) = ($3, $4)
    WHERE (chain_id, name) = ($1, $2);
    INSERT INTO reorg_guard.reloading (chain_id, guard_id, from_height, next_height, to_height,
                                       purpose, reason)
    SELECT $1, guard_id, lower(heights), lower(heights), upper(heights) - 1, 'recheck',
           format('endpoint %s was wrong: %s', $2, $4)
    FROM reorg_guard.event_table f,
         LATERAL (SELECT unproved * reorg_guard.heights_kept(f)
                         * reorg_guard.upwards((served_by ->> $2)::bigint)) served (heights)
    WHERE chain_id = $1 AND served_by ? $2 AND heights <> '{}';
    UPDATE reorg_guard.event_table SET served_by = served_by - $2
    WHERE chain_id = $1 AND served_by ? $2;
    SELECT reorg_guard.wake_worker();
$$;

-- False while anything is being rechecked.
CREATE OR REPLACE FUNCTION reorg_guard.trust_again(chain_id bigint, endpoint_id bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM reorg_guard.reloading r WHERE r.chain_id = $1 AND purpose = 'recheck')
    THEN
        RETURN false;
    END IF;
    UPDATE reorg_guard.follower f SET revision = DEFAULT WHERE f.chain_id = $1;
    UPDATE reorg_guard.endpoint e SET (caught_at, caught_for) = (NULL, NULL)
    WHERE (e.chain_id, id) = ($1, $2);
    PERFORM reorg_guard.wake_worker();
    RETURN true;
END $$;

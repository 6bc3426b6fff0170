
-- Which loader an event table belongs to.
--
-- A loader's tables all stand at its position. So a table that starts lower than that, or
-- is stopped while the others go on, has a loader of its own until it is level with them.
-- The callers hold the chain's lock.

CREATE OR REPLACE FUNCTION reorg_guard.loader_of(guard_id bigint)
RETURNS reorg_guard.loader_position LANGUAGE sql STABLE AS $$
    SELECT l.* FROM reorg_guard.guard g JOIN reorg_guard.loader_position l ON l.id = g.loader_id
    WHERE g.id = $1
$$;

CREATE OR REPLACE FUNCTION reorg_guard.has_loaded(loader_id bigint) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM reorg_guard.batch WHERE loader_id = $1 AND NOT undone)
$$;

-- One of a loader's tables that is stopped, and so holds it where it is. NULL if none is.
CREATE OR REPLACE FUNCTION reorg_guard.stopped_table(loader_id bigint) RETURNS regclass
LANGUAGE sql STABLE AS $$
    SELECT g.tbl FROM reorg_guard.event_table f JOIN reorg_guard.guard g ON g.id = f.guard_id
    WHERE g.loader_id = $1 AND f.stopped ORDER BY g.id LIMIT 1
$$;

-- Whether its triggers may write other tables of the loader that it asked for, such as state
-- tables. Those would be wrong if that loader went on, or back, without it.
CREATE OR REPLACE FUNCTION reorg_guard.is_tied(f reorg_guard.event_table) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM reorg_guard.guard g, reorg_guard.users_triggers(g.tbl)
                   WHERE g.id = f.guard_id)
       AND EXISTS (SELECT FROM reorg_guard.loader l JOIN reorg_guard.guard g ON g.loader_id = l.id
                   WHERE (l.chain_id, l.name) = (f.chain_id, f.loader) AND l.loads_events
                     AND g.active AND g.via_id IS NULL
                     AND g.id NOT IN (SELECT guard_id FROM reorg_guard.event_table))
$$;

-- When a leader goes back, so does its follower: a table with the loader that it asked for, and
-- children with their factory. A reorg reaches each loader by itself, so there only triggers count.
CREATE OR REPLACE FUNCTION reorg_guard.loader_ties(chain_id bigint, in_reorg boolean)
RETURNS TABLE (leader_id bigint, follower_id bigint) LANGUAGE sql STABLE AS $$
    SELECT leader.id, g.loader_id
    FROM reorg_guard.event_table f JOIN reorg_guard.guard g ON g.id = f.guard_id,
    LATERAL (SELECT id FROM reorg_guard.loader l
             WHERE (l.chain_id, l.name) = (f.chain_id, f.loader) AND l.loads_events
             UNION
             SELECT loader_id FROM reorg_guard.guard
             WHERE id = f.factory_id AND active AND NOT in_reorg) leader
    WHERE f.chain_id = $1
      AND CASE WHEN leader.id <> g.loader_id THEN NOT in_reorg OR reorg_guard.is_tied(f) END
$$;

-- The table has all its rows from the one height up to, and not including, the other.
CREATE OR REPLACE FUNCTION reorg_guard.give_own_loader(f reorg_guard.event_table,
    first_height bigint, next_height bigint)
RETURNS void LANGUAGE sql AS $$
    WITH own AS (
        INSERT INTO reorg_guard.loader (chain_id, name, start_height, first_height, base_height,
                                        stale_after, loads_events)
        VALUES (f.chain_id, format('events %s', f.guard_id), $2, $2, $3,
                (reorg_guard.loader_of(f.guard_id)).stale_after, true) RETURNING id)
    UPDATE reorg_guard.guard SET loader_id = (SELECT id FROM own)
    WHERE id IN (SELECT reorg_guard.with_descendants(f.guard_id))
$$;

-- So that a stopped table holds up no more than it must. Tied tables never leave their loader. The
-- stopped ones leave if they can, and otherwise those that run do.
CREATE OR REPLACE FUNCTION reorg_guard.part_from_stopped(loader_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    those_stopped boolean;
BEGIN
    FOREACH those_stopped IN ARRAY ARRAY[true, false] LOOP
        PERFORM reorg_guard.give_own_loader(f, l.first_height, l.position)
        FROM reorg_guard.event_table f, reorg_guard.loader_of(f.guard_id) l
        WHERE l.id = $1 AND f.stopped = those_stopped AND NOT reorg_guard.is_tied(f) AND EXISTS (
            SELECT FROM reorg_guard.event_table o JOIN reorg_guard.guard g ON g.id = o.guard_id
            WHERE g.loader_id = $1 AND o.stopped <> those_stopped);
    END LOOP;
END $$;

-- A loader that has loaded nothing can begin wherever its tables do.
CREATE OR REPLACE FUNCTION reorg_guard.move_start(loader_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    lowest bigint := min(f.start_height) FROM reorg_guard.event_table f
                     JOIN reorg_guard.guard g ON g.id = f.guard_id WHERE g.loader_id = $1;
BEGIN
    UPDATE reorg_guard.loader
    SET start_height = lowest, base_height = lowest,
        first_height = CASE WHEN first_height < start_height THEN least(first_height, lowest)
                            ELSE lowest END
    WHERE id = $1;
    UPDATE reorg_guard.guard g SET undo_height = lowest
    WHERE g.loader_id = $1 AND g.active AND g.kind = 's';
END $$;

-- The empty table, which is with the loader that it asked for, begins at this height.
CREATE OR REPLACE FUNCTION reorg_guard.start_event_table(chain_id bigint, guard_id bigint,
    height bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    f reorg_guard.event_table;
    l reorg_guard.loader_position;
BEGIN
    PERFORM reorg_guard.lock_loader(reorg_guard.chain_name($1), (reorg_guard.loader_of($2)).name);
    UPDATE reorg_guard.event_table o SET start_height = height
    WHERE (o.chain_id, o.guard_id) = ($1, $2) AND o.start_height IS NULL RETURNING * INTO f;
    l := reorg_guard.loader_of(f.guard_id);

    IF l.id IS NULL THEN
        RETURN;
    ELSIF NOT reorg_guard.has_loaded(l.id) AND l.position = l.start_height THEN
        PERFORM reorg_guard.move_start(l.id);
    ELSIF height < l.position THEN
        PERFORM reorg_guard.give_own_loader(f, height, height);

        -- A state table that can be undone to empty is empty at any lower height too.
        UPDATE reorg_guard.guard g SET undo_height = least(undo_height, height)
        WHERE g.loader_id = l.id AND g.active AND g.kind = 's' AND undo_height <= l.first_height;
    END IF;
END $$;

-- Nothing happens unless the table is level with the loader that it asked for. If that went while
-- the table was apart, it is made again. One that another program has added since is left alone.
CREATE OR REPLACE FUNCTION reorg_guard.join_loader(chain_id bigint, guard_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    chain text := reorg_guard.chain_name(chain_id);
    own reorg_guard.loader_position;
    wanted reorg_guard.loader_position;
BEGIN
    PERFORM reorg_guard.lock_chain(chain);
    PERFORM reorg_guard.lock_loader(chain, l.name)
    FROM (SELECT name FROM reorg_guard.loader o
          WHERE o.chain_id = $1 AND name IN (
              (reorg_guard.loader_of($2)).name,
              (SELECT loader FROM reorg_guard.event_table f
               WHERE (f.chain_id, f.guard_id) = ($1, $2)))
          ORDER BY name) l;
    own := reorg_guard.loader_of(guard_id);
    INSERT INTO reorg_guard.loader (chain_id, name, start_height, first_height, base_height,
                                    stale_after, loads_events)
    SELECT $1, f.loader, own.start_height, own.first_height, own.position, own.stale_after, true
    FROM reorg_guard.event_table f
    WHERE (f.chain_id, f.guard_id) = ($1, $2) AND NOT f.stopped AND NOT EXISTS (
        SELECT FROM reorg_guard.loader l WHERE (l.chain_id, l.name) = ($1, f.loader));
    wanted := l FROM reorg_guard.event_table f
              JOIN reorg_guard.loader_position l ON (l.chain_id, l.name) = (f.chain_id, f.loader)
              WHERE (f.chain_id, f.guard_id) = ($1, $2) AND NOT f.stopped;
    IF own.id <> wanted.id AND own.position = wanted.position AND wanted.loads_events
       AND reorg_guard.stopped_table(wanted.id) IS NULL THEN
        UPDATE reorg_guard.guard SET loader_id = wanted.id
        WHERE id IN (SELECT reorg_guard.with_descendants($2));
        UPDATE reorg_guard.loader SET start_height = least(start_height, own.start_height),
                                      first_height = least(first_height, own.first_height)
        WHERE id = wanted.id;
        PERFORM reorg_guard.drop_idle_loaders($1);
    END IF;
END $$;

-- An event loader goes with its last table.
CREATE OR REPLACE FUNCTION reorg_guard.drop_idle_loaders(chain_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM @extschema@.reorg_drop_loader(reorg_guard.chain_name($1), l.name)
    FROM reorg_guard.loader l
    WHERE l.chain_id = $1 AND l.loads_events
      AND NOT EXISTS (SELECT FROM reorg_guard.guard g WHERE g.loader_id = l.id AND g.active);
END $$;

-- The highest height that the views of a loader's state tables, and their cuts, all release.
CREATE OR REPLACE FUNCTION reorg_guard.released_by_all(loader_id bigint) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT least(reorg_guard.released_height(c.id), (
        SELECT min(least(bound.height, CASE WHEN k.delay IS NOT NULL
                                            THEN reorg_guard.delay_bound(k, bound.height) END))
        FROM reorg_guard.cut k, reorg_guard.release_bound(k, c) bound
        WHERE k.chain_id = c.id AND EXISTS (SELECT FROM reorg_guard.cut_guards(k.id) g
                                            WHERE g.loader_id = $1 AND g.kind = 's')))
    FROM reorg_guard.loader l JOIN reorg_guard.chain c ON c.id = l.chain_id WHERE l.id = $1
$$;

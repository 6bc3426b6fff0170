
-- Tickets: when a list of missing heights was read.
--
-- Reading writes nothing, so a ticket carries its own facts in 63 bits: the last 26 of the
-- number of the chain's newest hole, the last 22 of its tip, and 15 that check both in full.
-- A hole that comes to light later has a higher number; reorg_guard.in_order() sees to that.

CREATE OR REPLACE FUNCTION reorg_guard.make_ticket(chain_id bigint, generation bigint, tip bigint)
    RETURNS bigint
    LANGUAGE sql IMMUTABLE
    RETURN ((generation & ((1 << 26) - 1)) << 37) | ((tip & ((1 << 22) - 1)) << 15)
         | (('x' || left(md5(chain_id::text || ' ' || generation::text || ' ' || tip::text), 4))
            ::bit(15)::bigint);

CREATE OR REPLACE FUNCTION reorg_guard.ticket(chain_id bigint)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN reorg_guard.make_ticket($1, greatest(
        0, (SELECT max(generation) FROM reorg_guard.removal r WHERE r.chain_id = $1),
        (SELECT max(generation)
         FROM reorg_guard.guard g JOIN reorg_guard.hole h ON h.guard_id = g.id
         WHERE g.chain_id = $1)), reorg_guard.tip_height($1));
END $$;

CREATE OR REPLACE FUNCTION reorg_guard.read_ticket(chain_id bigint, ticket bigint,
    OUT generation bigint, OUT tip bigint)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    hole_numbers constant bigint := 1 << 26;
    tips constant bigint := 1 << 22;
    lowest_tip bigint := reorg_guard.tip_height(chain_id) - tips / 2;
BEGIN
    PERFORM reorg_guard.require(ticket, 'ticket');
    tip := lowest_tip + (((ticket >> 15) - lowest_tip) & (tips - 1));
    SELECT n INTO generation
    FROM reorg_guard.hole_id_seq s,
         generate_series(greatest(ticket >> 37, 0), s.last_value, hole_numbers) n
    WHERE reorg_guard.make_ticket(chain_id, n, tip) = ticket;
    IF NOT FOUND THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('ticket %s was never given for this chain, or is too old', ticket),
            HINT = 'Read a ticket from reorg_missing(), and load the heights after that.';
    END IF;
END $$;

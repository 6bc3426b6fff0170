"""Tables whose contracts or arguments come from a list that changes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from events.loading import (BALANCES, add_list, alter, assert_balances_add_up, assert_has_all,
                            follow, load, problems, progress, rows, wait_for_error, wait_until_done,
                            wait_until_level, watch)
from support.database import await_blocked, fails_with, wait_until
from support.faulty_proxy import OTHER_TOKEN, FaultyProxy, chain_of
from support.mock_logs import (CREATED, FACTORY, TOKEN, TRANSFER_TOPIC, Log, MockLogs, address,
                               created, transfer, word)
from support.mock_node import error

CHILDREN = """
    CREATE TABLE watched (address text PRIMARY KEY, from_height bigint);
    CREATE TABLE seen (place serial, block_number bigint, log_index bigint);
    CREATE FUNCTION enlist() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO public.watched VALUES (NEW.pair, NEW.block_number) ON CONFLICT DO NOTHING;
        RETURN NULL;
    END $$;
    CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO public.seen VALUES (DEFAULT, NEW.block_number, NEW.log_index); RETURN NULL;
    END $$"""


def of(number, value=1):
    return transfer(value, contract=address(number))


def since(entries):
    return lambda height, log: entries.get(int(log.address, 16), 2**62) <= height


@pytest.fixture
def node():
    """Contracts 1 to 4 have a log in every 20th block."""
    with MockLogs(300) as running:
        for height in range(10, 301, 20):
            running.emit(height, *[of(number, height) for number in (1, 2, 3, 4)])
        yield running


def start(db, node, *entries, **options):
    follow(db, node)
    add_list(db, *entries)
    load(db, watch="watched", **options)
    wait_until_done(db, node)


def test_entries_count_from_their_heights(db, node):
    start(db, node, 1, (2, 150))
    assert_has_all(db, node, since({1: 0, 2: 150}))
    node.requests.clear()
    watch(db, (3, 290), (4, 302))
    assert_has_all(db, node, since({1: 0, 2: 150, 3: 290}))
    assert {one for call in node.calls("eth_getLogs") for one in call["params"][0]["address"]
            } == {address(3)}

    db("UPDATE watched SET from_height = 50 WHERE from_height = 150")
    for _ in range(2):
        node.mine_with(of(4), of(3), of(5))
    assert_has_all(db, node, since({1: 0, 2: 50, 3: 290, 4: 302}))
    assert problems(db) == {}


@pytest.mark.parametrize("type, spell", [
    ("text", lambda text: "0x" + text[2:].upper()), ("bytea", lambda text: bytes.fromhex(text[2:])),
    ("char(42)", str), ("varchar", str)])
@pytest.mark.sampled
def test_spellings(db, node, type, spell):
    node.emit(7, of(0xab), of(0xcd))
    follow(db, node)
    add_list(db, spell(address(0xab)), type=type)
    load(db, watch="watched", binary_hashes=False)
    assert_has_all(db, node, since({0xab: 0}))
    watch(db, spell(address(0xcd)))
    assert_has_all(db, node, since({0xab: 0, 0xcd: 0}))


def test_malformed_entries_and_lists_are_refused(db, node):
    follow(db, node, start=False)
    add_list(db, "0x12")
    with fails_with("22023", "0x12"):
        load(db, watch="watched")
    db("DELETE FROM watched")
    load(db, watch="watched")
    for entry in ["", "0x12", address(1) + "0", "0x" + "g" * 40, None, (1, -1)]:
        with fails_with("22023"):
            watch(db, entry)
    watch(db, 1)
    with fails_with("22023"):
        db("UPDATE watched SET address = 'nobody'")

    for number, (definition, sqlstate) in enumerate([
            ("TABLE {} (account text)", "42703"), ("TABLE {} (address int)", "42804"),
            ("TABLE {} (address text, from_height text)", "42804"),
            ("UNLOGGED TABLE {} (address text)", "42809"), ("VIEW {} AS TABLE watched", "42809"),
            ("TABLE {} (address text) PARTITION BY HASH (address)", "42809")]):
        db("CREATE " + definition.format(f"list_{number}"))
        with fails_with(sqlstate):
            load(db, "other", watch=f"list_{number}")
    for options in [{"watch_on": ["to"]}, {"watch": "watched", "watch_on": ["value"]},
                    {"watch": "watched", "addresses": [TOKEN]}]:
        with fails_with("22023"):
            load(db, "other", **options)


@pytest.mark.slow
def test_altering_and_dropping_a_list(db, node):
    start(db, node, 1, (2, 200))
    with fails_with("2BP01", "watch list"):
        db("DROP TABLE watched")
    with db.transaction():
        db("ALTER TABLE watched ADD note text; ALTER TABLE watched RENAME TO kept")
        db("ALTER TABLE kept DROP note")
        assert db("TABLE reorg_guard.list_change") == []
    db("ALTER TABLE kept RENAME address TO account")
    with fails_with("42703"):
        watch(db, 3, name="kept")
    db("ALTER TABLE kept RENAME account TO address")
    wait_until_done(db, node)
    db("ALTER TABLE kept DROP from_height")
    assert_has_all(db, node, since({1: 0, 2: 0}))

    db("DROP TABLE transfers CASCADE")
    assert db("SELECT tgname FROM pg_trigger WHERE tgrelid = 'kept'::regclass") == []
    load(db, watch="kept")
    db("DROP TABLE kept, transfers CASCADE")
    assert db("TABLE reorg_event_tables") == db("TABLE reorg_guard.list_change") == []


def test_list_that_renames_its_heights_or_gets_a_child(db, node):
    start(db, node, (1, 200))
    db("ALTER TABLE watched RENAME from_height TO joined_at")
    assert_has_all(db, node, since({1: 0}))
    db("CREATE TABLE more () INHERITS (watched)")
    wait_for_error(db, "NO INHERIT")


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
@pytest.mark.sampled
def test_entry_that_commits_late_misses_nothing(db, node, isolation):
    start(db, node, 1)
    with db.another() as slow, slow.transaction():
        slow(f"SET TRANSACTION ISOLATION LEVEL {isolation}")
        watch(slow, (2, 301))
        watch(db, (3, 301))
        for _ in range(3):
            node.mine_with(of(1), of(2), of(3))
        assert_has_all(db, node, since({1: 0, 3: 301}))
    with db.another() as failing, fails_with("22012"), failing.transaction():
        watch(failing, 4)
        failing("SELECT 1 / 0")
    assert_has_all(db, node, since({1: 0, 2: 301, 3: 301}))


@pytest.mark.slow
def test_indexed_arguments(db, node):
    for height in 20, 200, 299:
        node.emit(height, transfer(1, 7, 8), transfer(2, 8, 7), transfer(3, 8, 9),
                  transfer(4, 7, 7), transfer(5, 7, 8, address(1)), transfer(6, 6, 5))
    start(db, node, 7, addresses=[TOKEN], watch_on=["from", "to"])
    assert_has_all(db, node, lambda height, log: log.address == TOKEN and word(7) in log.topics)
    watch(db, (8, 200))
    assert_has_all(db, node, lambda height, log: log.address == TOKEN and (
        word(7) in log.topics or word(8) in log.topics and height >= 200))


def test_removal_deletes_nothing(db):
    with chain_of([[1]] * 3) as chain, FaultyProxy(chain) as node:
        chain.mine(2, contract=OTHER_TOKEN)
        start(db, node, TOKEN, OTHER_TOKEN)
        before = rows(db)
        assert len(before) == 5
        db("DELETE FROM watched WHERE address = %s", OTHER_TOKEN)
        wait_until(lambda: not db("TABLE reorg_guard.list_change"))
        chain.mine(1, contract=OTHER_TOKEN)
        chain.mine(1)
        wait_until_done(db, node)
        for statement in ("SELECT", "SELECT reorg_reload('transfers', 0, 9)",
                          "SELECT reorg_alter_follow('c', proof => 'all')"):
            db(statement)
            wait_until_done(db, node)
            assert rows(db) == before + node.transfers()[-1:]
        assert db("SELECT 1 FROM reorg_retracted(NULL::transfers)") == []


@pytest.mark.slow
def test_height_that_is_corrected_before_its_history_is_fetched(db, node):
    start(db, node, 1)
    db("SELECT reorg_stop_events('transfers')")
    watch(db, (2, 5), (3, 5))
    db("UPDATE watched SET from_height = 250 WHERE address = %s", address(2))
    db("DELETE FROM watched WHERE address = %s", address(3))
    load(db, watch="watched")
    assert_has_all(db, node, since({1: 0, 2: 250}))


def test_refilling_a_list_fetches_nothing(db, node):
    start(db, node, 1, (2, 100))
    node.requests.clear()
    with db.transaction():
        db("TRUNCATE watched")
        watch(db, (2, 100), 1, (3, 400))
    db("UPDATE watched SET address = address")
    wait_until(lambda: not db("TABLE reorg_guard.list_change"))
    assert_has_all(db, node, since({1: 0, 2: 100}))
    assert node.calls("eth_getLogs") == []

    # One of two entries of an address goes.
    watch(db, (1, 301))
    db("DELETE FROM watched WHERE from_height IS NULL")
    node.mine_with(of(1), of(2))
    assert_has_all(db, node, since({1: 0, 2: 100}))


@pytest.mark.slow
@pytest.mark.parametrize("has_history", [False, True], ids=["loaded", "still owed"])
def test_long_list_is_emptied(db, node, has_history):
    def fill():
        db("INSERT INTO watched SELECT '0x' || lpad(to_hex(n), 40, '0')"
           " FROM generate_series(100, 12000) n")

    start(db, node, 1, 2)
    if not has_history:
        fill()
        wait_until_done(db, node)
    db("SELECT reorg_stop_worker()")
    if has_history:
        fill()
    with db.transaction():
        db("TRUNCATE watched")
        watch(db, 1, 3)
    db("SELECT reorg_start_worker()")
    wait_until_done(db, node)
    node.mine_with(of(1), of(2), of(3))
    assert_has_all(db, node, lambda height, log: since({1: 0, 2: 0, 3: 0})(height, log) and (
        (height, log.address) != (301, address(2))))


@pytest.mark.slow
def test_entry_that_is_away_just_while_the_list_is_read(db, node):
    start(db, node, 1, 2)
    db("SELECT reorg_stop_worker()")
    wait_until(lambda: not db("SELECT 1 FROM pg_stat_activity WHERE datname = current_database()"
                              " AND backend_type = 'reorg_guard events'"))
    db("DELETE FROM watched WHERE address = %s", address(2))
    with db.another() as holder, holder.transaction():
        holder("SELECT 1 FROM reorg_guard.list_change FOR UPDATE")
        db("SELECT reorg_start_worker()")
        await_blocked(holder)
        watch(db, 2)
        db("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
           " AND datname = current_database()")
    node.mine_with(of(1), of(2))
    assert_has_all(db, node, since({1: 0, 2: 0}))


def load_children(db, tables=CHILDREN):
    with db.transaction():
        db(tables)
        load(db, "pairs", CREATED, addresses=[FACTORY])
        db("""SELECT reorg_guard_state_table('watched', 'c', 'pairs');
              CREATE TRIGGER enlist AFTER INSERT ON pairs
              FOR EACH ROW EXECUTE FUNCTION enlist()""")
        load(db, watch="watched", loader="pairs")
        db("""CREATE TRIGGER see AFTER INSERT ON pairs FOR EACH ROW EXECUTE FUNCTION see();
              CREATE TRIGGER see AFTER INSERT ON transfers FOR EACH ROW EXECUTE FUNCTION see()""")


def test_trigger_of_the_same_loader_makes_entries(db, node):
    node.emit(105, of(1), created(1), of(1), of(2))
    node.emit(295, created(2), of(2), of(1))
    follow(db, node)
    load_children(db)
    assert_has_all(db, node, since({1: 105, 2: 295}))
    node.mine_with(of(3), created(3), of(3))
    assert_has_all(db, node, since({1: 105, 2: 295, 3: 301}))
    assert db("SELECT block_number, log_index FROM seen ORDER BY place") == db(
        "SELECT block_number, log_index FROM pairs UNION ALL"
        " SELECT block_number, log_index FROM transfers ORDER BY 1, 2")

    node.blocks = node.blocks[:293]
    for _ in range(10):
        node.mine_with(of(1), of(2), of(3), branch="b")
    assert_has_all(db, node, since({1: 105}))
    node.mine_with(created(2), of(2), branch="b")
    assert_has_all(db, node, since({1: 105, 2: 303}))


@pytest.mark.slow
def test_trigger_makes_entries_for_the_next_batch(db, node):
    """A trigger that writes a state table cannot take any row late."""
    for number in range(10, 22):
        node.emit(number * 5 - 1, created(number))
        node.emit(number * 5, of(number))
    node.item_fault = lambda call: call["method"] == "eth_getLogs" and "toBlock" in (
        query := call["params"][0]) and int(query["toBlock"], 16) // 5 > int(
            query["fromBlock"], 16) // 5 and error(call, -32602)
    follow(db, node)
    with db.transaction():
        load_children(db, CHILDREN.replace("number) ON", "number + 1) ON"))
        db(BALANCES.replace("'transfers'", "'pairs'"))
    assert_has_all(db, node, since({number: number * 5 for number in range(10, 22)}))
    assert_balances_add_up(db)


@pytest.mark.slow
def test_event_table_as_a_list_with_heights(db, node):
    node.emit(110, created(0, factory=address(1)))
    follow(db, node)
    with db.transaction():
        load(db, "makers", CREATED)
        db("ALTER TABLE makers ADD from_height bigint GENERATED ALWAYS AS (block_number) STORED")
        load(db, watch="makers", loader="makers")
    assert_has_all(db, node, since({1: 110}))
    node.mine_with(of(2), created(0, factory=address(2)))
    assert_has_all(db, node, since({1: 110, 2: 301}))
    assert db.value("SELECT NOT is_called FROM reorg_guard.reloading_id_seq")


@pytest.mark.parametrize("loader", ["makers", "own"])
@pytest.mark.sampled
def test_reorg_that_takes_an_entry_takes_its_history(db, node, loader):
    """The list is an event table, whose contracts count from the start."""
    def announce(number):
        return created(0, factory=address(number))

    node.emit(100, announce(1))
    node.emit(298, announce(2))
    follow(db, node)
    with db.transaction():
        load(db, "makers", CREATED)
        load(db, watch="makers", loader=loader)
    wait_until(lambda: db("SELECT 1 FROM makers HAVING count(*) = 2"))
    assert_has_all(db, node, since({1: 0, 2: 0}))
    node.reorg(5, 6)
    assert_has_all(db, node, since({1: 0}))
    assert db.value("SELECT count(*) FROM reorg_retracted(NULL::transfers)") == 15
    assert problems(db) == {}
    node.mine_with(announce(3), of(3), branch="b")
    wait_until_level(db, node, "makers")
    assert_has_all(db, node, since({1: 0, 3: 0}))


def test_entry_that_comes_while_a_reload_lowers_the_floor(db, node):
    def has_block_100(query):
        return int(query.get("fromBlock", "fff"), 16) <= 100 <= int(query["toBlock"], 16)

    start(db, node, 1)
    db("DELETE FROM transfers WHERE block_number < 200")
    node.item_fault = lambda call: (
        call["method"] == "eth_getLogs" and has_block_100(call["params"][0])
        and error(call, -32000))
    db("SELECT reorg_reload('transfers', 0, 300)")
    wait_until(lambda: db("SELECT 1 FROM transfers WHERE block_number = 90"))
    watch(db, 2)
    wait_until(lambda: db("SELECT 1 FROM transfers WHERE address = %s", address(2)))
    node.heal()
    assert_has_all(db, node, since({1: 0, 2: 0}))


def hold_reload_at(db, node, height):
    def is_held(query):
        return (address(1) in query.get("address", [address(1)])
                and int(query.get("fromBlock", "fff"), 16) <= height <= int(query["toBlock"], 16))

    node.item_fault = lambda call: (
        call["method"] == "eth_getLogs" and is_held(call["params"][0]) and error(call, -32000))
    db("SELECT reorg_reload('transfers', 0, 300)")
    wait_until(lambda: progress(db).last_error)


@pytest.mark.slow
def test_reload_that_is_under_way_takes_up_a_new_entry(db, node):
    start(db, node, 1)
    hold_reload_at(db, node, 30)
    watch(db, (2, 100))
    wait_until(lambda: db("SELECT 1 FROM transfers WHERE address = %s AND value = 290", address(2)))
    db("DELETE FROM transfers WHERE block_number = 110; SELECT reorg_reload('transfers', 110, 110)")
    node.heal()
    assert_has_all(db, node, since({1: 0, 2: 100}))


@pytest.mark.slow
def test_reload_leaves_to_its_loader_what_that_loads_again(db, node):
    """The entry needs no history, so the reload does not read the list again."""
    start(db, node, 1)
    hold_reload_at(db, node, 30)
    with db.transaction():
        db("SELECT reorg_rewind('c', 'transfers', 100)")
        watch(db, (2, 150))
    wait_until(lambda: progress(db).position == 301)
    db("DELETE FROM transfers WHERE block_number = 170; SELECT reorg_reload('transfers', 170, 170)")
    node.heal()
    assert_has_all(db, node, since({1: 0, 2: 150}))


@pytest.mark.slow
def test_history_counts_no_row_again_that_a_trigger_kept_out(db, node):
    start(db, node)
    db("""CREATE TABLE sunk (value numeric);
          CREATE FUNCTION sink() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
              INSERT INTO public.sunk VALUES (NEW.value); RETURN NULL; END $$;
          CREATE TRIGGER sink BEFORE INSERT ON transfers FOR EACH ROW EXECUTE FUNCTION sink()""")
    watch(db, (1, 301))
    node.mine_with(of(1, 5))
    wait_until_done(db, node)
    db("UPDATE watched SET from_height = 300")
    wait_until(lambda: progress(db).last_error or not progress(db).waiting_on)
    assert db.column("TABLE sunk") == [5]
    assert "keeps out" in progress(db).last_error


def test_history_lowers_no_cut_and_reaches_a_mirror(db, node):
    start(db, node, 1)
    db("""SELECT reorg_add_cut('c', 'k', '{transfers}', lag => 0);
          CREATE TABLE copy (LIKE transfers); CREATE INDEX ON copy (block_number);
          SELECT reorg_add_mirror('c', 'k', 'transfers', 'copy')""")
    wait_until(lambda: rows(db, "copy") == rows(db))
    node.item_fault = lambda call: (
        call["method"] == "eth_getLogs" and int(call["params"][0].get("fromBlock", "fff"), 16) < 200
        and error(call, -32000))
    watch(db, (2, 100))
    wait_until(lambda: db("TABLE reorg_guard.reloading"))
    assert progress(db).waiting_on is not None
    node.mine_with(of(1), of(2))
    wait_until(lambda: db.value("SELECT height FROM reorg_cuts") == 301)
    assert db.value("SELECT count(*) FROM transfers_k WHERE block_number = 301") == 2

    node.heal()
    assert_has_all(db, node, since({1: 0, 2: 100}))
    wait_until(lambda: rows(db, "copy") == rows(db))
    assert db.value("SELECT falls FROM reorg_guard.cut") == 0
    assert db.one("SELECT min(to_height), max(changed_to) FROM reorg_setbacks") == (109, 290)
    assert problems(db) == {}


@pytest.mark.slow
def test_waiting_on_shows_the_history_that_is_left(db, node):
    start(db, node, 1)
    db("SELECT reorg_stop_worker()")
    assert progress(db).waiting_on is None
    watch(db, (2, 100))
    assert progress(db).waiting_on == "the worker, which does not run"
    db("""CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS $$ BEGIN
              PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END $$;
          CREATE TRIGGER gate AFTER INSERT ON transfers EXECUTE FUNCTION gate();
          SELECT pg_advisory_lock(1), reorg_start_worker()""")
    wait_until(lambda: progress(db).waiting_on == "the history of blocks 100 to 300")
    db("SELECT pg_advisory_unlock(1)")
    assert_has_all(db, node, since({1: 0, 2: 100}))


@pytest.mark.parametrize("how", ["disabled", "for a moment", "dropped", "rewritten"])
@pytest.mark.sampled
def test_entries_that_no_trigger_saw(db, node, how):
    start(db, node, 1, 5)
    name = db.value("SELECT min(tgname) FROM pg_trigger WHERE tgrelid = 'watched'::regclass")
    with db.transaction():
        db({"dropped": f"DROP TRIGGER {name} ON watched",
            "rewritten": "ALTER TABLE watched ALTER address TYPE text"
                         " USING replace(address, '5', '2')"}.get(
            how, f"ALTER TABLE watched DISABLE TRIGGER {name}"))
        if how != "rewritten":
            watch(db, 2)
        if how == "for a moment":
            db(f"ALTER TABLE watched ENABLE ALWAYS TRIGGER {name}")
    if how in ("disabled", "dropped"):
        wait_for_error(db, "reorg_alter_events")
        assert "events_failing" in problems(db)
        alter(db, watch="watched")
    node.mine_with(of(1), of(2))
    assert_has_all(db, node, since({1: 0, 2: 0}))
    assert problems(db) == {}


@pytest.mark.slow
def test_list_that_is_altered_through_its_parent(db, node):
    start(db, node, (1, 200), 5)
    db("CREATE TABLE lists (LIKE watched); ALTER TABLE watched INHERIT lists")
    wait_until_done(db, node)
    db("ALTER TABLE lists ALTER address TYPE text USING replace(address, '5', '2')")
    assert_has_all(db, node, since({1: 200, 2: 0}))
    db("ALTER TABLE lists RENAME from_height TO joined_at")
    assert_has_all(db, node, since({1: 0, 2: 0}))


def test_no_role_learns_or_adds_the_entries_of_another(db, node):
    start(db, node, 1)
    role = f"rival_{db.name}"
    db(f"""CREATE ROLE {role} LOGIN; GRANT CREATE ON SCHEMA public TO {role};
           SELECT reorg_grant('{role}', 'loader')""")
    with db.another(role) as rival:
        for grant in ("TRIGGER", "SELECT"):
            db(f"REVOKE ALL ON watched FROM {role}; GRANT {grant} ON watched TO {role}")
            with fails_with("42501"):
                load(rival, "theirs", watch="watched")
        with fails_with("42501"):
            rival("TABLE reorg_guard.list_change")
        add_list(rival, name="own")
        with fails_with("42501"):
            alter(rival, watch="own")

        # A copy of the trigger on another table does nothing.
        rival(db.value("SELECT pg_get_triggerdef(min(oid)) FROM pg_trigger WHERE tgrelid ="
                       " 'watched'::regclass").replace("public.watched", "own"))
        watch(rival, 2, name="own")
        assert db("TABLE reorg_guard.list_change") == []

        # Row security would hide entries, and a right that is revoked ends the loading.
        db(f"GRANT TRIGGER ON watched TO {role}; ALTER TABLE watched ENABLE ROW LEVEL SECURITY")
        with fails_with("42501"):
            load(rival, "theirs", watch="watched")
        db("ALTER TABLE watched DISABLE ROW LEVEL SECURITY")
        load(rival, "theirs", watch="watched")
        assert_has_all(db, node, since({1: 0}), "theirs")
        db(f"REVOKE SELECT ON watched FROM {role}; GRANT INSERT ON watched TO {role}")
        watch(rival, 3)
        wait_for_error(db, "permission denied", "theirs")
        wait_until(lambda: rows(db) == node.transfers(since({1: 0, 3: 0})))
        assert rows(db, "theirs") == node.transfers(since({1: 0}))


@pytest.mark.slow
def test_dump_and_restore(db, node):
    start(db, node, 1)
    db("SELECT reorg_stop_worker()")
    watch(db, (2, 100))
    dump = db.cluster.home / f"{db.name}.dump"
    db.cluster.run("pg_dump", "-Fc", "-f", dump, db.name)
    copy = db.cluster.create_database(f"{db.name}_copy", extension=False)
    try:
        db.cluster.run("pg_restore", "--exit-on-error", "-d", copy.name, dump)
        assert copy.column("SELECT kind FROM reorg_guard.list_change") == ["a"]
        watch(copy, (3, 200))
        copy("SELECT reorg_start_worker()")
        node.mine_with(of(1), of(2), of(3))
        assert_has_all(copy, node, since({1: 0, 2: 100, 3: 200}))
        assert problems(copy) == {}
    finally:
        db.cluster.drop_database(copy.name)


def test_restore_over_a_list_and_a_source_that_are_dropped_first(db, node):
    follow(db, node, start=False)
    add_list(db, 1)
    load(db, watch="watched")
    db("SELECT reorg_load_calls('coins', 'transfers', '{decimals() returns (uint8)}')")
    dump = db.cluster.home / f"{db.name}.dump"
    db.cluster.run("pg_dump", "-Fc", "-f", dump, db.name)
    db.cluster.run("pg_restore", "--clean", "--exit-on-error", "-d", db.name, dump)
    assert len(db("TABLE watched")) == 1 and len(db("TABLE reorg_event_tables")) == 2


@pytest.mark.slow
def test_list_that_is_too_long_to_send(db, node):
    """A node would not find a topic with stray bits, so none counts, however it is fetched."""
    start(db, node, 7, watch_on=["to"], addresses=[TOKEN])
    watch(db, *range(100, 1300))
    wait_until_done(db, node)
    node.mine_with(Log(TOKEN, [TRANSFER_TOPIC, word(1), word(2**200 + 7)], word(1)),
                   transfer(2, receiver=7), transfer(3, receiver=1299), transfer(4, receiver=8))
    wait_until_done(db, node)
    assert [row.value for row in rows(db)] == [2, 3]


@pytest.mark.slow
def test_sessions_add_entries_during_a_backfill(db, node):
    numbers = range(100, 160)
    for height in range(1, 301, 13):
        node.emit(height, *map(of, numbers))
    follow(db, node)
    add_list(db)

    def add(share):
        with db.another() as session:
            for number in numbers[share::3]:
                watch(session, (number, number))
                node.wait_for_polls(1)

    with ThreadPoolExecutor() as pool:
        adders = [pool.submit(add, share) for share in range(3)]
        load(db, watch="watched")
        for _ in range(5):
            node.mine_with(*map(of, numbers))
            node.wait_for_polls(2)
        for adder in adders:
            adder.result()
    assert_has_all(db, node, since({number: number for number in numbers}))


@pytest.mark.slow
def test_locked_list_stops_no_loading(db, node):
    start(db, node, 1)
    with db.another() as other, other.transaction():
        other("TRUNCATE watched")
        node.mine_with(of(1), of(2))
        assert_has_all(db, node, since({1: 0}))
        watch(other, 1, 2)
    assert_has_all(db, node, since({1: 0, 2: 0}))


@pytest.mark.slow
def test_list_that_another_program_loads_and_a_reorg_thins(db, node):
    """One address has a second entry, which stays."""
    follow(db, node)
    wait_until(lambda: db.status().tip_height == 300)
    db("""CREATE TABLE watched (address text, from_height int, block_number int, block_hash text);
          CREATE INDEX ON watched (block_number); SELECT reorg_guard_table('watched', 'c')""")
    for number, height, found in (1, 0, 300), (2, 0, 300), (2, 200, 290):
        db("INSERT INTO watched VALUES (%s, %s, %s, %s)", address(number), height, found,
           node.block_hash(found))
    load(db, watch="watched", binary_hashes=True)
    wait_until_done(db, node)
    assert len(rows(db)) == 30
    node.reorg(1, 2)
    wait_until_done(db, node)
    assert db("SELECT block_number, get_byte(address, 19) FROM transfers ORDER BY 1") == [
        (height, 2) for height in range(210, 300, 20)]


@pytest.mark.slow
def test_reorg_takes_an_entry_whose_rows_a_state_table_has_counted(db, node):
    node.emit(298, created(1))
    node.emit(299, of(1))
    follow(db, node)
    with db.transaction():
        load_children(db)
        db(BALANCES.replace("'transfers'", "'pairs'"))
    wait_until_done(db, node)
    for turn in range(3):
        node.mine_with(created(20 + turn), of(20 + turn))
        wait_until_done(db, node)
        node.blocks = node.blocks[:-1]
        for _ in range(2):
            node.mine_with(of(1), of(20 + turn), branch="b")
        assert_has_all(db, node, since({1: 298}))
        assert_balances_add_up(db)
    db("SELECT reorg_rewind('c', 'pairs', 295)")
    assert_has_all(db, node, since({1: 298}))
    assert_balances_add_up(db)
    assert problems(db) == {}

"""A table that is locked, remote or failing holds up no header, and no other table."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from support.database import await_blocked, fails_with, wait_until
from support.following import Followed
from support.mock_node import MockEvm

pytestmark = pytest.mark.sampled

CANONICAL = "SELECT height, hash FROM reorg_blocks WHERE chain = 'c' AND status = 'canonical'"
STOP = """CREATE FUNCTION stop() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {}; END $$;
          CREATE TRIGGER stop BEFORE DELETE ON a FOR EACH ROW EXECUTE FUNCTION stop()"""


@pytest.fixture
def node():
    with MockEvm(20) as running:
        yield running


@pytest.fixture
def followed(db, node):
    """Loaders a and b have a table each, and a has a state table too. All are at height 20."""
    followed = Followed(db, node, settings="lag => 0", start_height=0)
    wait_until(lambda: followed.lineage() == followed.node_chain(), "the headers")
    for name in "ab":
        db(f"""SELECT reorg_add_loader('c', '{name}', 0);
               CREATE TABLE {name} (height int, block_hash text, PRIMARY KEY (height, block_hash));
               SELECT reorg_guard_table('{name}', 'c', loader => '{name}')""")
    db("""CREATE TABLE total (id int PRIMARY KEY, blocks int); INSERT INTO total VALUES (1, 0);
          SELECT reorg_guard_state_table('total', 'c', 'a');
          SELECT reorg_add_cut('c', 'k', '{a, total}')""")
    followed.load()
    catch_up(db, "a")
    catch_up(db, "b")
    db("SELECT reorg_settle()")
    return followed


def write_block(db, loader, height, hash):
    db("SELECT reorg_advance('c', %s, %s, %s, %s::text)", loader, height, height, hash)
    db(f"INSERT INTO {loader} VALUES (%s, %s)", height, hash)
    if loader == "a":
        db("UPDATE total SET blocks = blocks + 1")


def catch_up(db, loader):
    position = db.value("SELECT reorg_resume('c', %s)", loader)
    for height, hash in db(f"{CANONICAL} AND height >= %s ORDER BY 1", position):
        with db.transaction():
            write_block(db, loader, height, hash)


def replace_eight(followed):
    followed.node.reorg(8, 9)
    followed.wait_for(tip_height=21, tip_hash=followed.node.block_hash(21))
    followed.db("SELECT reorg_acknowledge('c')")


def troubles(db):
    return db("SELECT problem, split_part(subject, '.', 2) FROM reorg_health('c')"
              " WHERE problem <> 'rows_missing'")


def assert_a_is_held(followed):
    db, kept = followed.db, dict(list(followed.node_chain().items())[:13])
    assert followed.histogram() == {8: 1}
    assert len(db("TABLE a")) >= 21
    assert dict(db("TABLE a_final")) == dict(db("TABLE a_k")) == kept
    assert db("TABLE total_final") == db("TABLE total_k") == [(1, 13)]
    assert db.value("SELECT reorg_resume('c', 'a')") == 13

    catch_up(db, "b")
    assert dict(db("TABLE b")) == followed.node_chain()


def assert_a_catches_up(followed):
    db = followed.db
    for loader in "ab":
        catch_up(db, loader)
    followed.load()
    assert dict(db("TABLE a")) == dict(db("TABLE a_final")) == followed.node_chain()
    assert db.value("SELECT blocks FROM total") == len(followed.node_chain())
    wait_until(lambda: followed.status().state == "ok", "the state to be ok")
    assert db.value("SELECT height FROM reorg_settle()") == followed.node.height()


@pytest.mark.parametrize("lock, table", [
    ("CREATE INDEX ON a (block_hash)", "a"), ("LOCK total IN SHARE MODE", "total"),
    ("SELECT FROM a WHERE height = 15 FOR UPDATE", "a")], ids=["index", "state", "row"])
def test_a_loader_waits_for_its_table_and_all_else_goes_on(db, followed, lock, table):
    with db.another() as user, user.transaction():
        user(lock)
        replace_eight(followed)
        assert_a_is_held(followed)
        assert troubles(db) == [("table_locked", table)]
        assert f"pid {user.connection.info.backend_pid}" in followed.status().reason
        with fails_with("55000", "yet to retract"):
            db("SELECT reorg_as_of(NULL::total, %s::text)", followed.node.block_hash(5))
    wait_until(lambda: len(db("TABLE a")) == 13, "upkeep to release it")
    assert db.value("SELECT corrected FROM reorg_tables WHERE tbl = 'a'::regclass") == 8
    assert_a_catches_up(followed)


def test_a_loader_waits_without_the_chain_and_needs_no_upkeep(db, followed):
    with db.another() as user, db.another() as loader, ThreadPoolExecutor() as pool:
        with user.transaction():
            user("LOCK a IN SHARE MODE")
            replace_eight(followed)
            loaded = pool.submit(catch_up, loader, "a")
            await_blocked(user)
            followed.node.mine()
            followed.wait_for(tip_height=22)
            db("SELECT reorg_stop_worker()")
        loaded.result()
    db("SELECT reorg_start_worker()")
    assert_a_catches_up(followed)


def test_a_loader_that_records_its_header_is_told_to_try_again(db, followed):
    call = "SELECT reorg_record_and_advance('c', 'a', 13, 13, %s::text, %s::text)"
    with db.another() as user, user.transaction():
        user("LOCK a IN SHARE MODE")
        replace_eight(followed)
        db("SELECT reorg_stop_worker()")
        hashes = followed.node.block_hash(13), followed.node.block_hash(12)
        with fails_with("40001", "yet to retract"):
            db(call, *hashes)
    assert db.value(call, *hashes) == 14
    assert db.value("SELECT max(height) FROM a") == 12


def test_a_deeper_reorg_comes_while_it_waits(db, followed):
    with db.another() as user, user.transaction():
        user("LOCK a IN SHARE MODE")
        replace_eight(followed)
        followed.node.reorg(12, 13, branch="c")
        followed.wait_for(tip_height=22, tip_hash=followed.node.block_hash(22))
        assert db.value("SELECT max(height) FROM a_final") == 9
    db("SELECT reorg_acknowledge('c')")
    assert_a_catches_up(followed)


def test_a_batch_of_the_old_branch_commits_after_the_reorg(db, followed):
    followed.node.mine()
    followed.wait_for_tip()
    with db.another() as loader, loader.transaction():
        write_block(loader, "a", 21, followed.node.block_hash(21))
        followed.node.reorg(9, 10)
        followed.wait_for(tip_height=22, tip_hash=followed.node.block_hash(22))
        assert f"pid {loader.connection.info.backend_pid}" in followed.status().reason
    assert db.value("SELECT max(height) FROM a_final") == 12
    with fails_with("40001"):
        write_block(db, "a", 22, followed.node.block_hash(22))
    db("SELECT reorg_acknowledge('c')")
    assert_a_catches_up(followed)


def test_a_loss_is_reported_while_a_loader_with_no_orphans_waits(db, followed):
    followed.node.mine(10)
    followed.wait_for_tip()
    with db.another() as loader, loader.transaction():
        write_block(loader, "a", 21, followed.node.block_hash(21))
        followed.node.reorg(2, 3)
        followed.wait_for(tip_height=31, tip_hash=followed.node.block_hash(31))
        db("SELECT reorg_acknowledge('c')")
        assert db.value("SELECT pending FROM reorg_tables WHERE tbl = 'a'::regclass")
        assert troubles(db) == []
        db("DELETE FROM a WHERE height = 5")
        assert troubles(db) == [("rows_lost", "a")]


@pytest.mark.parametrize("body, problem", [
    ("RAISE 'no'", "deletes_failing"), ("PERFORM pg_sleep(3600)", "table_locked"),
    ("LOOP END LOOP", "table_locked")], ids=["fails", "sleeps", "spins"])
def test_a_delete_trigger_that_does_not_return(db, followed, body, problem):
    db(STOP.format(body))
    replace_eight(followed)
    assert_a_is_held(followed)
    assert troubles(db) == [(problem, "a")]
    with pytest.raises(psycopg.Error):
        catch_up(db, "a")
    db("DROP TRIGGER stop ON a")
    assert_a_catches_up(followed)


def test_a_parent_waits_with_its_child(db, followed):
    db("""CREATE TABLE child (height int, block_hash text,
                              FOREIGN KEY (height, block_hash) REFERENCES a);
          INSERT INTO child TABLE a; SELECT reorg_guard_table('child', 'c')""")
    with db.another() as user, user.transaction():
        user("LOCK child IN SHARE MODE")
        replace_eight(followed)
        assert_a_is_held(followed)
        assert db.value("SELECT max(height) FROM child_final") == 12
        assert ("table_locked", "child") in troubles(db)
    catch_up(db, "a")
    db("INSERT INTO child TABLE a EXCEPT TABLE child")
    assert_a_catches_up(followed)
    assert dict(db("TABLE child")) == followed.node_chain()


def test_the_error_of_another_loaders_state_table_ends_with_the_wait(db, followed):
    error = "SELECT last_error FROM reorg_tables WHERE tbl = 'tally'::regclass"
    db("""SELECT reorg_add_loader('c', 'd', 0);
          CREATE TABLE d (height int, block_hash text,
                          FOREIGN KEY (height, block_hash) REFERENCES a);
          CREATE TABLE tally (id int PRIMARY KEY, blocks int); INSERT INTO tally VALUES (1, 0);
          SELECT reorg_guard_table('d', 'c', loader => 'd');
          SELECT reorg_guard_state_table('tally', 'c', 'd')""")
    with db.another() as late, late.transaction():
        with db.another() as user, user.transaction():
            user("LOCK a IN SHARE MODE")
            replace_eight(followed)
            with db.transaction():
                db("SELECT reorg_advance('c', 'd', 0, 21, %s::text)", followed.node.block_hash(21))
                db("UPDATE tally SET blocks = 22")
            late("LOCK tally IN SHARE MODE")
        wait_until(lambda: db.value(error), "upkeep to meet the second lock")
    wait_until(lambda: len(db("TABLE a")) == 13, "upkeep to release it")
    assert db.value(error) is None
    assert troubles(db) == []


@pytest.mark.parametrize("columns", ["height int", "height int, block_hash text"])
def test_a_locked_table_with_no_loader(db, node, columns):
    followed = Followed(db, node, settings="lag => 0", start_height=0)
    wait_until(lambda: followed.lineage() == followed.node_chain(), "the headers")
    db(f"CREATE TABLE t ({columns});"
       "SELECT reorg_guard_table('t', 'c', 'height', allow => '{no_hash}');"
       "SELECT reorg_add_cut('c', 'k', '{t}')")
    db(f"INSERT INTO t SELECT {'height, hash' if 'hash' in columns else 'height'}"
       f" FROM ({CANONICAL}) blocks; SELECT reorg_settle()")
    with db.another() as user, user.transaction():
        user("LOCK t IN SHARE MODE")
        replace_eight(followed)
        assert db.value("SELECT height FROM reorg_settle()") == 12
        assert db.value("SELECT max(height) FROM t_final") == 12
        assert troubles(db)[0] == ("table_locked", "t")
    wait_until(lambda: len(db("TABLE t")) == 13, "upkeep to retract them")
    assert db.column("SELECT DISTINCT generate_series(from_height, to_height) FROM reorg_missing()"
                     " WHERE tbl = 't'::regclass ORDER BY 1") == list(range(13, 22))


@pytest.mark.parametrize("mode", ["ACCESS EXCLUSIVE", "SHARE"])
def test_a_table_that_is_locked_on_its_shard(db, cluster, followed, mode):
    """Case 84."""
    shard = cluster.create_database(f"{db.name}_shard", extension=False)
    shard("CREATE TABLE far (height int, block_hash text)")
    db(f"""CREATE EXTENSION postgres_fdw;
           CREATE SERVER shard FOREIGN DATA WRAPPER postgres_fdw OPTIONS (dbname '{shard.name}',
               host '{db.connection.info.host}', port '{db.connection.info.port}');
           CREATE USER MAPPING FOR CURRENT_USER SERVER shard OPTIONS (user '{db.user}');
           CREATE TABLE t (height int, block_hash text) PARTITION BY RANGE (height);
           CREATE FOREIGN TABLE far PARTITION OF t DEFAULT SERVER shard;
           SELECT reorg_guard_table('t', 'c'); INSERT INTO t {CANONICAL}""")
    with MockEvm(5) as other_node:
        other = Followed(db, other_node, chain="d")
        with shard.transaction():
            shard(f"LOCK far IN {mode} MODE")
            replace_eight(followed)
            assert followed.wait_for_problem("table_locked", "shard").subject == "public.t"
            catch_up(db, "a")
            for each in followed, other:
                each.node.mine()
                each.wait_for(tip_height=each.node.height())
            assert troubles(db) == [("table_locked", "t")]
        wait_until(lambda: len(shard("TABLE far")) == 13, "the sweep", seconds=90)
    assert "table_locked" not in dict(troubles(db))
    db("SELECT reorg_stop_worker()")
    db.reconnect()
    shard.close()
    cluster.drop_database(shard.name)

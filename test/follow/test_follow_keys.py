"""Keys to nodes stay in their database, and so do the worker and the settings."""

import pytest

from support.cluster import Cluster
from support.database import fails_with, wait_until
from support.following import Followed
from support.mock_node import MockEvm
from whole.setups import problems

KEY = "k3y" * 1000
SETTINGS = "SELECT quorum, start_height, use_finality FROM reorg_guard.follower"


@pytest.fixture
def node():
    with MockEvm() as running:
        yield running


@pytest.fixture
def own():
    with Cluster(wal_level="logical") as server:
        yield server.create_database("own")


def follow_with_keys(db, node):
    db("SELECT reorg_add_chain('c'), reorg_follow('c', %s, http_headers => ARRAY[%s],"
       " poll => '20 ms')", f"{node.url}/{KEY}", f"X-Key: {KEY}")


def next_request(node):
    node.wait_for_polls()
    return node.requests[-1]


def assert_keys_are_sent(node):
    request = next_request(node)
    assert (request.path, request.headers["X-Key"]) == (f"/{KEY}", KEY)


def restored_copy(db):
    script = db.cluster.run("pg_dump", db.name).stdout
    assert "k3y" not in script
    copy = db.cluster.create_database("copy", extension=False)
    db.cluster.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", copy.name, input=script)
    return copy


def test_a_restore_asks_for_the_keys_and_starts_no_worker(own, node):
    """Case 99."""
    follow_with_keys(own, node)
    assert_keys_are_sent(node)
    own("SELECT reorg_stop_worker()")
    copy = restored_copy(own)
    own.cluster.restart(shared_preload_libraries="reorg_guard")
    copy.reconnect()
    statement = problems(copy)["secrets_missing"].fix.rpartition("-- ")[2]
    copy(statement.replace("https://...", f"{node.url}/{KEY}").replace("...", f"X-Key: {KEY}"))
    assert list(problems(copy)) == ["worker_stopped"] and copy.status().worker_pid is None
    copy(problems(copy)["worker_stopped"].fix)
    assert_keys_are_sent(node)


def test_a_bare_address_is_dumped(own, node):
    Followed(own, node).wait_for_tip()
    assert "secrets_missing" not in problems(restored_copy(own))


def test_no_reader_of_all_data_and_no_publication_gets_them(own, node):
    own("CREATE PUBLICATION everything FOR ALL TABLES;"
        "CREATE ROLE auditor LOGIN IN ROLE pg_read_all_data, pg_monitor")
    own("SELECT pg_create_logical_replication_slot('tap', 'pgoutput') AS tap,"
        " pg_create_logical_replication_slot('all', 'test_decoding')")
    for _ in range(3):
        own("SELECT reorg_drop_chain(chain) FROM reorg_status")
        follow_with_keys(own, node)
    own("ANALYZE")
    sent = own.column("SELECT data FROM pg_logical_slot_get_binary_changes('tap', NULL, NULL,"
                      " 'proto_version', '1', 'publication_names', 'everything')")
    sent += own.column("SELECT data FROM pg_logical_slot_get_binary_changes('all', NULL, NULL)")
    assert b"main" in b"".join(sent) and b"k3y" not in b"".join(sent)

    auditor = own.another("auditor")
    for table in own.column("SELECT oid::regclass::text FROM pg_class WHERE relkind IN ('r', 't')"
                            " OR relname ~ '^reorg_' AND relkind = 'v'"):
        seen = str(auditor(f"SELECT ROW(t.*)::text FROM {table} t"))
        assert "k3y" not in seen and b"k3y".hex() not in seen, table
    own.cluster.run("pg_dump", "--username", "auditor", own.name)


def test_a_physical_backup_goes_on_with_them(own, node):
    follow_with_keys(own, node)
    wait_until(lambda: own.status().last_pass)
    with Cluster(initdb=False) as server:
        own.cluster.run("pg_basebackup", "--pgdata", server.data, "--checkpoint=fast", "--no-sync")
        own("SELECT reorg_stop_worker()")
        server.start()
        server.connect(own.name).status()
        assert_keys_are_sent(node)


@pytest.mark.parametrize("stopped", [False, True])
def test_the_worker_returns_after_a_restart_unless_it_was_stopped(own, node, stopped):
    """Case 98."""
    follow_with_keys(own, node)
    wait_until(lambda: own.status().last_pass)
    own("SELECT reorg_stop_worker() WHERE %s", stopped)
    own.cluster.restart("immediate")
    own.reconnect()
    own.status()
    own("SELECT reorg_follow('c')" if stopped else "SELECT")
    assert (own.status().worker_pid is None) == stopped


def test_a_narrow_read_that_is_rolled_back_brings_the_worker_back(own, node):
    follow_with_keys(own, node)
    wait_until(lambda: own.status().last_pass)
    own.cluster.restart()
    own.reconnect()
    own("BEGIN; SELECT tip_height FROM reorg_status; ROLLBACK")
    node.wait_for_polls()


def test_a_clone_starts_no_worker(own, node):
    follow_with_keys(own, node)
    wait_until(lambda: own.status().last_pass)
    own.close()
    clone = own.cluster.create_database("clone", template="own")
    clone("SELECT reorg_follow('c')")
    assert clone.status().worker_pid is None and "no worker" in clone.notices[-1]


def test_following_again_keeps_what_is_left_out(db, node):
    """Case 98."""
    follow_with_keys(db, node)
    db("SELECT reorg_follow('c', start_height => 3, use_finality => false, quorum => 2)")
    db("SELECT reorg_follow('c', %s)", f"{node.url}/new")
    wait_until(lambda: node.requests[-1:] and node.requests[-1].path == "/new", "the new URL")
    assert db(SETTINGS) == [(2, 3, False)]
    request = next_request(node)
    assert (request.path, request.headers["X-Key"]) == ("/new", KEY)

    db("SELECT reorg_alter_follow('c', reset => '{quorum, start_height, http_headers}')")
    assert db(SETTINGS) == [(1, None, False)]
    wait_until(lambda: "X-Key" not in node.requests[-1].headers, "the header to go")
    with fails_with("22023"):
        db("SELECT reorg_alter_follow('c', reset => '{url}')")


def test_a_new_host_gets_no_headers_and_no_cookie(db, node):
    cookie = db.cluster.home / f"{db.name}.cookie"
    cookie.write_text("me:pass")
    follow_with_keys(db, node)
    db("SELECT reorg_follow('c', cookie_file => %s)", str(cookie))
    wait_until(lambda: "Authorization" in next_request(node).headers, "the cookie")
    with MockEvm() as other:
        db("SELECT reorg_follow('c', %s)", other.url)
        assert not {"X-Key", "Authorization"} & set(next_request(other).headers)


@pytest.mark.parametrize("form", ["{}", "{}\n", "\ufeff{}\r\n", "\n  {} \t\n\n"])
def test_the_url_can_be_in_a_file(db, node, form):
    path = db.cluster.home / f"{db.name}.url"
    followed = Followed(db, node, start=False)
    db("SELECT reorg_follow('c', url_file => %s, poll => '20 ms')", str(path))
    followed.wait_for_error("URL file")
    path.write_bytes(form.format(f"{node.url}/first").encode())
    followed.wait_for_tip()
    assert node.requests[-1].path == "/first"
    path.write_text(f"{node.url}/second")
    wait_until(lambda: node.requests[-1].path == "/second")

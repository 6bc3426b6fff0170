"""URLs and tokens show nowhere, and only those with the right may set them."""

import base64
import uuid
from datetime import timedelta

import psycopg
import pytest

from support.database import fails_with
from support.following import Followed, call_follow
from support.mock_node import CLOSE, HANG, MockEvm, Reply, calls_of, error

pytestmark = pytest.mark.sampled


@pytest.fixture
def secret():
    return uuid.uuid4().hex


@pytest.fixture
def node():
    with MockEvm() as running:
        yield running


@pytest.fixture
def user(db):
    """A connection of a new role with no rights."""
    name = f"{db.name}_follow_user"
    db(f"CREATE ROLE {name} LOGIN")
    with db.another(name) as connection:
        yield connection


def all_that_is_visible(user):
    readable = user.column(
        "SELECT c.oid::regclass::text FROM pg_class c"
        " WHERE relkind IN ('r', 'v') AND has_table_privilege(c.oid, 'SELECT')"
        " AND has_schema_privilege(relnamespace, 'USAGE')"
        " AND (relnamespace::regnamespace::text IN ('public', 'reorg_guard')"
        "      OR relname IN ('pg_stats', 'pg_stat_activity'))")
    assert "reorg_status" in readable
    return str([user(f"SELECT t::text FROM {source} t")
                for source in [*readable, "reorg_metrics()"]])


def test_failures_reveal_nothing(db, user, node, secret):
    url = node.url.replace("//", f"//me:{secret}@") + f"/{secret}?key={secret}"
    followed = Followed(db, node, start=False)
    echoes = {
        "-32000": lambda body: Reply(error(None, -32000, f"bad key {secret}")),
        "malformed": lambda body: Reply([{"id": call["id"], "result": url}
                                         for call in calls_of(body)]),
        "not valid JSON": lambda body: Reply(f"{{{secret}".encode()),
        "403": lambda body: Reply(url.encode(), 403),
        "301": lambda body: Reply(b"", 301, {"Location": url}),
        "request failed": lambda body: CLOSE,
        "timed out": lambda body: HANG,
    }
    shown = ""
    for words, node.fault in echoes.items():
        followed.follow(url, http_headers=[f"X-Token: {secret}"],
                        timeout=timedelta(seconds=0.2 if words == "timed out" else 10))
        followed.wait_for_error(words)
        db("ANALYZE reorg_guard.endpoint")
        shown += all_that_is_visible(user)

    # A URL that passes reorg_follow, and that libcurl cannot parse.
    followed.follow(f"http://127.0.0.1:{secret}x/")
    followed.wait_for_error("URL")
    shown += all_that_is_visible(user) + db.cluster.log() + str(db.notices)
    assert "following chain" in shown
    for spelling in secret, base64.b64encode(f"me:{secret}".encode()).decode(), node.url:
        assert spelling not in shown


@pytest.mark.parametrize("arguments", [
    "'c', 'ws://127.0.0.1:{port}/{secret}'",
    "'c', '{url} '",
    "'nowhere', '{url}'",
    "'{url}', 'c'",
    "'127.0.0.1:{port}/{secret}', 'c'",
    "'c', 'evm', '{url}'",
    "'c', '{url}', 'cometbft'",
    "'c', '{url}', start_height => -1",
    "'c', '{url}', poll => '0'",
    "'c', '{url}', timeout => '0'",
    "'c', '{url}', batch_size => 0",
    "'c', '{url}', http_headers => ARRAY['Bearer {secret}']",
    "'c', '{url}', http_headers => ARRAY[E'A: {secret}\\r\\nB: b']",
    "'c', '{url}', http_headers => ARRAY[NULL]",
])
def test_refused_arguments_reveal_nothing(db, node, secret, arguments):
    db("SELECT reorg_add_chain('c', lag => 0)")
    with pytest.raises(psycopg.Error) as caught:
        db("SELECT reorg_follow(" + arguments.format(
            url=f"{node.url}/{secret}", port=node.server.server_port, secret=secret) + ")")
    report = caught.value.diag
    assert caught.value.sqlstate[:2] in ("22", "42")
    assert secret not in f"{caught.value} {report.message_hint} {report.context}"
    assert secret not in db.cluster.log()
    assert db.status().followed_by is None


@pytest.mark.parametrize("level", [None, "loader", "admin"])
def test_other_levels_cannot_set_a_url(db, user, node, level):
    db("SELECT reorg_add_chain('c', lag => 0)")
    if level:
        db("SELECT reorg_grant(%s, %s)", user.user, level)
    with fails_with("42501"):
        call_follow(user, "c", node.url)


def test_explicit_grant(db, user, node, secret):
    followed = Followed(db, node, start=False)
    db("SELECT reorg_grant(%s, 'follow'), reorg_start_worker()", user.user)
    call_follow(user, "c", f"{node.url}/{secret}")
    followed.wait_for_tip()
    assert secret not in all_that_is_visible(user)
    with fails_with("42501"):
        user("SELECT url FROM reorg_guard.endpoint")

    db("SELECT reorg_revoke(%s)", user.user)
    with fails_with("42501"):
        call_follow(user, "c", node.url)
    with fails_with("42501"):
        user("SELECT reorg_unfollow('c')")


@pytest.mark.parametrize("option", ["cookie_file", "ca_file"])
def test_naming_a_file_needs_the_right_to_read_it(db, user, node, option):
    file = {option: str(db.cluster.home / "absent")}
    db("SELECT reorg_add_chain('c', lag => 0), reorg_grant(%s, 'follow')", user.user)
    with fails_with("42501", "file"):
        call_follow(user, "c", node.url, **file)
    db(f"GRANT pg_read_server_files TO {user.user}")
    call_follow(user, "c", node.url, **file)
    assert db.status().followed_by == "evm"

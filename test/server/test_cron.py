"""reorg_schedule() with the real pg_cron, and the hints that stand in for it."""

import pytest

from support.cluster import Cluster, has_extension
from support.database import fails_with, wait_until
from support.sample import guard_deferred_table, heights, replace_top_two
from whole.setups import add_chain, problems

needs_cron = pytest.mark.skipif(not has_extension("pg_cron"), reason="pg_cron is not installed")

# Jobs then need no TCP connection.
IN_WORKERS = {"cron.use_background_workers": "on"}


def hint_of(db, statement="SELECT reorg_schedule()"):
    with fails_with("55000", "pg_cron") as caught:
        db(statement)
    return caught.value.diag.message_hint


@pytest.fixture(scope="module")
def cron_cluster():
    with Cluster(shared_preload_libraries="pg_cron", listen_addresses="127.0.0.1",
                 **{"cron.host": "127.0.0.1"}) as own:
        own.connect()("CREATE EXTENSION pg_cron; CREATE EXTENSION reorg_guard")
        yield own


@pytest.fixture
def home(cron_cluster):
    """The database where pg_cron lives."""
    with cron_cluster.connect() as database:
        yield database
        database("SELECT cron.unschedule(jobid) FROM cron.job")


def jobs(home):
    return home("SELECT jobid, schedule, database, username FROM cron.job ORDER BY 1")


def test_without_pg_cron_the_hint_preloads_it(db):
    assert hint_of(db) == "ALTER SYSTEM SET shared_preload_libraries = 'pg_cron';"


@needs_cron
def test_pasting_each_hint_leads_to_a_job():
    with Cluster(shared_preload_libraries="reorg_guard") as server:
        db = server.connect()
        db("CREATE EXTENSION reorg_guard")
        db(hint_of(db))
        server.restart()
        db.reconnect()
        assert db.value("SHOW shared_preload_libraries") == "reorg_guard, pg_cron"
        db(hint_of(db))
        job = db.value("SELECT reorg_schedule()")
        assert jobs(db) == [(job, "* * * * *", "postgres", "postgres")]


@needs_cron
def test_scheduling_again_changes_the_one_job(home):
    job = home.value("SELECT reorg_schedule()")
    assert home.value("SELECT reorg_schedule('*/5 * * * *')") == job
    with fails_with("22023", "invalid schedule"):
        home("SELECT reorg_schedule('often')")
    assert jobs(home) == [(job, "*/5 * * * *", "postgres", "postgres")]


@needs_cron
def test_unschedule_removes_only_our_job(home):
    other = home.value("SELECT cron.schedule('other', '0 0 1 1 *', 'SELECT 1')")
    home("SELECT reorg_schedule()")
    assert home.value("SELECT reorg_unschedule()") is True
    assert home.value("SELECT reorg_unschedule()") is False
    assert [job.jobid for job in jobs(home)] == [other]


@needs_cron
def test_an_admin_schedules_as_itself(home):
    home("CREATE ROLE keeper LOGIN; GRANT USAGE ON SCHEMA cron TO keeper")
    keeper = home.another("keeper")
    with fails_with("42501"):
        keeper("SELECT reorg_schedule()")
    home("SELECT reorg_grant('keeper', 'admin')")
    keeper("SELECT reorg_schedule()")
    assert [job.username for job in jobs(home)] == ["keeper"]
    assert keeper.value("SELECT reorg_unschedule()") is True


@needs_cron
def test_databases_with_similar_long_names_get_a_job_each(home):
    names = ["x" * 60 + suffix for suffix in "ab"]
    for name in names:
        home(hint_of(home.cluster.create_database(name)))
    assert [job.database for job in jobs(home)] == names


@needs_cron
def test_real_jobs_retract_here_and_in_another_database(home):
    """pg_cron starts jobs on the minute, so this waits for up to one."""
    away = home.cluster.create_database("away")
    for db in [home, away]:
        guard_deferred_table(db)
        replace_top_two(db)
        assert (heights(db), db.status().state) == ([1, 2, 3, 4, 5], "retracting")
    home("SELECT reorg_schedule()")
    home(hint_of(away))

    ended = "SELECT status, return_message FROM cron.job_run_details WHERE end_time IS NOT NULL"
    wait_until(lambda: len(home(ended)) >= 2, "both jobs", seconds=150)
    assert {run.status for run in home(ended)} == {"succeeded"}, home(ended)
    for db in [home, away]:
        assert heights(db) == [1, 2, 3]
        assert db.value("SELECT count(*) FROM reorg_retracted(NULL::t)") == 2
        assert db.status().worker_pid is None and db.status().last_pass is not None

    home(hint_of(away, "SELECT reorg_unschedule()"))
    assert [job.database for job in jobs(home)] == ["postgres"]


@needs_cron
def test_a_job_that_runs_in_a_background_worker():
    """There pg_cron does not let a procedure commit. An @reboot job spares the wait."""
    with Cluster(shared_preload_libraries="pg_cron", **IN_WORKERS) as server:
        db = server.connect()
        db("CREATE EXTENSION pg_cron; CREATE EXTENSION reorg_guard")
        guard_deferred_table(db)
        replace_top_two(db)
        db("SELECT reorg_schedule('@reboot')")
        server.restart()
        db.reconnect()
        wait_until(lambda: heights(db) == [1, 2, 3], "the job")
        assert db.status().last_error is None


@needs_cron
def test_a_job_that_cannot_connect_is_a_problem():
    """Case 46: pg_cron connects over TCP, where Debian asks for a password."""
    with Cluster(shared_preload_libraries="pg_cron", listen_addresses="127.0.0.1",
                 **{"cron.host": "127.0.0.1"}) as server:
        db = server.connect()
        db("CREATE EXTENSION pg_cron; CREATE EXTENSION reorg_guard")
        add_chain(db)
        job = db.value("SELECT reorg_schedule('@reboot')")
        db("SELECT cron.alter_job(%s, active => false)", job)
        db(problems(db)["job_stopped"].fix)
        assert problems(db) == {}

        (server.data / "pg_hba.conf").write_text(
            "local all all trust\nhost all all 127.0.0.1/32 scram-sha-256\n")
        server.restart()
        db.reconnect()
        failing = wait_until(lambda: problems(db).get("job_failing"), "the job")
        assert "connection failed" in failing.detail and db.status().state == "stale"
        db(failing.fix)
        assert problems(db) == {}


@needs_cron
@pytest.mark.parametrize("settings", [IN_WORKERS, {"cron.host": "127.0.0.1"}])
def test_the_job_brings_back_the_worker_and_is_missed_when_it_stops(settings):
    with Cluster(shared_preload_libraries="pg_cron", listen_addresses="127.0.0.1",
                 **settings) as server:
        home, db = server.connect(), server.create_database("away")
        add_chain(db)
        home("CREATE EXTENSION pg_cron")
        home(hint_of(db, "SELECT reorg_schedule('@reboot')"))
        db("SELECT reorg_start_worker()")
        wait_until(lambda: db.status().last_pass)
        server.restart()
        db.reconnect()
        wait_until(lambda: db.status().worker_pid, "the worker")

        wait_until(lambda: db("UPDATE reorg_guard.upkeep SET every = '1 min', seen_at = now()"
                              " - interval '1 hour' WHERE kind = 'job' RETURNING 1"))
        db(problems(db)["job_stopped"].fix)
        assert problems(db) == {}

"""The soak's clients. Each is a thread with its own connection, which may die at any time."""

import json
import queue
import random
import threading
import uuid
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import psycopg

from soak.checks import check_snapshot
from soak.model import DEEPEST, Block, History, record
from soak.schema import LOADERS, write_events
from support.database import Database

LEVELS = ("READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE")

# A deadlock is not among them: the documented lock order must prevent it.
EXPECTED_ERRORS = {"40001": "serialization failures", "57014": "cancels", "55P03": "lock time-outs",
                   **dict.fromkeys([None, "57P01", "57P02", "57P03"], "lost connections")}


@dataclass
class Chain:
    name: str
    history: History
    step: int = 0  # The last one that is known to be committed.
    acknowledged: set = field(default_factory=set)

    @property
    def head(self):
        return self.history.steps[self.step].head


class Soak:
    """What the clients share."""

    def __init__(self, db, chains, seed):
        self.db, self.chains, self.seed = db, chains, seed
        self.stopping = threading.Event()
        self.failures = []
        self.figures = Counter()
        self._figures_lock = threading.Lock()

        # Short, so that loaders stay near the tip, where the reorgs are.
        self.loads = queue.Queue(maxsize=2)

    def count(self, name):
        with self._figures_lock:
            self.figures[name] += 1


class Actor(threading.Thread):
    pause = 0  # The mean number of seconds between two acts.

    def __init__(self, soak, name):
        super().__init__(name=name, daemon=True)
        self.soak = soak
        self.random = random.Random(f"{soak.seed} {name}")
        self.db = Database(soak.db.cluster, soak.db.name, soak.db.user)
        self.done = False

    def run(self):
        try:
            while not self.done and not self.nap(self.pause):
                self.attempt(self.act)
        except Exception as error:
            self.soak.failures.append(error)
            self.soak.stopping.set()
        finally:
            self.db.close()

    def nap(self, mean):
        return self.soak.stopping.wait(self.random.uniform(0, 2 * mean))

    def chance(self, probability):
        return self.random.random() < probability

    def attempt(self, action):
        if self.db.connection.closed:
            try:
                self.db.reconnect()
            except psycopg.OperationalError:
                self.nap(0.05)
                return
        try:
            action()
        except psycopg.OperationalError as error:
            if error.sqlstate not in EXPECTED_ERRORS:
                raise
            self.soak.count(EXPECTED_ERRORS[error.sqlstate])
            try:
                self.db.connection.rollback()
            except psycopg.OperationalError:
                self.db.close()

    @contextmanager
    def transaction(self):
        """At any isolation level, now and then impatient, and now and then slow to commit."""
        level = self.random.choice(LEVELS)
        limit = self.random.choice(["lock_timeout"] * 2 + ["statement_timeout"])
        milliseconds = self.random.randint(1, 3) if self.chance(0.15) else 0
        self.db(f"BEGIN ISOLATION LEVEL {level}; SET LOCAL {limit} = {milliseconds}")
        yield level
        if self.chance(0.05):
            self.nap(0.01)
        self.db("COMMIT")
        self.soak.count(f"commits at {level}")

    @contextmanager
    def writing(self, chain):
        """A transaction, and a function that writes blocks' rows to a table in it."""
        write_ids = []

        def write(table, blocks):
            if blocks:
                write_ids.append(uuid.uuid4().hex)
                rows = [{"height": b.height, "hash": b.hash, "account": b.account,
                         "amount": b.amount} for b in blocks]
                self.db(f"CALL {chain.name}.write_{table}(%s, %s)", json.dumps(rows), write_ids[-1])

        with self.transaction():
            yield write
        chain.acknowledged.update(write_ids)


class Recorder(Actor):
    """Plays one chain's history. It loads logs and events by height, and so skips replacements."""

    def __init__(self, soak, chain):
        super().__init__(soak, f"recorder of {chain.name}")
        self.chain = chain

    def act(self):
        chain, number = self.chain, self.chain.step + 1
        step = chain.history.steps[number]
        logs = step.head.branch(chain.head.height + 1)
        if self.chance(0.05):
            logs.append(Block(chain.head.height + 1, f"never-recorded-{number}"))

        with self.writing(chain) as write:
            # No row means that the last try did commit, and its answer was lost.
            if self.db(f"UPDATE {chain.name}.progress SET step = %s WHERE step < %s RETURNING 1",
                       number, number):
                record(self.db, chain.name, step.headers)
                write("logs", logs)
                passed = chain.history.steps[chain.step].peak
                write_events(self.db, chain.name, step.head.branch(passed + 1))
        chain.step = number
        self.done = step is chain.history.steps[-1]
        if step.removed:
            self.soak.count("reorgs")
        for loader in LOADERS:
            self.ask_for_load(loader)

    def ask_for_load(self, loader):
        while not self.soak.stopping.is_set():
            with suppress(queue.Full):
                return self.soak.loads.put((self.chain, loader), timeout=0.1)


class Loader(Actor):
    """Serves any named loader, so two of these often race for one batch."""

    def act(self):
        with suppress(queue.Empty):
            self.load(*self.soak.loads.get(timeout=0.1))

    def load(self, chain, loader):
        """One batch, of a branch that may be stale, or not recorded yet."""
        steps = chain.history.steps
        head = steps[min(chain.step + self.chance(0.1), len(steps) - 1)].head
        with self.writing(chain) as write:
            position = self.db.value("SELECT reorg_resume(%s, %s)", chain.name, loader)
            blocks = head.branch(position)[:self.random.choice([2, 6, 6, 30])]
            if blocks:
                self.db("SELECT reorg_advance(%s, %s, %s, %s, %s::text)",
                        chain.name, loader, position, blocks[-1].height, blocks[-1].hash)
                write(loader, blocks)


class LateWriter(Actor):
    """Writes logs of recorded blocks, whatever became of them, and fills what is missing."""

    pause = 0.02

    def act(self):
        chain = self.random.choice(self.soak.chains)
        if self.chance(0.2):
            self.fill(chain)
            return
        age = self.random.randint(0, self.random.choice([0, 5, chain.step]))
        if age < chain.step:
            with self.writing(chain) as write:
                write("logs", chain.history.steps[chain.step - age].headers)

    def fill(self, chain):
        with self.writing(chain) as write:
            holes = self.db("SELECT from_height, to_height FROM reorg_missing(%s)"
                            " WHERE tbl = %s::regclass", chain.name, f"{chain.name}.logs")
            heights = {height for low, high in holes for height in range(low, high + 1)}
            blocks = chain.head.branch(min(heights)) if heights else []
            write("logs", [block for block in blocks if block.height in heights])


class Reader(Actor):
    pause = 0.025

    def act(self):
        chain = self.random.choice(self.soak.chains)
        reach = self.random.choices([DEEPEST, 400, chain.head.height], [200, 10, 1])[0]
        lowest = max(1, chain.head.height - reach)
        with self.transaction() as level:
            first = self.check(chain, lowest)
            if level != "READ COMMITTED" and self.chance(0.2):
                self.nap(0.05)
                assert self.check(chain, lowest)["step"] == first["step"]

    def check(self, chain, lowest):
        picture = check_snapshot(self.db, chain, lowest)
        self.soak.count("snapshots checked")
        return picture


class Job(Actor):
    pause = 0.3

    def act(self):
        self.db(f"SET default_transaction_isolation = '{self.random.choice(LEVELS)}'")
        self.db("CALL reorg_maintain()")
        self.soak.count("job passes")
        if self.chance(0.1):
            with self.transaction():
                self.db("SELECT FROM reorg_retract(%s)", self.random.choice(self.soak.chains).name)

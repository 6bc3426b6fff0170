"""A user who makes any write, and knows which of them must be refused.

Two things are beyond any trigger, so the user avoids them: to make up a row of a block that may
be canonical, where rows are lacking, and to write only part of a block.
"""

import psycopg

from model.blocks import Block, missing_heights, pick
from model.node import START_HEIGHT
from model.written import Blocks, PartitionedLogs, places

EXTRA_INDEX = 100


class User:
    def __init__(self, world, sql):
        self.world, self.sql, self.db, self.rng = world, sql, sql.db, world.rng
        self.is_alone = sql is world.sql
        self.reads_latest = True
        self.removed = set()

    def begin(self, isolation="READ COMMITTED"):
        self.sql(f"BEGIN ISOLATION LEVEL {isolation}")
        self.reads_latest = isolation == "READ COMMITTED"
        self.removed = set()

    def transaction(self):
        floors = self.is_undisturbed() and self.world.floors(self.db)
        self.begin()
        for _ in range(self.rng.choice([1, 1, 1, 2, 3])):
            self.write()
        self.end()

        # Retention takes along the holes just above it, but not if its rows have come back.
        for table, floor in self.world.floors(self.db).items():
            if floors and self.has_right_rows(table, floors[table], floor - 2):
                assert any(other is table and height >= floor - 1
                           for other, height in self.removed), ("a hole is hidden", table.name)

    def has_right_rows(self, table, first, last):
        return first <= last and any(first <= row.height <= last and self.world.is_right(row)
                                     for row in table.read(self.db))

    def end(self):
        self.sql("COMMIT" if self.rng.random() < 0.93 else "ROLLBACK")

    def write(self):
        table = self.rng.choice(self.world.tables)
        kinds = {self.delete_heights: 4, self.delete_rows: 6, self.delete_oldest: 2,
                 self.delete_all: 0.3, self.rewrite: 2, self.dismiss_spare: 1,
                 self.insert_right: 3, self.insert_orphan: 3, self.update_value: 3,
                 self.update_nothing: 1}
        if not table.parent and not isinstance(table, Blocks):
            kinds |= {self.update_height: 1.5, self.update_hash: 1.5, self.insert_spare: 2}

        # Nobody could read the table while another connection held the lock of these.
        if self.is_alone:
            kinds |= {self.truncate: 0.5, self.insert_unclaimed: bool(self.world.owner)}
            if isinstance(table, PartitionedLogs):
                kinds |= {self.drop_partition: 3, self.swap_partition: 4, self.reattach: 2}
        self.attempt(pick(self.rng, kinds), table)

    def attempt(self, write, *arguments):
        """In a savepoint, which it may give up even if the write is taken."""
        self.sql("SAVEPOINT s")
        try:
            write(*arguments)
            self.sql("SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED")
            if self.rng.random() < 0.1:
                self.sql("ROLLBACK TO s")
        except (psycopg.IntegrityError, psycopg.errors.SerializationFailure, Refused):
            self.sql("ROLLBACK TO s")
        if self.rng.random() < 0.5:
            self.sql("RELEASE s")

    def some_height(self, table):
        """One that the loader has passed, and mostly one that has rows."""
        passed = max(self.world.passed(), START_HEIGHT)
        heights = [row.height for row in table.read(self.db) if row.height <= passed]
        if isinstance(table, Blocks):
            heights = [h for h in heights if h not in self.world.leapt] or heights
        return self.rng.choice(heights + [self.rng.randint(START_HEIGHT, passed), passed])

    def some_range(self, table):
        first = self.some_height(table)
        return first, first + self.rng.choice([0, 0, 1, 3])

    def some_rows(self, table):
        rows = [row for row in table.read(self.db) if row.height not in self.world.leapt]
        chosen = self.rng.sample(rows, min(len(rows), self.rng.randint(1, 2)))
        return f"id IN ({', '.join(str(row.id) for row in chosen) or 'NULL'})"

    def is_undisturbed(self):
        return self.is_alone and not self.world.rival.is_open()

    def alarms(self):
        """Each cut's height and count of setbacks, and what is missing."""
        return (self.db("SELECT coalesce(height, -1) AS height, setbacks FROM reorg_cuts"
                        " ORDER BY cut"),
                {(name, height) for name, heights in missing_heights(self.db).items()
                 for height in heights})

    # Removing.

    def remove(self, statement):
        """Only retention may raise a floor."""
        world = self.world
        floors, before = world.floors(self.db), {t: t.read(self.db) for t in world.tables}
        rival_was_open = world.rival.is_open()
        result = self.sql(statement)
        is_exact = self.reads_latest and rival_was_open == world.rival.is_open()
        for table, floor in world.floors(self.db).items():
            rows = table.read(self.db)
            gone = set(before[table]).difference(rows)
            self.removed |= {(table, row.height) for row in gone}
            if floor > floors[table] and is_exact:
                assert gone, (table.name, floor)
                assert any(row.height >= floor and not world.disproves(row) for row in rows), (
                    "no newer row stays", table.name, floor)
                is_thinned = any(row.height == floor - 1 for row in gone)
                assert not self.has_right_rows(table, floors[table], floor - 1 - is_thinned), (
                    "an older row stays", table.name, floor)
            world.highest_floor[table] = max(world.highest_floor[table], floor)
        return result

    def delete(self, table, condition):
        for child in self.world.tables:
            if child.parent is table and self.rng.random() < 0.7:
                self.remove(f"DELETE FROM {child.name}"
                            f" WHERE id IN (SELECT id FROM {table.name} WHERE {condition})")
        self.remove(f"DELETE FROM {table.name} WHERE {condition}")

    def delete_heights(self, table):
        self.delete(table, table.between(*self.some_range(table)))

    def delete_rows(self, table):
        self.delete(table, self.some_rows(table))

    def delete_oldest(self, table):
        oldest = min((row.height for row in table.read(self.db)), default=0)
        last = oldest + self.rng.randrange(2)
        tables = self.world.tables
        is_retention = self.is_undisturbed() and all(
            self.has_right_rows(other, last + 1, self.world.passed())
            and all(self.world.is_right(row) for row in other.read(self.db) if row.height <= last)
            for other in tables)
        before = is_retention and self.alarms()
        self.delete(table, table.between(0, last))
        if is_retention:
            cuts, missing = self.alarms()
            assert missing <= before[1], "retention left a hole"

            # It may take along what this transaction had lost, and so undo its setback.
            for cut, was in zip(cuts, before[0]):
                assert cut.height >= was.height and cut.setbacks <= was.setbacks, (cut, was)

    def delete_all(self, table):
        self.delete(table, "true")

    def truncate(self, table):
        names = [table.name, *getattr(table, "partitions", ())]
        self.remove(f"TRUNCATE {self.rng.choice(names)} CASCADE")

    def rewrite(self, table):
        first, last = self.some_range(table)
        self.delete(table, table.between(first, last))
        self.insert(table, self.world.between(first, min(last, self.world.passed())))

    def dismiss_spare(self, table):
        """Rows that the chain does not have can go, with the user's word that none is lacking."""
        spare = [row for row in table.read(self.db) if row.index >= EXTRA_INDEX]
        if spare and self.is_undisturbed():
            row = self.rng.choice(spare)
            self.delete(table, f"id = {row.id}")
            if self.has_block_at(table, row.height):
                self.sql("SELECT reorg_dismiss(%s, %s, %s)", table.name, row.height, row.height)

    # Inserting.

    def has_block_at(self, table, height):
        blocks = self.world.between(height, min(height, self.world.passed()))
        return blocks and table.places_of(blocks) <= places(table.read(self.db))

    def insert(self, table, blocks):
        values = table.values(self.db, blocks)
        if len(values) == len(table.places_of(blocks)):
            self.insert_values(table, values, blocks)

    def insert_values(self, table, values, blocks):
        """A named loader's table takes only right rows that are missing."""
        if not values:
            return
        world = self.world
        before = table.read(self.db)
        listed = missing_heights(self.db)[table.name] if world.owner else None
        is_exact = self.is_undisturbed()
        try:
            if self.rng.random() < 0.3:
                self.sql.copy(table.name, values)
            else:
                self.sql.insert(table.name, values, "ON CONFLICT DO NOTHING")
        except psycopg.errors.ObjectNotInPrerequisiteState:
            assert world.owner
            assert not (is_exact and all(block in world.branch and block.height in listed
                                         for block in blocks)), "refused though missing"
            raise Refused
        if world.owner and is_exact:
            for row in set(table.read(self.db)).difference(before):
                assert world.is_right(row), ("an orphan outside a batch", row)
                assert row.height in listed or (table, row.height) in self.removed, (
                    "a row outside a batch", row)

    def insert_right(self, table):
        world = self.world
        lacking = sorted(world.lacking(table, table.read(self.db), 0))
        first, last = self.some_range(table)
        if lacking and self.rng.random() < 0.7:
            first = last = self.rng.choice(lacking)

        # A named loader's table is safe even from rows that are ahead of the loader.
        self.insert(table, world.between(first, last if world.owner else min(last, world.passed())))

    def insert_unclaimed(self, table):
        """The claim is rolled back, so the rows are outside a batch after all."""
        world = self.world
        for block in world.between(world.position, world.position):
            self.sql("SAVEPOINT claim")
            self.sql.call("reorg_advance", world.owner, block.height, block.height, block.hash)
            self.sql("ROLLBACK TO claim")
            self.insert(table, [block])

    def insert_spare(self, table):
        """A right row that the chain does not have, as a loader writes after a correction."""
        height = self.some_height(table)
        if self.is_undisturbed() and self.has_block_at(table, height):
            (block,), id = self.world.between(height, height), next(table.ids)
            self.insert_values(table, [(height, block.hash, EXTRA_INDEX + id, 0, id)], [block])

    def some_orphan(self, height):
        """Of a block that has lost, or that nobody has heard of."""
        world = self.world
        lost = [block for block in world.node.ever_mined.values()
                if block.height == height and block not in world.branch]
        unknown = Block(height, f"x{height}n{next(world.node.numbers)}", transfers=(None,) * 2)
        return self.rng.choice(lost * 3 + [unknown])

    def insert_orphan(self, table):
        block = self.some_orphan(self.some_height(table))

        # A header would change lineage, which is not for the middle of a transaction.
        if block.height <= self.world.passed() and not isinstance(table, Blocks):
            self.insert(table, [block])

    # Updating.

    def update_value(self, table):
        condition = self.rng.choice([self.some_rows(table), table.between(*self.some_range(table))])
        before = self.is_undisturbed() and self.alarms()
        self.sql(f"UPDATE {table.name} SET note = note + 1 WHERE {condition}")
        if before:
            cuts, missing = self.alarms()
            assert [cut.height for cut in cuts] == [cut.height for cut in before[0]]
            assert missing == before[1]

    def update_nothing(self, table):
        column = self.rng.choice(["note", "id" if table.parent else table.height])
        statements = [f"UPDATE {table.name} SET {column} = {column}"]
        if self.is_undisturbed() and not isinstance(table, Blocks):
            statements.append(f"INSERT INTO {table.name} TABLE {table.name}"
                              f" ON CONFLICT ({table.key}) DO UPDATE SET note = excluded.note")
        before = self.is_undisturbed() and self.alarms()
        self.sql(self.rng.choice(statements))
        assert not before or self.alarms() == before

    def update_height(self, table):
        """Never back into its own block, which might then have just that row."""
        height = self.some_height(table)
        if height <= self.world.passed():
            self.move(table, f"block_number = {height}",
                      f"block_number <> {height} AND block_hash NOT LIKE 'h{height}n%'")

    def update_hash(self, table):
        self.move(table, f"block_hash = 'x{next(self.world.node.numbers)}'", "true")

    def move(self, table, change, condition):
        rows = self.rng.choice([self.some_rows(table), table.between(*self.some_range(table))])
        try:
            moved = self.remove(f"UPDATE {table.name} SET {change} WHERE {rows} AND {condition}"
                                " RETURNING id")
        except psycopg.errors.ObjectNotInPrerequisiteState:
            assert self.world.owner
            raise Refused
        assert not (self.world.owner and moved), "a row of a named loader was moved"

    # Partitions.

    def some_partition(self, table):
        height = self.some_height(table)
        return next(name for name, heights in table.partitions.items() if height in heights)

    def take_out(self, table, partition):
        if self.rng.random() < 0.5:
            self.remove(f"ALTER TABLE {table.name} DETACH PARTITION {partition}")
        self.remove(f"DROP TABLE {partition}")

    def drop_partition(self, table):
        partition = self.some_partition(table)
        self.take_out(table, partition)
        self.sql(table.creation(partition))

    def attach(self, table, partition):
        self.sql(f"ALTER TABLE {table.name} ATTACH PARTITION {partition} {table.bounds(partition)}")

    def swap_partition(self, table):
        """For one that was loaded elsewhere, with gaps and orphans."""
        partition = self.some_partition(table)
        self.take_out(table, partition)
        blocks = [block if self.rng.random() < 0.85 else self.some_orphan(block.height)
                  for block in self.world.between(0, self.world.passed())[:20]
                  if block.height in table.partitions[partition] and self.rng.random() < 0.9]
        self.sql(f"CREATE TABLE {partition} (LIKE {table.name})")
        self.sql.insert(partition, table.values(self.db, blocks))
        self.attach(table, partition)

    def reattach(self, table):
        """Unless it would bring back part of a block."""
        partition = self.some_partition(table)
        self.sql(f"LOCK {table.name}")
        rows = [row for row in table.read(self.db) if row.height in table.partitions[partition]]
        blocks = {self.world.node.ever_mined.get(row.hash) for row in rows} - {None}
        if table.places_of(blocks) <= places(rows):
            self.remove(f"ALTER TABLE {table.name} DETACH PARTITION {partition}")
            self.attach(table, partition)


class Refused(Exception):
    pass

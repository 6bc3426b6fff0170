"""The benchmarks' chain and table."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from harness import sql

LAG = 12
FORK_DEPTH = 2
RECORD = "SELECT outcome FROM reorg_record_block('c', {0}, {1}, {2})"


@dataclass
class Dataset:
    hash_type: str
    rows: int
    headers: int
    forks: int
    tip: int = 0
    tip_name: str = ""
    next_id: int = 0

    def hash_of(self, name: str) -> str:
        """As block_hash() in SQL gives it."""
        digits = hashlib.sha256(name.encode()).hexdigest()
        return ("0x" if self.hash_type == "text" else "\\x") + digits

    def literal(self, name: str) -> str:
        return f"'{self.hash_of(name)}'::{self.hash_type}"

    def record(self, name: str, statement: str = RECORD) -> str:
        """The statement that extends the chain by one block."""
        parent, self.tip_name = self.tip_name, name
        self.tip += 1
        return statement.format(self.tip, self.literal(name), self.literal(parent))

    def create(self) -> None:
        spelled = "'0x' || encode(digest, 'hex')" if self.hash_type == "text" else "digest"
        sql(f"""
            SET client_min_messages = error;
            DROP EXTENSION IF EXISTS reorg_guard CASCADE;
            DROP SCHEMA public CASCADE;
            CREATE SCHEMA public;
            CREATE EXTENSION reorg_guard;
            CREATE FUNCTION block_hash(name text) RETURNS {self.hash_type} LANGUAGE sql IMMUTABLE
                RETURN {spelled.replace("digest", "sha256(name::bytea)")};

            CREATE TABLE events (id bigint NOT NULL, block_number bigint NOT NULL,
                log_index int NOT NULL, account bigint NOT NULL, amount numeric NOT NULL,
                block_hash {self.hash_type} NOT NULL, tx_hash {self.hash_type} NOT NULL);
            CREATE TABLE parked_triggers ();
            INSERT INTO events
                SELECT h * {self.per_block} + i, h, i, (h * 7919 + i * 104729) % 1000000,
                       h * 1000 + i, hash, hash
                FROM (SELECT h, block_hash(h::text) AS hash
                      FROM generate_series(1::bigint, {self.headers}) h OFFSET 0) blocks,
                     LATERAL (SELECT generate_series(0, {self.per_block - 1}) WHERE h > 0) n (i);
            ALTER TABLE events ADD PRIMARY KEY (id);
            CREATE INDEX ON events (block_number);
            SELECT reorg_add_chain('c', lag => {LAG}, keep_blocks => {10 * self.headers});
        """)
        self.record_history()
        sql("SELECT reorg_guard_table('events', 'c'); SELECT reorg_retract('c')")
        sql(Path(__file__).with_name("baselines.sql").read_text())
        sql("VACUUM (FREEZE, ANALYZE)")
        sql("CHECKPOINT")
        self.tip, self.tip_name = self.headers, str(self.headers)
        self.next_id = 2 * (self.rows + self.per_block)

    @property
    def per_block(self) -> int:
        return self.rows // self.headers

    def record_history(self) -> None:
        """At each fork a rival branch leads for a while, and is then replaced."""
        sql(f"""
            DO $$ BEGIN FOR h IN 1..{self.headers} LOOP
                IF h % {self.headers // self.forks} = {self.headers // self.forks // 2} THEN
                    PERFORM reorg_record_block('c', h + d, block_hash('rival ' || h + d),
                        block_hash(CASE d WHEN 0 THEN '' ELSE 'rival ' END || h + d - 1))
                    FROM generate_series(0, {FORK_DEPTH - 1}) d;
                END IF;
                PERFORM reorg_record_block('c', h, block_hash(h::text), block_hash((h - 1)::text));
            END LOOP; END $$""")

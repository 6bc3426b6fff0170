"""src/abi as Python functions, through probe.c."""

import json
from collections import namedtuple
from decimal import Decimal
from pathlib import Path

HERE = Path(__file__).parent

Event = namedtuple("Event", "declaration hash topic_count")

READERS = {"numeric": Decimal, "boolean": lambda text: text == "t", "text": str,
           "bytea": lambda text: bytes.fromhex(text[2:]),
           "jsonb": lambda text: json.loads(text, parse_float=Decimal)}


class Columns(list):
    def __init__(self, row):
        *values, self.is_whole = row
        super().__init__(value and READERS[value[0]](value[1]) for value in values)


def words(*values):
    """Integers lie to the right of a word, and bytes to the left."""
    return b"".join(value.ljust(32, b"\0") if isinstance(value, bytes)
                    else (value % 2**256).to_bytes(32, "big") for value in values)


class Probe:
    def __init__(self, db, library):
        self.db = db
        db((HERE / "probe.sql").read_text().replace("MODULE_PATHNAME", str(library)))

    def parse(self, text):
        return Event(*self.db.value("SELECT parse(%s)", text))

    def try_all(self, texts):
        return self.db("SELECT p.* FROM unnest(%s::text[]) t, try_parse(t) p", texts)

    def decode_all(self, logs, binary_hashes=False):
        """Each log is an event, its topics after the first, and its data."""
        events, topics, data = map(list, zip(*logs))
        rows = self.db.column(
            "SELECT decode_log(e, t, d, %s)"
            " FROM unnest(%b::text[], %b::bytea[], %b::bytea[]) log(e, t, d)",
            binary_hashes, events, [bytes(32) + each for each in topics], data)
        return list(map(Columns, rows))

    def decode(self, arguments, data, topics=b"", binary_hashes=False):
        return self.decode_all([(f"E({arguments})", topics, data)], binary_hashes)[0]

    def topic(self, type, value):
        """The value is JSON text."""
        topic = self.db.value("SELECT topic(%s, %s)", f"E({type} indexed x)", value)
        return bytes.fromhex(topic[2:])

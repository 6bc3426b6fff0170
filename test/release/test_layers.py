"""The check of layers finds a call that goes up, however it is written."""

import subprocess

import pytest

from support.cluster import ROOT

TREE = {
    "low/a.c": '/* climb() is above us. */\nint\nstay(void)\n{\n\treturn f("climb()");\n}\n',
    "low/a.sql": "-- reorg_guard.climb() is above us.\nSELECT reorg_guard.climber();\n",
    "high/b.c": "int\nclimb(void)\n{\n\treturn stay();\n}\n",
    "high/b.h": "",
    "high/b.sql": "CREATE OR REPLACE FUNCTION reorg_guard.climb() RETURNS int RETURN 1;\n",
}


@pytest.mark.parametrize("name, addition, complaint", [
    ("low/a.c", "", None),
    ("low/a.c", '#include "high/b.h"\n', "low/a.c: goes up, line:7"),
    ("low/a.c", "extern int climb(void);\n", "low/a.c: goes up, line:7"),
    ("low/a.sql", "SELECT reorg_guard.climb();\n", "low/a.sql: goes up, line:3"),
    ("new/c.c", "", "new/ is in no layer"),
])
def test_check(tmp_path, name, addition, complaint):
    for path, text in (TREE | {name: TREE.get(name, "") + addition}).items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
    done = subprocess.run([ROOT / "scripts/check-layers", tmp_path, "low", "high"],
                          capture_output=True, text=True)
    if complaint:
        assert done.returncode == 1 and complaint in done.stderr
    else:
        assert (done.returncode, done.stderr) == (0, "")

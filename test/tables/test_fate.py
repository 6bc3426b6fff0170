"""A row's fate as a truth table, and the promises as properties of all of it."""

import subprocess
from collections import namedtuple

import pytest

from support.cluster import ROOT

OCCASIONS = "read reorg deferral rewind sweep in_the_way header_lost".split()
STANDINGS = "canonical unknown in_gap disproved superseded".split()
REACHES = "none linked blind".split()
FLAGS = ("retracts owned has_hash recorded was_released above_tip released deep verified owed"
         " marked released_before").split()
CAUSES = {"c": "corrected", "d": "discarded", "r": "rewound"}

Case = namedtuple("Case", ["occasion", "standing", "reach", *FLAGS])
Fate = namedtuple("Fate", "shown action tally cause refill needs_mark")

# A row has a hash and retraction is on, unless it says "no_hash" or "off".
TABLE = """
read        canonical  none   released recorded                  | shown
read        canonical  none   recorded                           | held
read        canonical  none   no_hash released                   | shown
read        unknown    none   released                           | shown
read        unknown    none   above_tip                          | held
read        in_gap     none   released recorded was_released     | shown
read        disproved  none   released                           |
read        disproved  none                                      | held
read        superseded none   released recorded was_released     | orphaned
read        superseded none   recorded                           |
read        superseded none   off above_tip recorded was_released | shown orphaned
read        superseded none   off released recorded              |
read        canonical  none   off recorded was_released          | shown
read        in_gap     none   off released recorded              | shown orphaned
read        in_gap     none   off no_hash released marked        | shown orphaned mark
read        superseded none   off no_hash was_released marked owed | orphaned mark

reorg       superseded linked recorded was_released              | orphaned delete corrected
reorg       superseded linked recorded                           | delete discarded
reorg       canonical  linked recorded released                  | shown
reorg       canonical  blind  recorded released                  | shown
reorg       canonical  linked no_hash released_before            | held delete corrected
reorg       disproved  linked released_before                    | held
reorg       unknown    linked above_tip                          | held
reorg       unknown    blind  released_before                    | held delete corrected
reorg       in_gap     blind  recorded was_released              | held delete discarded
reorg       superseded linked off recorded was_released          | shown orphaned spare
reorg       unknown    blind  off released_before                | held spare mark
deferral    superseded linked recorded was_released              | orphaned
deferral    unknown    linked no_hash above_tip                  | held delete discarded

rewind      canonical  none   owned recorded released            | shown delete rewound
rewind      canonical  linked owned recorded released_before     | held delete rewound
rewind      unknown    linked owned released_before              | held delete corrected
rewind      disproved  none   owned released                     | delete discarded

sweep       superseded none   recorded was_released              | orphaned delete corrected hole
sweep       superseded none   recorded owed                      | delete discarded
sweep       superseded none   no_hash owed marked                | delete discarded hole
sweep       superseded none   owned recorded                     | delete discarded rewind
sweep       disproved  none   released                           |
sweep       disproved  none   released deep                      | delete discarded hole
sweep       in_gap     none   released recorded deep             | shown
sweep       disproved  none   off released deep                  | spare hole mark
sweep       disproved  none   off released deep recorded         | spare hole
sweep       disproved  none   off released deep marked           | mark
sweep       disproved  none   off released verified marked       | mark
sweep       superseded none   off recorded deep                  |

in_the_way  unknown    none   above_tip                          | held delete discarded hole
in_the_way  disproved  linked released released_before           | delete discarded hole
in_the_way  unknown    none   released                           | shown
header_lost canonical  none   no_hash                            | held delete discarded hole
header_lost disproved  none   released                           |
"""


@pytest.fixture(scope="module")
def fates(tmp_path_factory):
    program = tmp_path_factory.mktemp("fate") / "fate_table"
    subprocess.run(["cc", "-Isrc", "test/tables/fate_table.c", "src/verdict/fate.c", "-o", program],
                   cwd=ROOT, check=True)
    table = {}
    for line in subprocess.check_output(program, text=True).splitlines():
        occasion, standing, reach, *flags, shown, action, tally, cause, refill, mark = (
            line.split(","))
        case = Case(OCCASIONS[int(occasion)], STANDINGS[int(standing)], REACHES[int(reach)],
                    *(flag == "1" for flag in flags))
        table[case] = Fate(shown == "1", ["", "delete", "spare"][int(action)],
                           ["", "held", "orphaned"][int(tally)], CAUSES[cause],
                           ["", "hole", "rewind"][int(refill)], mark == "1")
    return table


def in_words(fate):
    return [word for word in [fate.shown and "shown", fate.tally, fate.action,
                              fate.action == "delete" and fate.cause, fate.refill,
                              fate.needs_mark and "mark"] if word]


def check_truth_table(fates):
    for line in filter(None, TABLE.splitlines()):
        given, expected = (side.split() for side in line.split("|"))
        true = {"retracts": "off" not in given, "has_hash": "no_hash" not in given}
        assert set(given[3:]) <= {*FLAGS, "off", "no_hash"}
        case = Case(*given[:3], *(true.get(flag, flag in given) for flag in FLAGS))
        assert in_words(fates[case]) == expected, line


def check_promises(case, fate):
    wrong = case.standing in ("disproved", "superseded")
    goes = fate.action == "delete"
    if case.retracts:
        assert fate.shown == (case.released and not wrong) and fate.action != "spare"
    else:
        assert not goes and (fate.shown or not (case.was_released and case.has_hash))

    # Unknown is not orphaned.
    if goes and case.has_hash and not wrong and case.occasion != "rewind" and not case.above_tip:
        assert case.reach == "blind" and case.standing != "canonical"
    if goes and case.reach == "none" and case.occasion == "sweep":
        assert wrong and (fate.refill or case.owed and case.standing == "superseded")
    if fate.refill:
        assert fate.action and (fate.refill == "rewind") == case.owned

    # The view's fast path cannot see a wrong row unless a header or a mark points to it.
    if wrong and case.verified and not goes:
        assert case.recorded or fate.needs_mark


def test_fate(fates):
    check_truth_table(fates)
    assert len(fates) == len(OCCASIONS) * len(STANDINGS) * len(REACHES) * 2 ** len(FLAGS)
    for case, fate in fates.items():
        check_promises(case, fate)

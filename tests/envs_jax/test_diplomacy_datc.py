"""The Diplomacy Adjudicator Test Cases, version 3, under the 2023 rule book; and the map that comes with them."""

import csv
import json
import re
from collections import defaultdict

import jax
import numpy as np
import pytest

from envs_jax.diplomacy import adjudication, adjustments
from envs_jax.diplomacy.board import (
    BORDERS,
    CENTRE,
    HOME,
    PLACES,
    POWERS,
    PROVINCES,
    REACHES,
    STANDS,
    WITHIN,
    distances,
)
from envs_jax.diplomacy.state import WINTER
from jaxrl_games.games.diplomacy import notation
from tests.diplomacy import DATA, after, board, names, needs_data

pytestmark = needs_data
FILE = DATA / "datc" / "datc.json"
CASES = json.loads(FILE.read_text())["cases"] if FILE.exists() else []
POWER = {name[:3]: name for name in POWERS}

# Where the file departs from the text of the DATC for the 2023 rules, we must do as the text says.
AS_PUBLISHED = {
    # The file has the result for 1971, though it names no edition. Since 1982 this is a convoy, and a paradox.
    "t6g11_a_convoy_to_an_adjacent_place_with_a_paradox": {
        "orders": {"ENG: F nth -> ska": "Succeeds", "RUS: A swe -> nwy": "Fails"}
    },
    # The fleet is two steps from St Petersburg through Norway, a border that the file's map lacks.
    "t6j09_civil_disorder_must_be_counted_from_both_coasts_second_scenario": {"civil_disorder": ["RUS: A alb"]},
}
# The file wants these orders to fail as they are written. The DATC prefers that their coasts are corrected.
CORRECTED = ("t6b02", "t6b10", "t6b12")
# Borders that the file lacks. The comparison with the `diplomacy` package vouches for them.
MISSING = {"A GAL UKR", "A LVN WAR", "A NWY STP", "F BOT FIN", "F BOT LVN", "F BOT SWE", "F BOT STP/SC", "F CON SMY",
           "F MAO SPA/SC", "F NWY STP/NC", "F TUS TYS"}  # fmt: skip


def applies(case):
    return "ignore" not in case and case.get("edition", "2023") == "2023"


def place(name):
    return name.upper().replace("(", "/").replace(")", "")


def split(entry):
    """The power, the unit and the order of an entry such as `ENG: F nth convoys lon -> bel`."""
    power, order = entry.split(": ")
    return POWER[power], place(" ".join(order.split()[:2])), re.sub("(?i)convoys (?!A )", "convoys A ", order)


def grouped(entries, part):
    table = defaultdict(list)
    for entry in entries:
        table[split(entry)[0]].append(split(entry)[part])
    return table


def movement(case, exact, explicit_via=False):
    state = board(grouped(case.get("starting_state", case["orders"]), 1))
    later = after(state, grouped(case["orders"], 2), exact, explicit_via=explicit_via)
    result = jax.device_get(adjudication.resolve(state.units, later.last.orders, explicit_via))
    found = {}
    for entry in case["orders"]:
        _, unit, order = split(entry)
        at = PROVINCES.index(unit[2:5])
        found[entry] = result.moved[at] if order.split()[2] == "->" else ~(result.dislodged[at] | result.cut[at])
    return later, found


def retreats(case):
    state, found = movement(case["preceding_main_phase"], True)
    check(case["preceding_main_phase"], found)
    waits = notation.phase_name(state.year, state.phase) == "S1901R"
    units = names((after(state, grouped(case["orders"], 2), True) if waits else state).units)
    arrivals = {entry: f"{split(entry)[1][0]} {place(entry.split()[-1])}" for entry in case["orders"]}
    return {entry: unit in units.get(split(entry)[0], ()) for entry, unit in arrivals.items()}


def winter(case):
    """Homes belong to their powers, unless the case names an occupier or puts a unit there."""
    units = grouped(case.get("starting_state", []), 1)
    state = board(units, WINTER)
    for name, power in case.get("occupiers", {}).items():
        state.owner[PROVINCES.index(name.upper())] = POWERS.index(POWER[power])
    taken = CENTRE & (state.units.power >= 0)
    state.owner[taken] = state.units.power[taken]
    before, later = (
        {(power, unit) for power, own in names(each.units).items() for unit in own}
        for each in (state, after(state, grouped(case["orders"], 2), True))
    )
    ordered = {split(entry)[:2] for entry in case["orders"]}
    if "civil_disorder" in case:
        assert before - later - ordered == {split(entry)[:2] for entry in case["civil_disorder"]}
    return {
        entry: split(entry)[:2] in (later - before if "build" in entry else before - later) for entry in case["orders"]
    }


def check(case, found):
    expected = {entry: outcome == "Succeeds" for entry, outcome in case["orders"].items() if outcome}
    assert {entry: bool(found[entry]) for entry in expected} == expected


@pytest.mark.parametrize("case", list(filter(applies, CASES)), ids=lambda case: case["name"])
def test_a_case_of_the_2023_edition_passes(case):
    judge = {"Main": lambda case: movement(case, True)[1], "Retreat": retreats, "Build": winter}[case["phase"]]
    published = case | AS_PUBLISHED.get(case["name"], {})
    check(published, judge(published | {"orders": case["orders"]}))


@pytest.mark.slow
def test_the_two_cases_that_depart_from_the_edition_pass_as_written_under_their_own_assumptions(monkeypatch):
    paradox, disorder = (next(case for case in CASES if case["name"] == name) for name in AS_PUBLISHED)
    check(paradox, movement(paradox, True, explicit_via=True)[1])

    borders = WITHIN.T @ REACHES.any(0)
    for one, other in ([PROVINCES.index(name[:3]) for name in border.split()[1:]] for border in MISSING):
        borders[one, other] = borders[other, one] = False
    monkeypatch.setattr(adjustments, "_TO_CENTRES", distances(borders)[CENTRE])
    with jax.disable_jit():
        winter(disorder)


def test_only_other_editions_and_flagged_cases_are_left_out():
    others = [(case["name"][:5], case["edition"]) for case in CASES if "ignore" not in case and not applies(case)]
    assert others == [("t6g02", "1971"), ("t6g02", "1982"), ("t6g04", "1971"), ("t6g04", "1982"), ("t6g07", "1971"),
                      ("t6g07", "dptg"), ("t6g19", "1971"), ("t6j11", "1971")]  # fmt: skip
    assert (len(CASES), sum(map(applies, CASES))) == (171, 156)
    assert AS_PUBLISHED.keys() <= {case["name"] for case in CASES}


def test_we_also_pass_the_cases_for_1982_and_the_dptg_and_the_flagged_case_of_an_unneeded_fleet():
    """The 2023 rules agree with those editions here."""
    chosen = [case for case in CASES if case.get("edition") in ("1982", "dptg")]
    chosen += [case for case in CASES if "ignore" in case and case["name"].startswith("t6g19")]
    assert len(chosen) == 4
    for case in chosen:
        check(case, movement(case, True)[1])


def test_the_ordinary_reader_corrects_coasts_as_the_datc_prefers():
    for case in (
        case for case in CASES if applies(case) and case["name"].startswith("t6b") and case["phase"] == "Main"
    ):
        corrected = dict.fromkeys(case["orders"], "Succeeds") if case["name"].startswith(CORRECTED) else {}
        check({"orders": case["orders"] | corrected}, movement(case, False)[1])


def rows(name):
    return [row for row in list(csv.reader((DATA / "datc" / name).read_text().splitlines()))[1:] if row[0] != "swi"]


def test_our_map_is_the_files_with_its_missing_borders():
    centres = {name.upper(): owner for name, _, owner in rows("provinces.csv")}
    owners = [
        POWERS[home][:3] if home >= 0 else "neutral" * int(centre) for home, centre in zip(HOME, CENTRE, strict=True)
    ]
    assert centres == dict(zip(PROVINCES, owners, strict=True))

    kinds = {"land": "A", "sea": "F", "coast": "AF"}
    stands = {(kind, place(f"{name}({coast}c)" if coast else name)) for name, coast, terrain in rows("regions.csv")
              for kind in kinds[terrain]}  # fmt: skip
    assert stands == {("AF"[kind], PLACES[at]) for kind, at in np.argwhere(STANDS)}

    borders = {(kind, frozenset(map(place, ends))) for *ends, terrain in rows("borders.csv") for kind in kinds[terrain]}
    borders |= {(border[0], frozenset(border.split()[1:])) for border in MISSING}
    assert borders == {("AF"[kind], frozenset((PLACES[one], PLACES[two]))) for kind, one, two in np.argwhere(BORDERS)}

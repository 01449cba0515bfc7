"""What a power is told: the rules, the board, the last orders and its mail."""

from collections.abc import Iterator, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from envs_jax.diplomacy import Diplomacy
from envs_jax.diplomacy import state as kinds
from envs_jax.diplomacy.board import CENTRE, NOBODY, PLACES, POWERS, PROVINCES
from envs_jax.diplomacy.state import MOST_UNITS, Legal, Movement, Observation
from jaxrl_games.games.diplomacy.orders import UNITS, numbered
from jaxrl_games.runtime.trees import unstack
from jaxrl_games.text.forms import Reply
from jaxrl_games.text.templates import OneOf, Part, Quoted, Rows, When, number

EVERYONE = "ALL"
CENTRES = np.flatnonzero(CENTRE)  # there are never more units than these
PHASES = (
    *(f"{season} {step}" for season in ("Spring", "Fall") for step in ("press", "moves", "retreats")),
    "Winter adjustments",
)

RULES = """\
You play one of seven powers in Diplomacy, on the standard map. A is an army and F a fleet. Whoever has a unit on a \
supply centre after the fall owns it, and each winter a power builds or disbands to have a unit for each centre. \
18 centres win. After the last year, the powers share the prize by the squares of their centres.
All powers order at once. A move needs more support than whatever opposes it, and an attack on a supporter cuts its \
support. A dislodged unit retreats or disbands.
Give one order for each of your units, alphabetically by province. Moves: A PAR H (hold), A PAR - BUR, \
A YOR - BEL VIA (by convoy), A MAR S A PAR - BUR (support), A MAR S A PAR, F NTH C A YOR - BEL (convoy), \
F MAO - SPA/NC. Retreats: A RUM R BUD, A RUM D. Adjustments: A PAR B (build, in an empty home centre), A PAR D.
{press}Reply in JSON:
{{"messages": [{message}], "orders": ["<order>", ...]}}"""
PRESS = """\
In a press phase, give no orders, but up to {messages} messages, each to one power or to ALL. They are read before \
the moves, and bind nobody.
"""
MESSAGE = '{"to": "<power>", "text": "..."}'


def system_prompt(rules: Diplomacy, messages: int) -> str:
    return RULES.format(press=PRESS.format(messages=messages) * rules.press, message=MESSAGE * rules.press)


def heading(observation: Observation) -> list[Part]:
    years = [*number(observation.year, 4), ", last year", *number(observation.last_year, 4)]
    return [OneOf(PHASES, observation.phase), *years]


def board(observation: Observation) -> Rows:
    """A line for each power with its units and centres: the rivals, the neutral centres, and then the observer."""
    units, neutral, own = observation.units, len(POWERS), len(POWERS) + 1
    power = jnp.concatenate([units.power, observation.owner[CENTRES]])
    is_centre = np.arange(len(power)) >= len(PROVINCES)
    line = jnp.select([power == observation.seat, power != NOBODY, is_centre], [own, power, neutral], own + 1)
    order = jnp.argsort(line)[: 2 * len(CENTRES)]
    line, centre, shown = line[order], jnp.asarray(is_centre)[order], line[order] <= own
    names = jnp.concatenate([numbered(units), CENTRES])[order]
    headings = [*(f"\n{name}" for name in (*POWERS, "Neutral")), *(f"\nYou are {name}" for name in POWERS)]
    columns = [
        _column(headings, line + (line == own) * observation.seat, shown & _changes(line)),
        _column([" centres"], 0, centre & _changes(2 * line + centre)),
        _column([f" {unit}" for unit in UNITS], names, shown & ~centre),
        _column([f" {name}" for name in PROVINCES], names, centre),
    ]
    return Rows(columns, [len(POWERS) + 1] * 2 + [len(CENTRES)] * 2)


def last_orders(last: Movement) -> Part:
    """Those of the latest movement phase, but for holds."""
    given = (last.units.power != NOBODY) & (last.orders.kind > kinds.HOLD)
    order = jnp.argsort(jnp.where(given, last.units.power, len(POWERS)))[: len(CENTRES)]
    shown, power, units = given[order], last.units.power[order], numbered(last.units)
    kind, source, target = (field[order] for field in last.orders)
    helps = shown & (kind >= kinds.SUPPORT)
    spelt = [f" {unit}" for unit in UNITS]
    # Each comma and dash is one option with the word after it. In a column of its own, it would seem able to meet a
    # newline, which some tokenizers join to it, and the prompt would take longer to build.
    columns = [
        _column([f"\n{name} ordered" for name in POWERS], power, shown & _changes(power)),
        _column([*spelt, *(f",{unit}" for unit in spelt)], units[order] + len(spelt) * ~_changes(power), shown),
        _column([" S", " C"], kind == kinds.CONVOY, helps),
        _column(spelt, units[source], helps),
        _column([f" - {name}" for name in PLACES], target, shown & ~(helps & (source == target))),
        _column([" VIA"], 0, shown & (kind == kinds.MOVE_VIA)),
    ]
    return Rows(columns, [len(POWERS)] + [len(CENTRES)] * (len(columns) - 1))


def mail(observation: Observation, said: Reply, messages: Sequence[str]) -> Iterator[Part]:
    """What the observer sent and was sent in the press phase that has just ended."""
    # A power without units had no turn in it, so whatever it last said is old.
    spoke = kinds.counted(observation.units.power) > 0
    for sender, name in enumerate(POWERS):
        for message in messages:
            to = said.picks[f"{message}.to"][sender]
            text = unstack(said.texts[f"{message}.text"], sender)
            entitled = (to == observation.seat) | (to == len(POWERS)) | (sender == observation.seat)
            address = OneOf(tuple(f"\n{name} to {each}" for each in (*POWERS, EVERYONE)), to)
            yield When(spoke[sender] & entitled & text.filled, [address, Quoted(text)])


def retreats(observation: Observation, legal: Legal) -> list[Part]:
    units = _column(
        [f" {unit}" for unit in UNITS], numbered(observation.dislodged)[legal.province], legal.province >= 0
    )
    places = _column([f" {name}" for name in PLACES], np.arange(len(PLACES)), legal.retreat.any(0))
    return ["\nDislodged", Rows([units], [MOST_UNITS]), "\nOpen", Rows([places], [len(PLACES)])]


def adjustments(legal: Legal) -> list[Part]:
    return [When(legal.adjustment > 0, ["\nBuild up to"], ["\nDisband"]), *number(jnp.abs(legal.adjustment), 2)]


def _column(options: Sequence[str], which: Array | np.ndarray | int, shown: Array) -> OneOf:
    return OneOf(("", *options), jnp.where(shown, jnp.int32(which) + 1, 0))


def _changes(values: Int[Array, "rows"]) -> Array:
    return jnp.append(True, values[1:] != values[:-1])

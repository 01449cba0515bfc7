"""Between a reply's picks and its tokens, on the device and without a model."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxrl_games.text import forms
from jaxrl_games.text.automaton import Automaton, Cursor
from jaxrl_games.text.forms import ABSENT, Record
from jaxrl_games.text.grammar import END, NONE, START, Tables

ANY = -2  # in place of a pick: the choice is left free
Picks = Mapping[str, Array | np.ndarray]


class Course(NamedTuple):
    """What each of R replies must pick."""

    wanted: Int[Array, "R phrases choices"]
    active: Bool[Array, "R"]  # a row that is not gets no reply


def wanted(automaton: Automaton, picks: Picks) -> Int[Array, "phrases choices"]:
    """The picks as a cursor holds them. A choice that they lack is left free."""
    columns = [jnp.broadcast_to(picks.get(path, ANY), automaton.phrases) for path in automaton.choices]
    return jnp.stack(columns, -1).astype(jnp.int32)


def leading(tables: Tables, picks: Int[Array, "choices"], states: Int[Array, "..."]) -> Bool[Array, "... E"]:
    """The edges of each state on which the reply can still make these picks."""
    agrees = ((tables.picks == ABSENT) | (picks == ANY) | (tables.picks == picks)).all(-1)
    before = jnp.pad(jnp.cumsum(agrees), (1, 0))  # agreeing paths before each, to count them in a range
    token, first, last, after = (
        jnp.asarray(table)[states] for table in (tables.token, tables.first_path, tables.last_path, tables.after)
    )
    return (token != NONE) & (before[last + 1] > before[first]) & jnp.append(agrees, True)[after]


def on_course(tables: Tables, wanted: Int[Array, "phrases choices"], cursor: Cursor) -> Bool[Array, "E"]:
    return leading(tables, wanted[cursor.phrase], cursor.state)


def spelt(automaton: Automaton, picks: Picks) -> tuple[Int[Array, "L"], Int[Array, ""]]:
    """The tokens of the reply that makes these picks, with every text empty, and their number."""
    tables = automaton.tables
    course = wanted(automaton, picks)

    def write(cursor: Cursor, _: None) -> tuple[Cursor, tuple[Array, Array]]:
        token = jnp.asarray(tables.token)[cursor.state, on_course(tables, course, cursor).argmax()]
        going = cursor.state != END
        return automaton.advance(cursor, token), (token * going, going)

    tokens, live = jax.lax.scan(write, automaton.start(jnp.array(True)), length=tables.longest)[1]
    return tokens, live.sum()


def states_of(tables: Tables, tokens: Int[Array, "L"]) -> Int[Array, "L"]:
    """The state in which each token of a reply was written."""

    def read(state: Array, token: Array) -> tuple[Array, Array]:
        taken = jnp.asarray(tables.token)[state] == token
        return jnp.where(taken.any(), jnp.asarray(tables.target)[state, taken.argmax()], state), state

    return jax.lax.scan(read, jnp.int32(START), tokens)[1]


def deciding(tables: Tables, form: Record, field: str) -> Bool[np.ndarray, "S"]:
    """The states in which a field of the form is written. A space comes before each field, so no path spans two."""
    part = Record({field: form.fields[field]})
    columns = [list(forms.choices(form)).index(path) for path in forms.choices(part)]
    texts = [list(forms.texts(form)).index(path) for path in forms.texts(part)]
    picked = (tables.picks[:, columns] != ABSENT).any(1)
    return (picked[tables.first_path] & (tables.token != NONE)).any(1) | np.isin(tables.text, texts)


def soft_targets(
    automaton: Automaton, form: Record, moves: Picks, chances: Float[Array, "K"], tokens: Int[Array, "L"]
) -> Float[Array, "L E"]:
    """For each token of a reply: the chance of each edge, among the K `moves` that agree with the reply so far.

    It is 0 outside the fields that the moves fill, and once the reply has left all of them.
    """
    tables = automaton.tables
    states = states_of(tables, tokens)
    leads = jax.vmap(lambda picks: leading(tables, wanted(automaton, picks)[0], states))(moves)
    filled = [field for field, part in form.fields.items() if moves.keys() & forms.choices(part, field).keys()]
    in_move = jnp.asarray(np.any([deciding(tables, form, field) for field in filled], 0))[states]
    taken = jnp.asarray(tables.token)[states] == tokens[:, None]
    strays = in_move & ~(leads & taken).any(-1)
    alive = jnp.cumsum(strays, 1) == strays  # it has not strayed before this token
    masses = (chances[:, None, None] * (alive[..., None] & leads)).sum(0) * in_move[:, None]
    totals = masses.sum(-1, keepdims=True)
    return masses / jnp.where(totals > 0, totals, 1)

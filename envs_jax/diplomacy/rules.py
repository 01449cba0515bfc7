"""One phase after another."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from envs_jax import bitsets
from envs_jax.diplomacy import adjudication, adjustments, orders, retreats, scoring
from envs_jax.diplomacy import state as kinds
from envs_jax.diplomacy.board import CENTRE, NOBODY, WINNING_CENTRES
from envs_jax.diplomacy.state import Action, Movement, State, arrived, counted, first_of, only
from envs_jax.thrift import once
from envs_jax.trees import either


def acting(state: State) -> Bool[Array, "7"]:
    units = counted(jnp.where(kinds.is_retreat(state.phase), state.dislodged.power, state.units.power))
    return jnp.where(state.phase == kinds.WINTER, adjustments.due(state) != 0, units > 0) & ~state.over


@jax.jit
def step(state: State, action: Action, press: Bool[Array, ""] | bool, explicit_via: Bool[Array, ""] | bool) -> State:
    """`action` has everyone's orders. Moves and retreats need no test of the phase, since sanitising leaves none."""
    state, given = jax.tree.map(jnp.asarray, state), once(orders.sanitised(state, action))
    after = _moved(state, given, explicit_via)
    units = retreats.retreated(after.units, state.dislodged, given)
    units = either(state.phase == kinds.WINTER, adjustments.adjusted(units, state.owner, given), units)
    return either(state.over, state, _advanced(replace(after, units=units), press))


def _moved(state: State, given: Action, explicit_via: Array | bool) -> State:
    units, result = state.units, adjudication.resolve(state.units, given, explicit_via)
    after = arrived(only(units, ~result.moved), units, result.moved, given.target)
    moved = replace(
        state,
        units=after,
        dislodged=only(units, result.dislodged),
        barred=jnp.where(result.dislodged, result.barred, -1),
        contested=result.contested & (after.power == NOBODY),
        coalition=state.coalition + result.coalition,
    )
    # A unit with nowhere to go is disbanded at once.
    moved = replace(moved, dislodged=only(moved.dislodged, bitsets.count(retreats.options(moved)) > 0))
    return either(kinds.is_movement(state.phase), replace(moved, last=Movement(units, given)), moved)


def _advanced(state: State, press: Array | bool) -> State:
    """On to the next phase in which someone can act, counting the centres at the end of a fall."""
    goes_on = kinds.is_press(state.phase) | (state.dislodged.power != NOBODY).any()
    counts = ~goes_on & ((state.phase == kinds.FALL_MOVES) | (state.phase == kinds.FALL_RETREATS))
    owner = jnp.where(counts & CENTRE & (state.units.power != NOBODY), state.units.power, state.owner)
    centres = counted(owner)
    over = counts & ((centres >= WINNING_CENTRES).any() | (state.year >= state.last_year))
    standing = state.standing + counts * scoring.standing(counted(state.owner), centres)
    winter = replace(state, phase=jnp.int32(kinds.WINTER), owner=owner, over=over, standing=standing)

    waits = over | (counts & adjustments.due(winter).any())
    new_year = ~waits & (counts | (state.phase == kinds.WINTER))
    season = jnp.where(new_year, kinds.SPRING_PRESS, kinds.FALL_PRESS) + jnp.logical_not(press)
    phase = first_of([goes_on, waits], [state.phase + 1, kinds.WINTER], season)
    return replace(winter, year=state.year + new_year, phase=jnp.int32(phase))

"""Drawing again what a seat cannot see, in agreement with all that it has seen.

The game is dealt again and replayed, with the seat's own moves and the other seats' scripts. A replay counts only if
the seat sees the same at every one of its turns. That is rejection sampling, so each one that counts is an exact draw
from the seat's posterior: a rival that has raised holds the cards with which it raises. The true state is such a draw
too, and so there is always one.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from envs_jax.protocol import Action, Game, Observation, Redealing, State
from jaxrl_games.games.gameplay import Match
from jaxrl_games.runtime import seeds
from jaxrl_games.runtime.trees import unstack

PlayOn = Callable[[Match, PRNGKeyArray, Action], Match]
"""Takes the seat's action, unless that is None, and plays the other seats until it is due again."""


class Trail(NamedTuple):
    """What one seat has seen and done in a game. Checkpoints store the fields by these names."""

    opening: State
    seen: Observation  # with a leading axis of decisions
    done: Action
    turns: Int[Array, ""]  # how many of those are filled


def begin(rules: Game, opening: State) -> Trail:
    observation = rules.observe(opening, 0)
    blank = observation, jax.eval_shape(rules.bots["random"], observation, jax.random.key(0))
    seen, done = jax.tree.map(lambda x: jnp.zeros((rules.max_decisions, *jnp.shape(x)), jnp.result_type(x)), blank)
    return Trail(opening, seen, done, jnp.int32(0))


def extended(trail: Trail, observation: Observation, action: Action) -> Trail:
    def noted(earlier: Array, latest: Array) -> Array:
        return earlier.at[trail.turns].set(jnp.asarray(latest, earlier.dtype))

    seen, done = jax.tree.map(noted, (trail.seen, trail.done), (observation, action))
    return Trail(trail.opening, seen, done, trail.turns + 1)


def worlds(
    rules: Game, play_on: PlayOn, match: Match, seat: Array, trail: Trail, key: PRNGKeyArray, tries: int, count: int
) -> tuple[Match, Int[Array, ""]]:
    """`count` matches that the seat cannot tell from `match`, and how many of the `tries` were kept.

    The true one and those that were kept take turns.
    """
    now = rules.observe(match.state, seat)
    seen = jax.tree.map(lambda earlier, latest: earlier.at[trail.turns].set(latest), trail.seen, now)
    replays, kept = jax.vmap(lambda key: _replayed(rules, play_on, match, seat, trail._replace(seen=seen), key))(
        seeds.keys(key, tries)
    )
    candidates = jax.tree.map(lambda true, others: jnp.concatenate([true[None], others]), match, replays)
    order = jnp.flatnonzero(jnp.append(True, kept), size=count)
    return unstack(candidates, order[jnp.arange(count) % (1 + kept.sum())]), kept.sum()


def _replayed(
    rules: Game, play_on: PlayOn, like: Match, seat: Array, trail: Trail, key: PRNGKeyArray
) -> tuple[Match, Bool[Array, ""]]:
    for_deal, for_opening, for_turns = jax.random.split(key, 3)
    opening = rules.redealt(trail.opening, seat, for_deal) if isinstance(rules, Redealing) else rules.init(for_deal)

    def agrees(match: Match, turn: Array | int) -> Array:
        same = jax.tree.map(jnp.array_equal, rules.observe(match.state, seat), unstack(trail.seen, turn))
        return jnp.array(jax.tree.leaves(same)).all() & rules.acting(match.state)[seat]

    def replay(carry: tuple[Match, Array, Array]) -> tuple[Match, Array, Array]:
        match, turn, _ = carry
        match = play_on(match, jax.random.fold_in(for_turns, turn), unstack(trail.done, turn))
        return match, turn + 1, agrees(match, turn + 1)

    first = play_on(like._replace(state=opening, earned=jnp.zeros_like(like.earned)), for_opening, None)
    start = first, jnp.int32(0), agrees(first, 0)
    match, _, kept = jax.lax.while_loop(lambda carry: carry[2] & (carry[1] < trail.turns), replay, start)
    return match, kept

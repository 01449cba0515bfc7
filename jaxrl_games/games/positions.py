"""Single positions, apart from any live game: drawn from a bot's play, and appraised."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray, PyTree

from envs_jax.protocol import Action, Bot, Game, Observation, State, playable_seats
from jaxrl_games.games import gameplay
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.records.protocol import History, Position
from jaxrl_games.runtime.trees import select, unstack


class Lineup(NamedTuple):
    """Who plays one game."""

    seat: Int[Array, ""]  # the learner's
    scripted: Bool[Array, "players"]  # the seats that `opponent` plays; the rest play as the learner does
    opponent: Bot


DrawLineup = Callable[[PRNGKeyArray], Lineup]


def played(
    rules: Game, bot: Bot, slips: float, key: PRNGKeyArray, draw_lineup: DrawLineup | None = None
) -> tuple[Position, History]:
    """One decision, drawn evenly from a new game in which `bot` has the learner's seat, or without a lineup every seat.

    A share `slips` of its moves are random, to reach what the bot alone would not. The position's action is always
    the bot's.
    """
    for_start, for_turns, for_choice = jax.random.split(key, 3)
    players = rules.num_players
    lineup = draw_lineup(jax.random.fold_in(key, 3)) if draw_lineup else None

    def turn(state: State, key: PRNGKeyArray) -> tuple[State, tuple[State, Action, Action, Array]]:
        for_bot, for_random, for_slips, for_chance = jax.random.split(key, 4)
        made = meant = gameplay.bot_actions(rules, bot, state, for_bot)
        if slips:
            random = gameplay.bot_actions(rules, rules.bots["random"], state, for_random)
            made = jax.vmap(select)(jax.random.bernoulli(for_slips, slips, [players]), random, meant)
        if lineup:
            opposed = gameplay.bot_actions(rules, lineup.opponent, state, jax.random.fold_in(key, 4))
            made = jax.vmap(select)(lineup.scripted, opposed, made)
        return rules.step(state, made, for_chance)[0], (state, meant, made, rules.acting(state))

    opening = rules.init(for_start)
    steps = jnp.arange(rules.max_steps)
    states, meant, made, acting = jax.lax.scan(turn, opening, jax.random.split(for_turns, len(steps)))[1]
    acting &= jnp.arange(players) < playable_seats(rules)
    if lineup:
        own = acting & (jnp.arange(players) == lineup.seat)
        acting = jnp.where(own.any(), own, acting)  # a game may end before the learner's first turn
    step, seat = jnp.divmod(jax.random.categorical(for_choice, jnp.log(acting.ravel())), players)
    before = jnp.where(acting[:, seat] & (steps < step), steps, -1).max()
    action = unstack(meant, (step, seat))
    position = Position(
        unstack(states, step), seat, action, unstack(states, before), before >= 0, None, jnp.array(False)
    )
    return position, History(opening, made, step)


def appraisals(
    game: TextGame, observations: Observation, keys: PRNGKeyArray, playouts: int, platform: str = ""
) -> PyTree[Array]:
    """`platform` is the one that is compiled for, if that may not be the one that is present."""
    return _for_each(partial(game.appraise, playouts=playouts), platform, observations, keys)


def move_values(
    game: TextGame, states: State, seats: Array, keys: PRNGKeyArray, playouts: int, platform: str = ""
) -> PyTree[Array]:
    return _for_each(partial(game.move_values, playouts=playouts), platform, states, seats, keys)


def _for_each(play_out: Callable[..., PyTree[Array]], platform: str, *batches: PyTree[Array]) -> PyTree[Array]:
    # One position's playouts fill a CPU's cache; an accelerator wants many more.
    together = None if (platform or jax.default_backend()) == "cpu" else min(len(batches[-1]), 64)
    with jax.named_scope("appraise"):
        return jax.lax.map(lambda each: play_out(*each), batches, batch_size=together)


def appraised(game: TextGame, positions: Position, keys: PRNGKeyArray, playouts: int, platform: str = "") -> Position:
    """The positions, with appraisals by playouts where their source supplied none."""

    def completed() -> Array:
        observations = jax.vmap(game.rules.observe)(positions.state, positions.seat)
        made = appraisals(game, observations, keys, playouts, platform)
        if positions.appraisal is None:
            return made
        return jax.vmap(select)(positions.appraised, positions.appraisal, made)

    if positions.appraisal is None:
        appraisal = completed()
    else:
        appraisal = jax.lax.cond(positions.appraised.all(), lambda: positions.appraisal, completed)
    return positions._replace(appraisal=appraisal, appraised=jnp.ones_like(positions.appraised))

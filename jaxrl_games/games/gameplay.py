"""Moving one game on, with its messages, when some seats are bots."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from envs_jax import chance
from envs_jax.protocol import Action, Bot, Game, InTurns, Observation, State
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.runtime.trees import Tree, select, unstack
from jaxrl_games.text import forms
from jaxrl_games.text.forms import Reply


class Match(NamedTuple):
    state: State
    said: Reply  # every seat's latest reply
    earned: Float[Array, "players"]


def new_match(game: TextGame, key: PRNGKeyArray) -> Match:
    return at_state(game, game.rules.init(key))


def at_state(game: TextGame, state: State) -> Match:
    """A match in which nobody has written anything."""
    players = game.rules.num_players
    said = jax.tree.map(lambda x: jnp.broadcast_to(x, (players, *x.shape)), forms.silence(game.form))
    return Match(state, said, jnp.zeros(players))


def bot_actions(rules: Game, bot: Bot, state: State, key: PRNGKeyArray) -> Action:
    """An action for every seat: what `bot` would do there, if that seat must act."""
    seats = jnp.arange(rules.num_players)
    if isinstance(rules, InTurns):
        seat = rules.mover(state)
        action = bot(rules.observe(state, seat), chance.fold_in(key, seat))
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (len(seats), *jnp.shape(x))), action)
    return jax.vmap(lambda seat, key: bot(rules.observe(state, seat), key))(seats, chance.fold_in(key, seats))


def is_due(rules: Game, match: Match, seat: Array) -> Array:
    return rules.acting(match.state)[seat]


def replace_seat(everyone: Tree, seat: Array, own: Tree) -> Tree:
    return jax.tree.map(lambda all_, one: all_.at[seat].set(one), everyone, own)


def heard(said: Tree, seat: Array, reply: Tree, spoke: Array) -> Tree:
    """Every seat's latest reply, with that of `seat` replaced if it spoke."""
    return replace_seat(said, seat, select(spoke, reply, unstack(said, seat)))


def reminded(game: TextGame, match: Match, seat: Array, own: Array | bool = False) -> Match:
    """The match with the engine's memory in place of `seat`'s own, unless `own`."""
    if not game.remembers:
        return match
    recalled = game.recall(game.rules.observe(match.state, seat), unstack(match.said, seat))
    return match._replace(said=heard(match.said, seat, recalled, jnp.logical_not(own)))


def joined(game: TextGame, state: State, seat: Array) -> Match:
    """A match that `seat` enters at `state`, with the engine's memory."""
    return reminded(game, at_state(game, state), seat)


def step(rules: Game, match: Match, actions: Action, key: PRNGKeyArray) -> Match:
    state, rewards = _step(rules, match.state, actions, key)
    return Match(state, match.said, match.earned + rewards)


@partial(jax.jit, static_argnums=0)  # so that a program traces the rules once, however often it plays
def _step(rules: Game, state: State, actions: Action, key: PRNGKeyArray) -> tuple[State, Array]:
    return rules.step(state, actions, key)


def play_on(
    rules: Game,
    bot: Bot,
    match: Match,
    seat: Array,
    own: Bot,
    key: PRNGKeyArray,
    turns: Array | int,
    opening: Action = None,
) -> Match:
    """Play by script until the game ends, or until `seat`, played by `own`, is due after `turns` decisions.

    `opening` is an action that it takes first. That shares the loop, so that the rules are compiled once.
    """
    for_opening, key = (key, key) if opening is None else jax.random.split(key)

    def going(carry: tuple[Match, Array, Array]) -> Array:
        match, _, taken = carry
        return (taken < 0) | (~rules.done(match.state) & ~(is_due(rules, match, seat) & (taken >= turns)))

    def turn(carry: tuple[Match, Array, Array]) -> tuple[Match, Array, Array]:
        match, key, taken = carry
        next_key, for_own, for_step = chance.split(key, 3)
        move = next_key, jax.jit(own)(rules.observe(match.state, seat), for_own), for_step
        key, action, for_step = move if opening is None else select(taken < 0, (key, opening, for_opening), move)
        for_bots, for_chance = chance.split(for_step)
        actions = replace_seat(bot_actions(rules, bot, match.state, for_bots), seat, action)
        after = step(rules, match, actions, for_chance)
        return after, key, taken + ((taken < 0) | is_due(rules, match, seat))

    return jax.lax.while_loop(going, turn, (match, key, jnp.int32(0 if opening is None else -1)))[0]


def random_views(game: TextGame, key: PRNGKeyArray, count: int) -> list[tuple[Observation, Reply]]:
    """(observation, said) on the host, for random seats at random points of randomly played games."""
    views = jax.device_get(jax.jit(jax.vmap(partial(_random_view, game)))(jax.random.split(key, count)))
    return [unstack(views, index) for index in range(count)]


def _random_view(game: TextGame, key: PRNGKeyArray) -> tuple[Observation, Reply]:
    rules = game.rules
    for_seat, for_turns, for_start, for_play = jax.random.split(key, 4)
    seat = jax.random.randint(for_seat, (), 0, rules.num_players)
    turns = jax.random.randint(for_turns, (), 0, rules.max_decisions)
    bot = rules.bots["random"]
    match = play_on(rules, bot, new_match(game, for_start), seat, bot, for_play, turns)
    return rules.observe(match.state, seat), reminded(game, match, seat).said

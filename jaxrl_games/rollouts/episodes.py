"""Groups of whole games, in which any seats may be the model's.

Each wave asks every game for one reply, from the first of its model seats that is due and has not answered. A game
steps once all of those have, so seats that move at once never read each other's replies to the same turn.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxrl_games.games import gameplay
from jaxrl_games.games.gameplay import Match
from jaxrl_games.generation import data_parallel
from jaxrl_games.generation.kv_cache import KVCache
from jaxrl_games.rollouts import opponent_mix
from jaxrl_games.rollouts.batch import Batch, Rollouts, Seated
from jaxrl_games.rollouts.opponent_mix import FIRST_BOT, RIVAL, SELF, Cast
from jaxrl_games.runtime import seeds
from jaxrl_games.runtime.trees import select
from jaxrl_games.text.forms import Reply
from models.backbone import Adapter, Backbone


class Answers(NamedTuple):
    actions: Any
    replies: Reply


class _Table(NamedTuple):
    match: Match
    cast: Cast
    written: Reply  # every seat's latest reply, with those that the next step will make known
    actions: Any  # of those replies
    answered: Bool[Array, "players"]  # in this step
    turns: Int[Array, "players"]  # decisions made
    luck: PRNGKeyArray  # the same for a whole group


class _Carry(NamedTuple):
    tables: _Table
    own_rules: KVCache
    frozen_rules: KVCache


def play(
    rollouts: Rollouts,
    backbone: Backbone,
    adapter: Adapter,
    key: PRNGKeyArray,
    games: Seated | None = None,
    frozen: Adapter | None = None,
) -> Batch:
    """Play each group's game S times with the same cast: from `games`, or else a new one.

    A reply earns what follows from it, and the game's own terms for itself alone. `frozen` plays for the pool.
    """
    next_wave = jax.jit(lambda carry, index: wave(rollouts, backbone, adapter, key, carry, index, frozen))  # one trace

    def wave_if_due(carry: _Carry, index: Array) -> tuple[_Carry, Batch]:
        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(next_wave, carry, index)[1])
        going = jax.vmap(partial(_due, rollouts))(carry.tables).any()
        return jax.lax.cond(going, next_wave, lambda carry, _: (carry, nothing), carry, index)

    end, batch = jax.lax.scan(wave_if_due, begin(rollouts, backbone, key, games), jnp.arange(most_waves(rollouts)))
    return credited(rollouts, batch, end.tables)


def most_waves(rollouts: Rollouts) -> int:
    return rollouts.generator.game.rules.max_decisions * rollouts.model_seats


def begin(rollouts: Rollouts, backbone: Backbone, key: PRNGKeyArray, games: Seated | None) -> _Carry:
    for_deals, for_luck, _ = jax.random.split(key, 3)
    firsts = jax.vmap(rollouts.opening)(seeds.keys(for_deals, rollouts.groups)) if games is None else games
    match, _, cast = jax.tree.map(lambda x: jnp.repeat(x, rollouts.group_size, axis=0), firsts)
    actions, nobody = jax.vmap(jax.vmap(rollouts.generator.game.to_action))(match.said), jnp.zeros(cast.shape, bool)
    start = _Table(match, cast, match.said, actions, nobody, jnp.zeros_like(cast), _shared(rollouts, for_luck))
    blank = rollouts.generator.no_rules(backbone)
    return _Carry(jax.vmap(partial(_played_on, rollouts))(start), blank, blank)


def turn_up(rollouts: Rollouts, key: PRNGKeyArray, tables: _Table, index: Array) -> tuple[Seated, Array, Array]:
    """The seat that this wave asks in each game, its role (a bot's where none is due), and the keys of its reply."""
    for_replies, for_memory, _ = _wave_keys(key, index)
    due = jax.vmap(partial(_due, rollouts))(tables)
    seats = due.argmax(-1)
    before = rollouts.remind(Seated(tables.match, seats, tables.cast), _shared(rollouts, for_memory))
    return before, jnp.where(due.any(-1), _of(tables.cast, seats), FIRST_BOT), seeds.keys(for_replies, len(seats), 1)


def wave(
    rollouts: Rollouts,
    backbone: Backbone,
    adapter: Adapter,
    key: PRNGKeyArray,
    carry: _Carry,
    index: Array,
    frozen: Adapter | None = None,
    rivals: Answers | None = None,
) -> tuple[_Carry, Batch]:
    """The rival's seats are answered by `frozen`, or else from `rivals`."""
    (tables, own_rules, frozen_rules), generator = carry, rollouts.generator
    tables = data_parallel.games(rollouts.mesh, tables)
    (before, roles, keys), to_actions = turn_up(rollouts, key, tables, index), jax.vmap(generator.game.to_action)
    spoken, seats = rollouts.speak(backbone, adapter, before, keys, own_rules, index > 0, roles == SELF), before.seat
    answers = Answers(to_actions(spoken.replies), spoken.replies)
    if frozen is not None:
        others = rollouts.speak(backbone, frozen, before, keys, frozen_rules, index > 0, roles == RIVAL)
        rivals, frozen_rules = Answers(to_actions(others.replies), others.replies), others.rules
    if rivals is not None:
        answers = jax.vmap(select)(roles == RIVAL, rivals, answers)
    for_judging, turns = _shared(rollouts, _wave_keys(key, index)[2]), _of(tables.turns, seats)
    judged = rollouts.judge(before, jax.tree.map(lambda x: x[:, None], spoken.replies), for_judging, None)
    # The first decision is credited with the whole game.
    sunk = {name: -_of(so_far, seats) * (turns > 0) for name, so_far in jax.vmap(rollouts.totals)(tables.match).items()}
    after = jax.vmap(partial(_answered, rollouts))(tables, seats, answers, roles < FIRST_BOT)
    return _Carry(after, spoken.rules, frozen_rules), rollouts.wave(
        spoken, sunk | judged, seats, turns, before.match.state
    )


def credited(rollouts: Rollouts, batch: Batch, ends: _Table) -> Batch:
    """The waves' replies, each with what followed from it."""
    own = jax.nn.one_hot(batch.seats, rollouts.generator.game.rules.num_players) * batch.live[..., None]
    terms, final = dict(batch.terms), jax.vmap(rollouts.totals)(ends.match)
    for name in terms.keys() & rollouts.lasting:
        if name in final:
            terms[name] += (own * final[name].reshape(own.shape[1:])).sum(-1)
        else:
            terms[name] = (own * jax.lax.cumsum(own * terms[name][..., None], reverse=True)).sum(-1)
    return batch._replace(terms=terms)


def _wave_keys(key: PRNGKeyArray, index: Array) -> PRNGKeyArray:
    return jax.random.split(jax.random.fold_in(jax.random.split(key, 3)[2], index), 3)


def _shared(rollouts: Rollouts, key: PRNGKeyArray) -> PRNGKeyArray:
    return jnp.repeat(seeds.keys(key, rollouts.groups), rollouts.group_size)


def _of(values: Array, seats: Array) -> Array:
    return values[jnp.arange(len(seats)), seats]


def _due(rollouts: Rollouts, table: _Table) -> Bool[Array, "players"]:
    return rollouts.generator.game.rules.acting(table.match.state) & (table.cast < FIRST_BOT) & ~table.answered


def _answered(rollouts: Rollouts, table: _Table, seat: Array, answer: Answers, spoke: Array) -> _Table:
    now = spoke & (jnp.arange(len(table.cast)) == seat)
    actions, written = gameplay.heard(Answers(table.actions, table.written), seat, answer, spoke)
    table = table._replace(written=written, actions=actions)
    return _played_on(rollouts, table._replace(answered=table.answered | now, turns=table.turns + now))


def _played_on(rollouts: Rollouts, table: _Table) -> _Table:
    """Step until a model must speak, or the game is over."""
    game = rollouts.generator.game
    script = opponent_mix.script(game.rules, rollouts.odds, table.cast)

    def step(table: _Table) -> _Table:
        luck, for_bots, for_chance = jax.random.split(table.luck, 3)
        scripted = gameplay.bot_actions(game.rules, script, table.match.state, for_bots)
        actions = jax.vmap(select)(table.answered, table.actions, scripted)
        match = gameplay.step(game.rules, table.match._replace(said=table.written), actions, for_chance)
        return table._replace(match=match, answered=jnp.zeros_like(table.answered), luck=luck)

    return jax.lax.while_loop(lambda t: ~game.rules.done(t.match.state) & ~_due(rollouts, t).any(), step, table)

"""Groups of whole games, in which any seats may be the model's.

Each wave asks every game for one reply, from the first of its model seats that is due and has not answered. A game
steps once all of those have, so seats that move at once never read each other's replies to the same turn.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from envs_jax.protocol import Action
from jaxrl_games.games import gameplay
from jaxrl_games.games.gameplay import Match
from jaxrl_games.generation import data_parallel
from jaxrl_games.generation.generator import Generation, SystemCache
from jaxrl_games.policies.game_generator import Views
from jaxrl_games.policies.players import Player
from jaxrl_games.rollouts import opponent_mix
from jaxrl_games.rollouts.batch import RIVAL_REPLIES, Batch
from jaxrl_games.rollouts.opponent_mix import FIRST_BOT, RIVAL, SELF, Roles
from jaxrl_games.rollouts.setup import RolloutSetup, Seated
from jaxrl_games.runtime import seeds
from jaxrl_games.runtime.trees import select, unstack
from jaxrl_games.text.forms import Reply
from models.backbone import Adapter, Backbone


class _Answer(NamedTuple):
    action: Action
    reply: Reply


class _Table(NamedTuple):
    match: Match
    roles: Roles
    latest: _Answer  # of every seat, with those that the next step will make known
    answered: Bool[Array, "players"]  # in this step
    turns: Int[Array, "players"]  # decisions made
    luck: PRNGKeyArray  # the same for a whole group


class _Carry(NamedTuple):
    tables: _Table
    key: PRNGKeyArray
    waves: Int[Array, ""]  # played so far
    own_system: SystemCache
    rival_system: SystemCache


def play(
    setup: RolloutSetup,
    backbone: Backbone,
    adapter: Adapter,
    key: PRNGKeyArray,
    games: Seated | None = None,
    rival: Adapter | Player | None = None,
) -> Batch:
    """Play each group's game S times with the same roles: from `games`, or else a new one.

    A reply earns what follows from it, and the game's own terms for itself alone. The `rival` is a frozen copy of the
    weights, or any other player. Such a player cannot be compiled in, so the host then calls the waves one by one.
    """
    waves = setup.game.rules.max_decisions * setup.model_seats
    carry = _begin(setup, backbone, key, games)

    if not callable(rival):
        wave = partial(_wave_if_due, setup, backbone, adapter, rival)
        carry, batch = jax.lax.scan(wave, carry, length=waves)
        return _credited(setup, batch, carry.tables)
    played: list[Batch] = []
    while len(played) < waves:
        before, roles, keys = _turn_up(setup, carry)
        if played and (roles == FIRST_BOT).all():
            break
        moves, _ = rival(before.match, before.seat, keys[:, 0], np.asarray(roles == RIVAL))
        carry, batch = _wave_if_due(setup, backbone, adapter, None, carry, _Answer(moves.actions, moves.replies))
        played.append(batch)
    played += [jax.tree.map(jnp.zeros_like, played[0])] * (waves - len(played))
    return _credited(setup, jax.tree.map(lambda *each: jnp.stack(each), *played), carry.tables)


@jax.jit
def _begin(setup: RolloutSetup, backbone: Backbone, key: PRNGKeyArray, games: Seated | None) -> _Carry:
    for_deals, for_luck, for_waves = jax.random.split(key, 3)
    firsts = jax.vmap(setup.opening)(seeds.keys(for_deals, setup.groups)) if games is None else games
    match, roles = jax.tree.map(lambda x: jnp.repeat(x, setup.group_size, axis=0), (firsts.match, firsts.cast))
    latest = _Answer(jax.vmap(jax.vmap(setup.game.to_action))(match.said), match.said)
    tables = _Table(match, roles, latest, jnp.zeros_like(roles, bool), jnp.zeros_like(roles), _shared(setup, for_luck))
    empty = setup.generator.empty_system(backbone)
    return _Carry(jax.vmap(partial(_played_on, setup))(tables), for_waves, jnp.int32(0), empty, empty)


@jax.jit
def _turn_up(setup: RolloutSetup, carry: _Carry) -> tuple[Seated, Array, PRNGKeyArray]:
    """The seat that this wave asks in each game, its role (a bot's where none is due), and the keys of its reply."""
    tables = carry.tables
    for_replies, for_memory, _ = _wave_keys(carry)
    due = jax.vmap(partial(_due, setup))(tables)
    seats = due.argmax(-1)
    before = setup.remind(Seated(tables.match, seats, tables.roles), _shared(setup, for_memory))
    roles = jnp.where(due.any(-1), _of(tables.roles, seats), FIRST_BOT)
    return before, roles, seeds.keys(for_replies, len(seats), 1)


@jax.jit
def _wave_if_due(
    setup: RolloutSetup,
    backbone: Backbone,
    adapter: Adapter,
    frozen: Adapter | None,
    carry: _Carry,
    rivals: _Answer | None,
) -> tuple[_Carry, Batch]:
    """The rival's seats are answered by `frozen`, or else from `rivals`. After the last game, a wave is empty."""
    generator = setup.generator

    @jax.jit  # so that it is traced once
    def wave(carry: _Carry, rivals: _Answer | None) -> tuple[_Carry, Batch]:
        tables = data_parallel.split_games(setup.mesh, carry.tables)
        before, roles, keys = _turn_up(setup, carry._replace(tables=tables))

        def ask(weights: Adapter, system: SystemCache, role: int) -> tuple[Generation, _Answer]:
            prompts = generator.prompts(Views.of(setup.game, before.match, before.seat, roles == role), keys)
            made = generator.generate(backbone, weights, prompts, setup.temperature, system)
            replies = generator.read(made)
            return made, _Answer(jax.vmap(setup.game.to_action)(replies), replies)

        made, own = ask(adapter, carry.own_system, SELF)
        counts = {}
        if frozen is not None:
            others, rivals = ask(frozen, carry.rival_system, RIVAL)
            carry = carry._replace(rival_system=others.system)
            counts = {RIVAL_REPLIES: setup.counted(before, others, rivals.reply)} if generator.free else {}
        answers = own if rivals is None else jax.vmap(select)(roles == RIVAL, rivals, own)
        after = jax.vmap(partial(_answered, setup))(tables, before.seat, answers, roles < FIRST_BOT)

        # `_credited` adds the final totals. So a seat's first reply gets the whole game, and a later one the rest.
        turns = _of(tables.turns, before.seat)
        so_far = jax.vmap(setup.totals)(tables.match)
        earned = {name: -_of(total, before.seat) * (turns > 0) for name, total in so_far.items()}
        earned |= setup.judge(
            before, unstack(own.reply, (slice(None), None)), _shared(setup, _wave_keys(carry)[2]), None
        )
        carry = carry._replace(tables=after, waves=carry.waves + 1, own_system=made.system)
        batch = setup.wave(before, made, own.reply, earned, turns)
        return carry, batch._replace(counts={**batch.counts, **counts})

    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(wave, carry, rivals)[1])
    going = jax.vmap(partial(_due, setup))(carry.tables).any()
    return jax.lax.cond(going, wave, lambda carry, _: (carry, nothing), carry, rivals)


@jax.jit
def _credited(setup: RolloutSetup, batch: Batch, ends: _Table) -> Batch:
    """The waves' replies, each with what followed from it."""
    own = jax.nn.one_hot(batch.seats, setup.game.rules.num_players) * batch.live[..., None]
    final = jax.vmap(setup.totals)(ends.match)
    terms = dict(batch.terms)
    for name in terms.keys() & setup.cumulative_terms:
        if name in final:
            terms[name] += (own * final[name].reshape(own.shape[1:])).sum(-1)
        else:
            terms[name] = (own * jax.lax.cumsum(own * terms[name][..., None], reverse=True)).sum(-1)
    return batch._replace(terms=terms)


def _wave_keys(carry: _Carry) -> PRNGKeyArray:
    return jax.random.split(jax.random.fold_in(carry.key, carry.waves), 3)


def _shared(setup: RolloutSetup, key: PRNGKeyArray) -> PRNGKeyArray:
    return jnp.repeat(seeds.keys(key, setup.groups), setup.group_size)


def _of(values: Array, seats: Array) -> Array:
    return values[jnp.arange(len(seats)), seats]


def _due(setup: RolloutSetup, table: _Table) -> Bool[Array, "players"]:
    return setup.game.rules.acting(table.match.state) & (table.roles < FIRST_BOT) & ~table.answered


def _answered(setup: RolloutSetup, table: _Table, seat: Array, answer: _Answer, spoke: Array) -> _Table:
    now = spoke & (jnp.arange(len(table.roles)) == seat)
    latest = gameplay.heard(table.latest, seat, answer, spoke)
    return _played_on(setup, table._replace(latest=latest, answered=table.answered | now, turns=table.turns + now))


def _played_on(setup: RolloutSetup, table: _Table) -> _Table:
    """Step until a model must speak, or the game is over."""
    rules = setup.game.rules
    script = opponent_mix.script(rules, setup.mix, table.roles)

    def step(table: _Table) -> _Table:
        luck, for_bots, for_chance = jax.random.split(table.luck, 3)
        scripted = gameplay.bot_actions(rules, script, table.match.state, for_bots)
        actions = jax.vmap(select)(table.answered, table.latest.action, scripted)
        match = gameplay.step(rules, table.match._replace(said=table.latest.reply), actions, for_chance)
        return table._replace(match=match, answered=jnp.zeros_like(table.answered), luck=luck)

    return jax.lax.while_loop(lambda t: ~rules.done(t.match.state) & ~_due(setup, t).any(), step, table)

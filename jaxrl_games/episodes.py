"""Groups of whole games, in which any seats may be the model's.

Each wave asks every game for one reply, from the first of its model seats that is due and has not answered. A game
steps once all of those have, so seats that move at once never read each other's replies to the same turn.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxrl_games import casting, matchplay, seeds
from jaxrl_games.casting import FIRST_BOT, POOL, SELF, Cast
from jaxrl_games.forms import Reply
from jaxrl_games.matchplay import Match
from jaxrl_games.prefix_tree import Store
from jaxrl_games.rollouts import Batch, Rollouts, Seated
from models.backbone import Adapter, Backbone


class _Table(NamedTuple):
    match: Match
    cast: Cast
    written: Reply  # every seat's latest reply, with those that the next step will make known
    answered: Bool[Array, "players"]  # in this step
    turns: Int[Array, "players"]  # decisions made
    luck: PRNGKeyArray  # the same for a whole group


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
    for_deals, for_luck, for_waves = jax.random.split(key, 3)
    speaker, rules, rows = rollouts.speaker, rollouts.speaker.game.rules, rollouts.groups * rollouts.group_size
    totals = jax.vmap(rollouts.totals)

    def shared(key: PRNGKeyArray) -> PRNGKeyArray:
        return jnp.repeat(seeds.keys(key, rollouts.groups), rollouts.group_size)

    @jax.jit  # to be traced once
    def wave(carry: tuple[_Table, Store, Store], index: Array) -> tuple[tuple[_Table, Store, Store], Batch]:
        tables, own_rules, frozen_rules = carry
        for_replies, for_memory, for_judging = jax.random.split(jax.random.fold_in(for_waves, index), 3)
        due = jax.vmap(partial(_due, rollouts))(tables)
        seats, keys = due.argmax(-1), seeds.keys(for_replies, rows, 1)
        roles = jnp.where(due.any(-1), _of(tables.cast, seats), FIRST_BOT)
        before = rollouts.remind(Seated(tables.match, seats, tables.cast), shared(for_memory))
        spoken = rollouts.speak(backbone, adapter, before, keys, own_rules, index > 0, roles == SELF)
        replies = spoken.replies
        if frozen is not None:
            others = rollouts.speak(backbone, frozen, before, keys, frozen_rules, index > 0, roles == POOL)
            replies = jax.vmap(matchplay.select)(roles == POOL, others.replies, replies)
            frozen_rules = speaker.rules_of(others.store)
        judged = rollouts.judge(before, jax.tree.map(lambda x: x[:, None], replies), shared(for_judging), None)
        turns = _of(tables.turns, seats)
        # The first decision is credited with the whole game.
        sunk = {name: -_of(so_far, seats) * (turns > 0) for name, so_far in totals(tables.match).items()}
        after = jax.vmap(partial(_answered, rollouts))(tables, seats, replies, due.any(-1))
        return (after, speaker.rules_of(spoken.store), frozen_rules), rollouts.wave(spoken, sunk | judged, seats, turns)

    def wave_if_due(carry: Any, index: Array) -> tuple[Any, Batch]:
        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(wave, carry, index)[1])
        going = jax.vmap(partial(_due, rollouts))(carry[0]).any()
        return jax.lax.cond(going, wave, lambda carry, _: (carry, nothing), carry, index)

    firsts = jax.vmap(rollouts.opening)(seeds.keys(for_deals, rollouts.groups)) if games is None else games
    match, _, cast = jax.tree.map(lambda x: jnp.repeat(x, rollouts.group_size, axis=0), firsts)
    start = _Table(match, cast, match.said, jnp.zeros(cast.shape, bool), jnp.zeros_like(cast), shared(for_luck))
    start, blank = jax.vmap(partial(_played_on, rollouts))(start), speaker.no_rules(backbone)
    waves = jnp.arange(rules.max_decisions * rollouts.model_seats)
    (ends, _, _), batch = jax.lax.scan(wave_if_due, (start, blank, blank), waves)

    own = jax.nn.one_hot(batch.seats, rules.num_players) * batch.live[..., None]
    terms, final = dict(batch.terms), totals(ends.match)
    for name in terms.keys() & rollouts.lasting:
        if name in final:
            terms[name] += (own * final[name].reshape(own.shape[1:])).sum(-1)
        else:
            terms[name] = (own * jax.lax.cumsum(own * terms[name][..., None], reverse=True)).sum(-1)
    return batch._replace(terms=terms)


def _of(values: Array, seats: Array) -> Array:
    return values[jnp.arange(len(seats)), seats]


def _due(rollouts: Rollouts, table: _Table) -> Bool[Array, "players"]:
    return rollouts.speaker.game.rules.acting(table.match.state) & (table.cast < FIRST_BOT) & ~table.answered


def _answered(rollouts: Rollouts, table: _Table, seat: Array, reply: Reply, spoke: Array) -> _Table:
    now = spoke & (jnp.arange(len(table.cast)) == seat)
    written = matchplay.heard(table.written, seat, reply, spoke)
    return _played_on(rollouts, table._replace(written=written, answered=table.answered | now, turns=table.turns + now))


def _played_on(rollouts: Rollouts, table: _Table) -> _Table:
    """Step until a model must speak, or the game is over."""
    game = rollouts.speaker.game
    script = casting.script(game.rules, rollouts.odds, table.cast)

    def step(table: _Table) -> _Table:
        luck, for_bots, for_chance = jax.random.split(table.luck, 3)
        scripted = matchplay.bot_actions(game.rules, script, table.match.state, for_bots)
        actions = jax.vmap(matchplay.select)(table.answered, jax.vmap(game.to_action)(table.written), scripted)
        match = matchplay.step(game.rules, table.match._replace(said=table.written), actions, for_chance)
        return table._replace(match=match, answered=jnp.zeros_like(table.answered), luck=luck)

    return jax.lax.while_loop(lambda t: ~game.rules.done(t.match.state) & ~_due(rollouts, t).any(), step, table)

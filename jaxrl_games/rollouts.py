"""Collecting groups of replies to compare, on the device. Forks and episodes give the same batch."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from envs_jax.protocol import Bot
from jaxrl_games import matchplay
from jaxrl_games.forms import Reply
from jaxrl_games.matchplay import Match
from jaxrl_games.prefix_tree import Store, Tree
from jaxrl_games.sampler import Samples
from jaxrl_games.speaker import Speaker, Spoken
from models.backbone import Adapter, Backbone

REWARD_TERMS = ("game", "length", "format")


class Seated(NamedTuple):
    match: Match
    seat: Int[Array, ""]


class Batch(NamedTuple):
    """W waves of G groups of S replies. A wave is one pass of the sampler: forks have one, episodes one a turn."""

    trees: Tree  # [W, ...]
    samples: Samples  # [W, G*S, ...]
    terms: dict[str, Float[Array, "W G S"]]  # unweighted; in wave 0 they stand for the whole game
    valid: Bool[Array, "W G S"]  # readable and legal
    live: Bool[Array, "W G S"]


@dataclass(frozen=True)
class Rollouts:
    speaker: Speaker
    opponent: Bot
    seat: int | None  # None draws a seat for each game
    groups: int
    group_size: int
    temperature: float
    playout_bot: Bot  # plays the learner's seat after a fork
    playouts: int

    def deal(self, key: PRNGKeyArray, turns: Array | int = 0) -> Seated:
        """A new game, played by script until the learner is due after `turns` decisions."""
        game, (for_seat, for_start, for_play) = self.speaker.game, jax.random.split(key, 3)
        drawn = jax.random.randint(for_seat, (), 0, game.rules.num_players)
        seat = drawn if self.seat is None else jnp.int32(self.seat)
        return Seated(self._play_on(matchplay.new_match(game, for_start), seat, for_play, turns), seat)

    def first_games(self, key: PRNGKeyArray, delay: Array | int = 0) -> Seated:
        """A game per group, spread over the turns so that a batch does not come from one stage of play."""
        most = self.speaker.game.rules.max_decisions
        turns = (jnp.arange(self.groups) * most // self.groups + delay) % most
        return jax.vmap(self.deal)(jax.random.split(key, self.groups), turns)

    def fork(
        self, backbone: Backbone, adapter: Adapter, games: Seated, key: PRNGKeyArray
    ) -> tuple[Batch, Seated, Store]:
        """Sample replies to each live game, value each by playouts, and move the game on by the first."""
        for_replies, for_values, for_moves, for_deals = jax.random.split(key, 4)
        shape, speaker = (self.groups, self.group_size), self.speaker
        spoken = self._speak(backbone, adapter, games, _keys(for_replies, *shape), speaker.no_rules(backbone), False)
        replies = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), spoken.replies)
        of_group = jax.vmap(self._value, in_axes=(None, 0, None))  # a group's replies share their luck
        with jax.named_scope("playouts"):
            values = jax.vmap(of_group)(games, replies, _keys(for_values, self.groups))

        def carry_on(seated: Seated, reply: Reply, for_move: Array, for_deal: Array) -> Seated:
            moved = self._move(seated, reply, for_move)
            return jax.lax.cond(speaker.game.rules.done(moved.match.state), self.deal, lambda _: moved, for_deal)

        first = matchplay.unstack(replies, (slice(None), 0))
        games = jax.vmap(carry_on)(games, first, _keys(for_moves, self.groups), _keys(for_deals, self.groups))
        batch = self._wave(spoken, values)
        return jax.tree.map(lambda x: x[None], batch), games, spoken.store

    def episode(
        self, backbone: Backbone, adapter: Adapter, games: Seated, key: PRNGKeyArray
    ) -> tuple[Batch, Seated, None]:
        """Play each group's game S times from one seed, in one seat. A reply earns what follows from it."""
        for_deals, for_turns = jax.random.split(key)
        speaker, rows = self.speaker, self.groups * self.group_size

        def turn(carry: tuple[Seated, Store], index: Array) -> tuple[tuple[Seated, Store], Batch]:
            before, rules = carry
            for_replies, for_moves = jax.random.split(jax.random.fold_in(for_turns, index))
            spoken = self._speak(backbone, adapter, before, _keys(for_replies, rows, 1), rules, index > 0)
            luck = jnp.repeat(_keys(for_moves, self.groups), self.group_size)
            after = jax.vmap(self._move)(before, spoken.replies, luck)
            gained = jax.vmap(lambda a, b: a.match.earned[a.seat] - b.match.earned[b.seat] * (index > 0))(after, before)
            return (after, speaker.rules_of(spoken.store)), self._wave(spoken, gained)

        start = jax.vmap(self.deal)(jnp.repeat(_keys(for_deals, self.groups), self.group_size))
        turns = jnp.arange(speaker.game.rules.max_decisions)
        _, batch = jax.lax.scan(turn, (start, speaker.no_rules(backbone)), turns)
        to_go = {name: jax.lax.cumsum(term, reverse=True) for name, term in batch.terms.items()}
        return batch._replace(terms=to_go), games, None

    def _speak(
        self, backbone: Backbone, adapter: Adapter, games: Seated, keys: Array, rules: Store, ready: Any
    ) -> Spoken:
        game = self.speaker.game.rules
        observations = jax.vmap(game.observe)(games.match.state, games.seat)
        active = jax.vmap(partial(matchplay.is_due, game))(*games)
        shares_prompts = keys.shape[1] > 1  # then there is one wave, and the update can reuse its store
        return self.speaker.speak(
            backbone,
            adapter,
            observations,
            games.match.said,
            active,
            keys,
            self.temperature,
            rules,
            ready,
            shares_prompts,
        )

    def _wave(self, spoken: Spoken, game_reward: Array) -> Batch:
        lengths, valid = spoken.samples.lengths, spoken.valid
        live = lengths > 0
        terms = dict(zip(REWARD_TERMS, [game_reward, -1.0 * lengths, -1.0 * (live & ~valid)], strict=True))
        grouped = jax.tree.map(lambda x: x.reshape(self.groups, self.group_size), (terms, valid, live))
        return Batch(spoken.tree, spoken.samples, *grouped)

    def _move(self, seated: Seated, reply: Reply, key: PRNGKeyArray, turns: int = 0) -> Seated:
        """Play the reply, and then by script until the learner is due after `turns` more decisions."""
        game, (match, seat), (for_step, for_rest) = self.speaker.game, seated, jax.random.split(key)
        match = matchplay.step_against(game.rules, self.opponent, match, seat, game.to_action(reply), for_step)
        match = match._replace(said=matchplay.replace_seat(match.said, seat, reply))
        return Seated(self._play_on(match, seat, for_rest, turns), seat)

    def _value(self, seated: Seated, reply: Reply, key: PRNGKeyArray) -> Float[Array, ""]:
        """The game's expected total reward after this reply, with the true state and fresh chance."""
        to_the_end = self.speaker.game.rules.max_decisions
        ends = jax.vmap(lambda key: self._move(seated, reply, key, to_the_end))(_keys(key, self.playouts))
        return ends.match.earned[:, seated.seat].mean()

    def _play_on(self, match: Match, seat: Array, key: PRNGKeyArray, turns: Array | int) -> Match:
        bare = match._replace(said=None)  # type: ignore[arg-type]  # scripts neither read nor write messages
        after = matchplay.play_on(self.speaker.game.rules, self.opponent, bare, seat, self.playout_bot, key, turns)
        return after._replace(said=match.said)


def _keys(key: PRNGKeyArray, *shape: int) -> PRNGKeyArray:
    """A key per row, derived from the row's index in the whole batch."""
    indices = jnp.arange(math.prod(shape))
    return jax.vmap(jax.random.fold_in, in_axes=(None, 0))(key, indices).reshape(shape)

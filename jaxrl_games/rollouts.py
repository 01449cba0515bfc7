"""Collecting groups of replies to compare, on the device. Forks and episodes give the same batch."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from envs_jax.protocol import Bot
from jaxrl_games import matchplay, positions, seeds
from jaxrl_games.forms import Reply
from jaxrl_games.matchplay import Match
from jaxrl_games.prefix_tree import Store, Tree
from jaxrl_games.records.protocol import Position
from jaxrl_games.sampler import Samples
from jaxrl_games.speaker import Speaker, Spoken
from models.backbone import Adapter, Backbone

REWARD_TERMS = ("game", "length", "format")  # a game may add its own


class Seated(NamedTuple):
    match: Match
    seat: Int[Array, ""]


class Batch(NamedTuple):
    """W waves of G groups of S replies. A wave is one pass of the sampler: forks have one, episodes one a turn."""

    trees: Tree  # [W, ...]
    samples: Samples  # [W, G*S, ...]
    terms: dict[str, Float[Array, "W G S"]]  # unweighted; those of REWARD_TERMS run to the end of the game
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
    terms: tuple[str, ...] = REWARD_TERMS
    own_memory: Array | float = 1.0  # the chance that a prompt has the learner's own memory, and not the engine's

    def deal(self, key: PRNGKeyArray, turns: Array | int = 0) -> Seated:
        """A new game, played by script until the learner is due after `turns` decisions."""
        game, (for_seat, for_start, for_play) = self.speaker.game, jax.random.split(key, 3)
        drawn = jax.random.randint(for_seat, (), 0, game.rules.num_players)
        seat = drawn if self.seat is None else jnp.int32(self.seat)
        match = self._play_on(matchplay.new_match(game, for_start), seat, for_play, turns)
        return Seated(matchplay.reminded(game, match, seat), seat)

    def seat_at(
        self, backbone: Backbone, adapter: Adapter, given: Position, key: PRNGKeyArray, looks_back: bool
    ) -> Seated:
        """Games that stand at the given positions.

        The learner never played there. With `looks_back` it first answers each seat's previous turn, so that it has a
        memory of its own.
        """
        join = jax.vmap(partial(matchplay.joined, self.speaker.game))
        now = join(given.state, given.seat)
        if looks_back and self.speaker.game.remembers:
            before, blank = Seated(join(given.earlier, given.seat), given.seat), self.speaker.no_rules(backbone)
            replies = self._speak(backbone, adapter, before, seeds.keys(key, self.groups, 1), blank, False).replies
            now = now._replace(said=jax.vmap(matchplay.heard)(now.said, given.seat, replies, given.has_earlier))
        return Seated(now, given.seat)

    def first_games(self, key: PRNGKeyArray, delay: Array | int = 0) -> Seated:
        """A game per group, spread over the turns so that a batch does not come from one stage of play."""
        most = self.speaker.game.rules.max_decisions
        turns = (jnp.arange(self.groups) * most // self.groups + delay) % most
        return jax.vmap(self.deal)(jax.random.split(key, self.groups), turns)

    def fork(
        self, backbone: Backbone, adapter: Adapter, games: Seated, key: PRNGKeyArray, given: Position | None = None
    ) -> tuple[Batch, Seated, Store]:
        """Sample replies to each game, value each by playouts, and move the game on by the first.

        `given` is the positions at which the games stand, if those come from data.
        """
        for_replies, for_values, for_moves, for_deals, for_memory, for_judging = jax.random.split(key, 6)
        games = self._remind(games, seeds.keys(for_memory, self.groups))
        shape, speaker = (self.groups, self.group_size), self.speaker
        spoken = self._speak(
            backbone, adapter, games, seeds.keys(for_replies, *shape), speaker.no_rules(backbone), False
        )
        replies = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), spoken.replies)
        of_group = jax.vmap(self._value, in_axes=(None, 0, None))  # a group's replies share their luck
        with jax.named_scope("playouts"):
            values = jax.vmap(of_group)(games, replies, seeds.keys(for_values, self.groups))
        judged = self._judge(games, replies, seeds.keys(for_judging, self.groups), given)

        def carry_on(seated: Seated, reply: Reply, for_move: Array, for_deal: Array) -> Seated:
            moved = self._move(seated, reply, for_move)
            return jax.lax.cond(speaker.game.rules.done(moved.match.state), self.deal, lambda _: moved, for_deal)

        first = matchplay.unstack(replies, (slice(None), 0))
        games = jax.vmap(carry_on)(games, first, seeds.keys(for_moves, self.groups), seeds.keys(for_deals, self.groups))
        batch = self._wave(spoken, values, judged)
        return jax.tree.map(lambda x: x[None], batch), games, spoken.store

    def episode(
        self, backbone: Backbone, adapter: Adapter, games: Seated, key: PRNGKeyArray, given: Position | None = None
    ) -> tuple[Batch, Seated, None]:
        """Play each group's game S times, in one seat: a new game, or from `games` if they were `given`.

        A reply earns what follows from it, and the game's own terms for itself alone.
        """
        for_deals, for_turns = jax.random.split(key)
        speaker, rows = self.speaker, self.groups * self.group_size

        def shared(key: PRNGKeyArray) -> PRNGKeyArray:
            return jnp.repeat(seeds.keys(key, self.groups), self.group_size)

        def turn(carry: tuple[Seated, Store], index: Array) -> tuple[tuple[Seated, Store], Batch]:
            before, rules = carry
            for_replies, for_moves, for_memory, for_judging = jax.random.split(jax.random.fold_in(for_turns, index), 4)
            before = self._remind(before, shared(for_memory))
            spoken = self._speak(backbone, adapter, before, seeds.keys(for_replies, rows, 1), rules, index > 0)
            judged = self._judge(before, jax.tree.map(lambda x: x[:, None], spoken.replies), shared(for_judging), None)
            after = jax.vmap(self._move)(before, spoken.replies, shared(for_moves))
            gained = jax.vmap(lambda a, b: a.match.earned[a.seat] - b.match.earned[b.seat] * (index > 0))(after, before)
            return (after, speaker.rules_of(spoken.store)), self._wave(spoken, gained, judged)

        firsts = jax.vmap(self.deal)(seeds.keys(for_deals, self.groups)) if given is None else games
        start = jax.tree.map(lambda x: jnp.repeat(x, self.group_size, axis=0), firsts)
        turns = jnp.arange(speaker.game.rules.max_decisions)
        _, batch = jax.lax.scan(turn, (start, speaker.no_rules(backbone)), turns)
        to_go = {name: jax.lax.cumsum(term, reverse=True) for name, term in batch.terms.items() if name in REWARD_TERMS}
        return batch._replace(terms=batch.terms | to_go), games, None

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

    def _remind(self, games: Seated, keys: PRNGKeyArray) -> Seated:
        own = jax.vmap(lambda key: jax.random.bernoulli(key, self.own_memory))(keys)
        return Seated(jax.vmap(partial(matchplay.reminded, self.speaker.game))(*games, own), games.seat)

    def _judge(self, games: Seated, replies: Reply, keys: PRNGKeyArray, given: Position | None) -> dict[str, Array]:
        """The game's own terms, for a row of replies to each game."""
        game = self.speaker.game
        observations = jax.vmap(game.rules.observe)(games.match.state, games.seat)
        truths = jax.vmap(game.truth)(games.match.state, games.seat)
        terms = jax.vmap(jax.vmap(game.judge_reply, (None, None, 0)))(observations, truths, replies)
        if set(game.move_terms).isdisjoint(self.terms):
            return terms
        if given is None:
            appraisals = positions.appraisals(game, observations, keys, self.playouts)
        else:
            appraisals = positions.appraised(game, given, keys, self.playouts).appraisal
        actions = jax.vmap(jax.vmap(game.to_action))(replies)
        return terms | jax.vmap(jax.vmap(game.judge_move, (None, 0)))(appraisals, actions)

    def _wave(self, spoken: Spoken, game_reward: Array, judged: dict[str, Array]) -> Batch:
        lengths, valid = spoken.samples.lengths, spoken.valid
        live = lengths > 0
        terms = dict(zip(REWARD_TERMS, [game_reward, -1.0 * lengths, -1.0 * (live & ~valid)], strict=True))
        terms = {name: term for name, term in (terms | judged).items() if name in self.terms}  # the rest is never run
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
        ends = jax.vmap(lambda key: self._move(seated, reply, key, to_the_end))(seeds.keys(key, self.playouts))
        return ends.match.earned[:, seated.seat].mean()

    def _play_on(self, match: Match, seat: Array, key: PRNGKeyArray, turns: Array | int) -> Match:
        bare = match._replace(said=None)  # type: ignore[arg-type]  # scripts neither read nor write messages
        after = matchplay.play_on(self.speaker.game.rules, self.opponent, bare, seat, self.playout_bot, key, turns)
        return after._replace(said=match.said)

"""Collecting groups of replies to compare, on the device: forks, and what episodes share with them."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from envs_jax.protocol import Bot
from jaxrl_games.games import gameplay, positions
from jaxrl_games.games.gameplay import Match
from jaxrl_games.generation import data_parallel
from jaxrl_games.generation.kv_cache import KVCache
from jaxrl_games.generation.micro_batches import Tree
from jaxrl_games.generation.sampler import Samples
from jaxrl_games.policies.game_generator import GameGenerator, Generation
from jaxrl_games.records.protocol import Position
from jaxrl_games.rollouts import opponent_mix
from jaxrl_games.rollouts.opponent_mix import Cast, OpponentMix
from jaxrl_games.rollouts.rewards import Term
from jaxrl_games.runtime import seeds
from jaxrl_games.runtime.trees import select, unstack
from jaxrl_games.text.forms import Reply
from models.backbone import Adapter, Backbone

REWARD_TERMS = ("game", "length", "format")  # a game may add its own


class Seated(NamedTuple):
    match: Match
    seat: Int[Array, ""]
    cast: Cast


class Batch(NamedTuple):
    """W waves of G groups of S replies. A wave is one pass of the sampler: forks have one, episodes many."""

    trees: Tree  # [W, ...]
    samples: Samples  # [W, G*S, ...]
    terms: dict[str, Float[Array, "W G S"]]  # unweighted; the `lasting` ones run to the end of the game
    valid: Bool[Array, "W G S"]  # readable and legal
    live: Bool[Array, "W G S"]
    seats: Int[Array, "W G S"]
    turns: Int[Array, "W G S"]  # how many replies this seat had given before, in this batch
    states: Any = None  # [W, prompts, ...], if a reward term on the host asks for them
    counts: dict[str, Any] | None = None  # to be logged as they are


@dataclass(frozen=True)
class Rollouts:
    generator: GameGenerator
    odds: OpponentMix
    seat: int | None  # None draws a seat for each game
    groups: int
    group_size: int
    temperature: float
    playout_bot: Bot  # plays the learner's seat after a fork
    playouts: int
    terms: tuple[str, ...] = REWARD_TERMS
    own_memory: Array | float = 1.0  # the chance that a prompt has the learner's own memory, and not the engine's
    model_seats: int = 1  # the most that a game can have
    mesh: Mesh | None = None  # over which the games are split
    own: tuple[Term, ...] = ()  # those of the terms that the user wrote

    @property
    def lasting(self) -> tuple[str, ...]:
        """The terms that a reply earns from all that follows it."""
        return REWARD_TERMS + self.generator.game.tallies

    def totals(self, match: Match) -> dict[str, Float[Array, "players"]]:
        """Those of them that the rules count, so far."""
        game, outcome = self.generator.game, self.generator.game.rules.outcome(match.state)
        return {"game": match.earned} | {name: jnp.float32(outcome[name]) for name in game.tallies}

    def opening(self, key: PRNGKeyArray) -> Seated:
        game, (for_seat, for_start, _) = self.generator.game, jax.random.split(key, 3)
        drawn = jax.random.randint(for_seat, (), 0, game.seats)
        seat = drawn if self.seat is None else jnp.int32(self.seat)
        cast = opponent_mix.draw(self.odds, seat, jax.random.fold_in(for_seat, 2))
        return Seated(gameplay.new_match(game, for_start), seat, cast)

    def deal(self, key: PRNGKeyArray, turns: Array | int = 0) -> Seated:
        """A new game, played by script until the learner is due after `turns` decisions.

        One that ends before that is dealt again, for fewer.
        """
        game = self.generator.game

        def attempt(key: PRNGKeyArray, turns: Array) -> tuple[Seated, Array, Array]:
            seated = self._play_on(self.opening(key), jax.random.split(key, 3)[-1], turns)
            return seated, jax.random.fold_in(key, 3), turns // 2

        first = jax.tree.map(jnp.asarray, self.opening(key)), key, jnp.int32(turns), jnp.array(False)
        (match, seat, cast), *_ = jax.lax.while_loop(
            lambda c: ~c[3] | game.rules.done(c[0].match.state),
            lambda c: (*attempt(c[1], c[2]), jnp.array(True)),
            first,
        )
        return Seated(gameplay.reminded(game, match, seat), seat, cast)

    def seat_at(
        self, backbone: Backbone, adapter: Adapter, given: Position, key: PRNGKeyArray, looks_back: bool
    ) -> Seated:
        """Games that stand at the given positions.

        The learner never played there. With `looks_back` it first answers each seat's previous turn, so that it has a
        memory of its own.
        """
        join = jax.vmap(partial(gameplay.joined, self.generator.game))
        now = join(given.state, given.seat)
        casts = jax.vmap(partial(opponent_mix.draw, self.odds))(
            given.seat, seeds.keys(jax.random.fold_in(key, self.groups), self.groups)
        )
        if looks_back and self.generator.game.remembers:
            before, blank = (
                Seated(join(given.earlier, given.seat), given.seat, casts),
                self.generator.no_rules(backbone),
            )
            replies = self.speak(backbone, adapter, before, seeds.keys(key, self.groups, 1), blank, False).replies
            now = now._replace(said=jax.vmap(gameplay.heard)(now.said, given.seat, replies, given.has_earlier))
        return Seated(now, given.seat, casts)

    def first_games(self, key: PRNGKeyArray, delay: Array | int = 0) -> Seated:
        """A game per group, spread over the turns so that a batch does not come from one stage of play."""
        most = self.generator.game.rules.max_decisions
        turns = (jnp.arange(self.groups) * most // self.groups + delay) % most
        return jax.vmap(self.deal)(jax.random.split(key, self.groups), turns)

    def fork(
        self, backbone: Backbone, adapter: Adapter, games: Seated, key: PRNGKeyArray, given: Position | None = None
    ) -> tuple[Batch, Seated, KVCache | None]:
        """Sample replies to each game, value each by playouts, and move the game on by the first.

        `given` is the positions at which the games stand, if those come from data.
        """
        games, spoken = self.branch(backbone, adapter, games, key)
        return *self.valued(games, spoken, key, given), spoken.store

    def branch(
        self, backbone: Backbone, adapter: Adapter, games: Seated, key: PRNGKeyArray, read: bool = True
    ) -> tuple[Seated, Generation]:
        for_replies, _, _, _, for_memory, _ = jax.random.split(key, 6)
        games = self.remind(games, seeds.keys(for_memory, self.groups))
        keys, blank = seeds.keys(for_replies, self.groups, self.group_size), self.generator.no_rules(backbone)
        return games, self.speak(backbone, adapter, games, keys, blank, False, read=read)

    def valued(
        self, games: Seated, spoken: Generation, key: PRNGKeyArray, given: Position | None
    ) -> tuple[Batch, Seated]:
        _, for_values, for_moves, for_deals, _, for_judging = jax.random.split(key, 6)
        shape, generator = (self.groups, self.group_size), self.generator
        replies = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), spoken.replies)
        games, replies = data_parallel.games(self.mesh, (games, replies))
        with jax.named_scope("playouts"):
            values = self._values(games, replies, seeds.keys(for_values, self.groups))
        judged = self.judge(games, replies, seeds.keys(for_judging, self.groups), given)

        def carry_on(seated: Seated, reply: Reply, for_move: Array, for_deal: Array) -> Seated:
            moved = self._move(seated, reply, for_move)
            return select(generator.game.rules.done(moved.match.state), self.deal(for_deal), moved)

        first, seats = unstack(replies, (slice(None), 0)), jnp.repeat(games.seat, self.group_size)
        batch = self.wave(spoken, values | judged, seats, jnp.zeros_like(seats), games.match.state)
        games = jax.vmap(carry_on)(games, first, seeds.keys(for_moves, self.groups), seeds.keys(for_deals, self.groups))
        return jax.tree.map(lambda x: x[None], batch), games

    def speak(
        self,
        backbone: Backbone,
        adapter: Adapter,
        games: Seated,
        keys: Array,
        rules: KVCache,
        ready: Any,
        asked: Any = True,
        read: bool = True,
    ) -> Generation:
        game = self.generator.game.rules
        observations = jax.vmap(game.observe)(games.match.state, games.seat)
        active = jax.vmap(partial(gameplay.is_due, game))(games.match, games.seat) & asked
        shares_prompts = keys.shape[1] > 1  # then there is one wave, and the update can reuse its store
        return self.generator.speak(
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
            read,
        )

    def remind(self, games: Seated, keys: PRNGKeyArray) -> Seated:
        own = jax.vmap(lambda key: jax.random.bernoulli(key, self.own_memory))(keys)
        return games._replace(
            match=jax.vmap(partial(gameplay.reminded, self.generator.game))(games.match, games.seat, own)
        )

    def judge(self, games: Seated, replies: Reply, keys: PRNGKeyArray, given: Position | None) -> dict[str, Array]:
        """The game's own terms and the user's, for a row of replies to each game."""
        game = self.generator.game
        observations = jax.vmap(game.rules.observe)(games.match.state, games.seat)
        truths = jax.vmap(game.truth)(games.match.state, games.seat)
        terms = jax.vmap(jax.vmap(game.judge_reply, (None, None, 0)))(observations, truths, replies)
        terms = jax.tree.map(jnp.nan_to_num, terms)  # nothing was asked
        actions = jax.vmap(jax.vmap(game.to_action))(replies)

        def own(state: Any, seat: Array, observation: Any, action: Any) -> dict[str, Array]:
            known = {"state": state, "seat": seat, "observation": observation, "action": action}
            return {term.name: jnp.float32(0) if term.on_host else term.traced(**known) for term in self.own}

        terms |= jax.vmap(jax.vmap(own, (None, None, None, 0)))(games.match.state, games.seat, observations, actions)
        if set(game.move_terms).isdisjoint(self.terms):
            return terms
        platform = self.mesh.devices.flat[0].platform if self.mesh else ""
        if given is None:
            appraisals = positions.appraisals(game, observations, keys, self.playouts, platform)
        else:
            appraisals = positions.appraised(game, given, keys, self.playouts, platform).appraisal
        return terms | jax.vmap(jax.vmap(game.judge_move, (None, 0)))(appraisals, actions)

    def wave(
        self, spoken: Generation, earned: dict[str, Array], seats: Array, turns: Array, states: Any = None
    ) -> Batch:
        lengths, valid = spoken.samples.lengths, spoken.valid
        live = lengths > 0
        terms = earned | {"length": -1.0 * lengths, "format": -1.0 * (live & ~valid)}
        terms = {name: term for name, term in terms.items() if name in self.terms}  # the rest is never run
        grouped = jax.tree.map(lambda x: x.reshape(self.groups, self.group_size), (terms, valid, live, seats, turns))
        wanted = any(term.on_host and {"state", "states"} & set(term.wants) for term in self.own)
        return Batch(spoken.tree, spoken.samples, *grouped)._replace(states=states if wanted else None)

    def _move(self, seated: Seated, reply: Reply, key: PRNGKeyArray) -> Seated:
        """Play the reply, and then by script until the learner is due again."""
        said = gameplay.replace_seat(seated.match.said, seated.seat, reply)
        seated = seated._replace(match=seated.match._replace(said=said))
        return self._play_on(seated, key, 0, self.generator.game.to_action(reply))

    def _values(self, games: Seated, replies: Reply, keys: PRNGKeyArray) -> dict[str, Float[Array, "G S"]]:
        """The expected `totals` after each reply, with the true state and fresh chance. A group shares its luck."""
        game, shape = self.generator.game, (self.groups, self.group_size, self.playouts)

        def reshuffled(seated: Seated, key: PRNGKeyArray) -> Seated:
            state = game.rules.reshuffled(seated.match.state, jax.random.fold_in(key, 2))
            return seated._replace(match=seated.match._replace(state=state, said=None))  # type: ignore[arg-type]

        def playout(seated: Seated, key: PRNGKeyArray, action: Any) -> dict[str, Array]:
            end = self._play_on(seated, key, game.rules.max_decisions, action).match
            return unstack(self.totals(end), seated.seat)

        def flat(new_axis: int, x: Array) -> Array:
            """One `vmap` over all playouts traces in a third of the time that three nested ones take."""
            return jax.lax.collapse(jnp.repeat(jnp.expand_dims(x, new_axis), shape[new_axis], new_axis), 0, 3)

        keys = jax.vmap(lambda key: seeds.keys(key, self.playouts))(keys)
        starts = jax.vmap(jax.vmap(reshuffled, (None, 0)))(games, keys)
        actions = jax.tree.map(partial(flat, 2), jax.vmap(jax.vmap(game.to_action))(replies))
        starts, keys = jax.tree.map(partial(flat, 1), (starts, keys))
        ends = jax.vmap(playout)(starts, keys, actions)
        return jax.tree.map(lambda x: x.reshape(shape).mean(-1), ends)

    def _play_on(self, seated: Seated, key: PRNGKeyArray, turns: Array | int, opening: Any = None) -> Seated:
        rules, (match, seat, cast) = self.generator.game.rules, seated
        bare = match._replace(said=None)  # type: ignore[arg-type]  # scripts neither read nor write messages
        others = opponent_mix.script(rules, self.odds, cast)
        after = gameplay.play_on(rules, others, bare, seat, self.playout_bot, key, turns, opening)
        return Seated(after._replace(said=match.said), seat, cast)

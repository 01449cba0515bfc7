"""Bots and models behind one call: given a batch of games and seats, make their moves."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from envs_jax.protocol import OneSided
from jaxrl_games.games import gameplay
from jaxrl_games.games.gameplay import Match
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.generation.data_parallel import DATA, rows_that_fit
from jaxrl_games.generation.kv_cache import KVCache
from jaxrl_games.policies.game_generator import GameGenerator
from jaxrl_games.policies.loader import BotPolicy, ModelPolicy
from jaxrl_games.runtime.trees import select
from jaxrl_games.text import forms
from jaxrl_games.text.forms import Reply
from jaxrl_games.text.retokenize import Codec
from models.backbone import Adapter, Backbone


class Moves(NamedTuple):
    actions: Any
    replies: Reply
    valid: Bool[Array, "B"]  # readable and legal
    cut_off: Bool[Array, "B"]  # the thinking, or an endpoint's reply, ran into its budget
    logprob: Float[Array, "B"]  # of a model's whole reply


Transcript = Callable[[int], dict[str, Any]]
"""What the player in a given row read and wrote."""


class Player(Protocol):
    game: TextGame
    rows: int  # how many decisions it is best given at once

    @property
    def codec(self) -> Codec | None:
        """What its messages are written in; None if it writes nothing."""

    def __call__(self, matches: Match, seats: Any, keys: PRNGKeyArray, asked: Any = True) -> tuple[Moves, Transcript]:
        """It need answer only the rows that are `asked`, and in which the seat is due."""


def baseline_names(game: TextGame) -> list[str]:
    informed = game.rules.informed_bots if isinstance(game.rules, OneSided) else {}
    return [f"bot:{name}" for name in [*game.rules.bots, *informed]]


def batch_size(count: int, most: int) -> int:
    """The size of the fewest equal batches that hold `count`."""
    return math.ceil(count / math.ceil(count / most))


class BotPlayer:
    rows = 4096
    codec = None

    def __init__(self, game: TextGame, policy: BotPolicy) -> None:
        self.game, self.name, rules = game, policy.name.removeprefix("bot:"), game.rules
        informed = rules.informed_bots.get(self.name) if isinstance(rules, OneSided) else None
        script = rules.bots[rules.default_bot] if informed else policy.script(rules)

        def move(match: Match, seat: Array, key: Array) -> Moves:
            action = script(rules.observe(match.state, seat), key)
            if informed:
                action = select(seat == 0, informed(match.state, key), action)
            return Moves(action, forms.silence(game.form), jnp.array(True), jnp.array(False), jnp.float32(jnp.nan))

        self._move = jax.jit(jax.vmap(move))

    def __call__(self, matches: Match, seats: Any, keys: PRNGKeyArray, asked: Any = True) -> tuple[Moves, Transcript]:
        return self._move(matches, seats, keys), lambda row: {}


class ModelPlayer:
    rows = 36

    def __init__(
        self, generator: GameGenerator, policy: ModelPolicy, temperature: float, own_memory: bool = True
    ) -> None:
        generator.check_fits(policy.backbone.config)
        tokens = generator.prompts.room + generator.automaton.tables.longest
        generator = generator.sized(
            generator.micro_batch, generator.wave_rows or rows_that_fit(policy.backbone, tokens)
        )
        self.generator, self.game, self.policy, self.codec = generator, generator.game, policy, policy.vocabulary
        self.temperature, self.own_memory = temperature, own_memory
        self.rows = ModelPlayer.rows * policy.backbone.mesh.shape[DATA]
        self._rules = jax.device_put(generator.no_rules(policy.backbone), policy.backbone.replicated)
        self._rules_ready = False
        self._move = jax.jit(self._moves)

    def use(self, adapter: Adapter) -> None:
        """Play with other trained weights, without compiling again."""
        self.policy, self._rules_ready = replace(self.policy, adapter=adapter), False

    def __call__(self, matches: Match, seats: Any, keys: PRNGKeyArray, asked: Any = True) -> tuple[Moves, Transcript]:
        weights, generator = (self.policy.backbone, self.policy.adapter), self.generator
        asked = np.broadcast_to(asked, len(seats))
        inputs = matches, seats, jax.random.key_data(keys), asked, np.array(self.own_memory)
        inputs = jax.device_put(inputs, self.policy.backbone.replicated)
        moves, self._rules, record = self._move(*weights, *inputs, self.temperature, self._rules, self._rules_ready)
        self._rules_ready = True
        if self.policy.backbone.mesh.size > 1:  # the referee and the other players have devices of their own
            moves, record = jax.device_get((moves, record))

        def transcript(row: int) -> dict[str, Any]:
            observation, said, tokens, length = jax.tree.map(lambda x: np.asarray(x)[row], record)
            return {"prompt": generator.prompts.text(observation, said), "reply": generator.text(tokens, length)}

        return moves, transcript

    def _moves(
        self,
        backbone: Backbone,
        adapter: Adapter,
        matches: Match,
        seats: Array,
        keys: Array,
        asked: Array,
        own_memory: bool,
        temperature: float,
        rules: KVCache,
        rules_ready: bool,
    ) -> tuple[Moves, KVCache, Any]:
        game, keys = self.generator.game, jax.random.wrap_key_data(keys)
        matches = jax.vmap(partial(gameplay.reminded, game, own=own_memory))(matches, seats)
        observations = jax.vmap(game.rules.observe)(matches.state, seats)
        active = jax.vmap(partial(gameplay.is_due, game.rules))(matches, seats) & asked
        spoken = self.generator.speak(
            backbone, adapter, observations, matches.said, active, keys[:, None], temperature, rules, rules_ready
        )
        actions, logprob = jax.vmap(game.to_action)(spoken.replies), spoken.samples.logprobs.sum(-1)
        moves = Moves(actions, spoken.replies, spoken.valid, spoken.samples.cut_off, logprob)
        record = observations, matches.said, spoken.samples.tokens, spoken.samples.lengths
        return backbone.with_sharding_constraint((moves, spoken.rules, record))

"""Hanabi: two to five players build five fireworks together, and none sees its own cards."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from envs_jax import chance
from envs_jax.hanabi import bots, cards, pointer, rules
from envs_jax.hanabi.state import State, deal, mover, observe
from envs_jax.protocol import Bot, GameError, Rules

PLAYERS = range(2, 6)


@dataclass(frozen=True)
class Hanabi(Rules):
    """An action is a move's id. Every seat is paid each change in the score."""

    players: int = 2

    default_bot = "piers"
    cooperative = True

    observe = staticmethod(observe)
    mover = staticmethod(mover)
    legal = staticmethod(rules.legal)

    def __post_init__(self) -> None:
        if self.players not in PLAYERS:
            raise GameError(f"Hanabi is for {PLAYERS[0]} to {PLAYERS[-1]} players, not {self.players}.")

    @property
    def num_players(self) -> int:
        return self.players

    @property
    def max_steps(self) -> int:
        return self.max_decisions * self.players

    @property
    def max_decisions(self) -> int:
        return math.ceil(rules.most_moves(self.players) / self.players)

    @property
    def result_bounds(self) -> Mapping[str, tuple[float, float]]:
        return dict.fromkeys(("reward", "score", "fireworks"), (0, cards.COLOURS * cards.RANKS))

    @property
    def bots(self) -> Mapping[str, Bot]:
        return {"random": bots.random, "piers": bots.piers, "pointer": pointer.pointer}

    def init(self, key: PRNGKeyArray) -> State:
        return deal(chance.shuffled(key, cards.DECK, len(cards.DECK)), self.players)

    def step(self, state: State, actions: Array, key: PRNGKeyArray) -> tuple[State, Array]:
        after = rules.attempt(state, jnp.asarray(actions)[mover(state)])
        return after, jnp.full(self.players, rules.score(after.table) - rules.score(state.table), jnp.float32)

    def reshuffled(self, state: State, key: PRNGKeyArray) -> State:
        places = jnp.arange(len(state.deck))
        order = jnp.where(places < len(places) - state.table.undrawn, -1, jax.random.uniform(key, places.shape))
        return replace(state, deck=jnp.asarray(state.deck)[jnp.argsort(order, stable=True)])

    def acting(self, state: State) -> Array:
        return (jnp.arange(self.players) == mover(state)) & ~self.done(state)

    def done(self, state: State) -> Array:
        return rules.is_over(state.table)

    def outcome(self, state: State) -> dict[str, Array]:
        results = {"score": rules.score(state.table), "fireworks": rules.fireworks(state.table)}
        return {name: jnp.full(self.players, value) for name, value in results.items()}

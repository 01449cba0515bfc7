"""Boardroom: seven companies, twelve simultaneous turns."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from envs_jax.boardroom import bots, rules
from envs_jax.boardroom.state import SEATS, Action, State, legal, observe, opening
from envs_jax.protocol import Bot, GameError, Rules
from envs_jax.thrift import when
from envs_jax.trees import either

MOST_TURNS = 24


@dataclass(frozen=True)
class Boardroom(Rules):
    turns: int = 12
    media_perk: bool = True  # documented in the published game, but without effect in its code

    num_players = SEATS
    default_bot = "heuristic"

    observe = staticmethod(observe)
    legal = staticmethod(legal)

    def __post_init__(self) -> None:
        if not 1 <= self.turns <= MOST_TURNS:
            raise GameError(f"The option turns must be from 1 to {MOST_TURNS}, not {self.turns}.")

    @property
    def max_steps(self) -> int:
        return self.turns

    max_decisions = max_steps

    @property
    def result_swings(self) -> Mapping[str, float]:
        """Prices compound, so the reward has no useful bound. Its largest single event is the first prize."""
        return {"reward": max(rules.RANK_REWARDS)}

    @property
    def bots(self) -> Mapping[str, Bot]:
        scripts = (bots.random, bots.heuristic, bots.hold, bots.earnings, bots.promoter)
        return {script.__name__: script for script in scripts}

    def init(self, key: PRNGKeyArray) -> State:
        return opening()

    def step(self, state: State, actions: Action, key: PRNGKeyArray) -> tuple[State, Array]:
        after, rewards = rules.play_turn(state, actions, rules.roll(key), self.media_perk)
        rewards += when(self.done(after), rules.prizes, (after,), jnp.zeros(SEATS))
        over = self.done(state)
        return either(over, state, after), jnp.where(over, 0, rewards)

    def acting(self, state: State) -> Array:
        return state.alive & ~self.done(state)

    def done(self, state: State) -> Array:
        return (state.turn >= self.turns) | (state.alive.sum() <= 1)

    def outcome(self, state: State) -> dict[str, Array]:
        return {"win_rate": state.alive & (rules.ranks(state) == 0), "survival": state.alive}

"""The host driver: episodes in which some seats belong to a guest, who cannot be part of a compiled program.

It runs the waves of `episodes` one call at a time, and asks the guest in between. The batch comes out the same.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxrl_games.games.gameplay import Match
from jaxrl_games.rollouts import episodes
from jaxrl_games.rollouts.batch import Batch, Rollouts, Seated
from jaxrl_games.rollouts.episodes import Answers
from jaxrl_games.rollouts.opponent_mix import FIRST_BOT, RIVAL, OpponentMix
from models.backbone import Adapter, Backbone

Guest = Callable[[Match, Array, PRNGKeyArray, np.ndarray], Answers]
"""(games, a seat in each, keys, the rows to answer) -> its moves."""


class Host:
    def __init__(self, rollouts: Rollouts, guest: Guest) -> None:
        def compiled(part: Callable[..., Any]) -> Callable[..., Any]:
            return jax.jit(lambda odds, own, *rest: part(replace(rollouts, odds=odds, own_memory=own), *rest))

        self.guest, self.waves = guest, episodes.most_waves(rollouts)
        parts: list[Any] = [episodes.begin, episodes.turn_up, episodes.wave, episodes.credited]
        self._begin, self._turn_up, self._wave, self._credited = map(compiled, parts)

    def play(
        self,
        backbone: Backbone,
        adapter: Adapter,
        key: PRNGKeyArray,
        games: Seated | None,
        odds: OpponentMix,
        own_memory: Any,
    ) -> Batch:
        """As `episodes.play`, with the guest in the pool's place."""
        setting, waves = (odds, own_memory), list[Batch]()
        carry = self._begin(*setting, backbone, key, games)
        for index in range(self.waves):
            before, roles, keys = self._turn_up(*setting, key, carry.tables, index)
            if waves and (roles == FIRST_BOT).all():
                break
            answers = self.guest(before.match, before.seat, keys[:, 0], np.asarray(roles == RIVAL))
            carry, batch = self._wave(*setting, backbone, adapter, key, carry, index, None, answers)
            waves.append(batch)
        waves += [jax.tree.map(jnp.zeros_like, waves[0])] * (self.waves - len(waves))
        return self._credited(*setting, jax.tree.map(lambda *each: jnp.stack(each), *waves), carry.tables)

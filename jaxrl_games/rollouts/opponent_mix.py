"""Who plays each seat in training: the policy itself, a rival model, or a bot.

The rival is either a frozen copy from the policy's pool, or one other model or endpoint. The odds of each role are
data, so one compiled program serves any mix of them.
"""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from envs_jax.protocol import Action, Bot, Game, Observation, OneSided, playable_seats
from jaxrl_games.games.positions import DrawLineup, Lineup
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.runtime.policy_names import BOT, BotPolicy, EndpointPolicy, ModelName, PolicyName, parse_policy
from jaxrl_games.runtime.trees import select

SELF, RIVAL, FIRST_BOT = range(3)  # checkpoints hold these numbers, so a game's new bots go last
OpponentMix = Float[Array, "players roles"]
"""Each seat's chance of each role."""
Roles = Int[Array, "players"]


def listed(rules: Game, opponents: str) -> list[PolicyName]:
    """Those in a comma-separated list, or the game's usual bot if it is empty."""
    names = opponents or BotPolicy.default(rules).name
    found = [parse_policy(name.strip()) for name in names.split(",")]
    for policy in found:
        name = policy.name
        if name in ("self", "pool") and isinstance(rules, OneSided):
            raise UsageError(f"The two sides of this game differ, so {name} cannot take a seat. Name a policy instead.")
        if name not in _roles(rules) and not _is_other_policy(policy):
            known = ", ".join(_roles(rules))
            raise UsageError(
                f"{name!r} cannot take a seat in training. Give a model or an endpoint, or one of: {known}."
            )
    return found


def of(
    rules: Game, opponents: str, lineup: Mapping[str, object]
) -> tuple[np.ndarray, ModelName | EndpointPolicy | None]:
    """The mix, and the rival if that is not the pool.

    A seat draws evenly from its list in `lineup`, or else from `opponents`. A name may be repeated.
    """
    lists = {str(seat): listed(rules, opponents) for seat in range(rules.num_players)}
    named = set(lists["0"])
    for seat, names in lineup.items():
        if seat not in lists or not isinstance(names, str):
            raise UsageError(f"lineup maps a seat from 0 to {len(lists) - 1} to its players, not {seat} to {names!r}.")
        lists[seat] = listed(rules, names)
    named.update(*lists.values())
    others = [each for each in named if not isinstance(each, BotPolicy) and _is_other_policy(each)]
    if len(others) + (ModelName("pool") in named) > 1:
        raise UsageError("Beside self and bots, a stage seats either the pool or one other policy.")
    roles = [["pool" if each in others else each.name for each in policies] for policies in lists.values()]
    odds = [[names.count(role) / len(names) for role in _roles(rules)] for names in roles]
    return np.array(odds, np.float32), others[0] if others else None


def draw(mix: OpponentMix, own_seat: Array, key: PRNGKeyArray) -> Roles:
    return jax.random.categorical(key, jnp.log(mix)).at[own_seat].set(SELF)


def lineups(rules: Game, mix: np.ndarray, seat: int | Literal["all"]) -> DrawLineup:
    return partial(draw_lineup, rules, mix, None if seat == "all" else seat)


def draw_lineup(rules: Game, mix: OpponentMix | np.ndarray, seat: int | None, key: PRNGKeyArray) -> Lineup:
    """For a game without a model, whose seats are played as the learner's is. A `seat` of None is drawn too."""
    for_seat, for_roles = jax.random.split(key)
    own = jax.random.randint(for_seat, (), 0, playable_seats(rules)) if seat is None else jnp.int32(seat)
    if isinstance(rules, OneSided):  # the learner cannot play the other side, so its script does
        return Lineup(own, jnp.arange(rules.num_players) != own, rules.bots[rules.default_bot])
    roles = draw(jnp.asarray(mix), own, for_roles)
    return Lineup(own, roles >= FIRST_BOT, script(rules, jnp.asarray(mix), roles))


def script(rules: Game, mix: OpponentMix, roles: Roles, stand_in: Bot | None = None) -> Bot:
    """A bot that plays each seat in its role, with `stand_in` for a model. Bots that no seat can draw are not run."""

    def bot(observation: Observation, key: PRNGKeyArray) -> Action:
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(jax.jit(rules.bots["random"]), observation, key))
        action = stand_in(observation, key) if stand_in else blank
        for role, each in enumerate(rules.bots.values(), FIRST_BOT):
            made = jax.lax.cond(mix[:, role].any(), jax.jit(each), lambda *_: blank, observation, key)
            action = select(roles[observation.seat] == role, made, action)
        return action

    return bot


def _roles(rules: Game) -> list[str]:
    return ["self", "pool", *(BOT + name for name in rules.bots)]


def _is_other_policy(policy: PolicyName) -> bool:
    """Anything that looks like a model or an endpoint, and not like a mistyped role."""
    name = policy.name
    if isinstance(policy, BotPolicy) or name in ("", "self", "pool"):
        return False
    return name == "nano" or "/" in name or Path(name.partition("@")[0]).exists()

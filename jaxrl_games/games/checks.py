"""The promises of a game's rules, on which training and evaluation rely. A fault is one that is broken."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from numbers import Integral, Real
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envs_jax.protocol import Bounded, Game, InTurns, Observation, State, playable_seats
from jaxrl_games.games.gameplay import bot_actions
from jaxrl_games.runtime.trees import unstack

GAMES = 64
ROUNDING = 1e-4  # of a sum of rewards in float32
SIZES = ("num_players", "max_decisions", "max_steps")
MEMBERS = (*SIZES, "bots", "init", "step", "observe", "acting", "legal", "done")


class Played(NamedTuple):
    """Arrays on the host, by step and then by game."""

    states: State
    rewards: np.ndarray
    done: np.ndarray
    acting: np.ndarray


def shape_faults(rules: Game) -> Iterator[str]:
    """Those that show without playing."""
    if missing := [name for name in MEMBERS if not hasattr(rules, name)]:
        yield f"its rules lack {', '.join(missing)}"
        return
    if not all(hasattr(rules, name) for name in ("default_bot", "reshuffled", "outcome")):
        yield "its rules must be derived from kit.Rules"
        return
    if wrong := [name for name in SIZES if not _is_count(getattr(rules, name))]:
        yield f"{', '.join(wrong)} must be a whole number above 0, as an attribute or a @property"
        return
    if not isinstance(rules.bots, Mapping):
        yield "bots must be a dict of functions by name, as an attribute or a @property"
        return
    if not {"random", rules.default_bot} <= rules.bots.keys():
        yield "bots must hold random and the default_bot"
        return
    key = jax.random.key(0)
    seats = (rules.num_players,)
    state = jax.eval_shape(rules.init, key)
    if layout(jax.eval_shape(rules.reshuffled, state, key)) != layout(state):
        yield "reshuffled must keep the state's shapes and types"
    if not hasattr(jax.eval_shape(lambda state: rules.observe(state, 0), state), "seat"):
        yield "an observation must have the field seat"
    for name, bot in rules.bots.items():
        result = jax.eval_shape(lambda s, bot=bot: rules.step(s, bot_actions(rules, bot, s, key), key), state)
        if not isinstance(result, tuple | list) or len(result) != 2 or layout(result) == layout(state):
            yield "step must return two things, the next state and the rewards"
            return
        after, rewards = result
        if layout(after) != layout(state):
            yield f"step must keep the state's shapes and types, and does not with bot:{name}"
            return
    acting, done, outcome = jax.eval_shape(lambda s: (rules.acting(s), rules.done(s), rules.outcome(s)), state)
    wanted = {"step's rewards": rewards, "acting": acting} | {f"the outcome {k}": each for k, each in outcome.items()}
    if wrong := [what for what, each in wanted.items() if getattr(each, "shape", None) != seats]:
        yield from (f"{what} must be an array with one value for each seat" for what in wrong)
        return
    if done.shape or done.dtype != bool or acting.dtype != bool:
        yield "done must be one boolean, and acting one for each seat"
    if isinstance(rules, Bounded):
        yield from _bounds_faults(rules.result_bounds, ["reward", *outcome])


def _bounds_faults(bounds: object, results: list[str]) -> Iterator[str]:
    if not isinstance(bounds, Mapping):
        yield 'result_bounds must be a dict, such as {"reward": (-1, 1)}, as an attribute or a @property'
        return
    for name, ends in bounds.items():
        if name not in results:
            yield f"result_bounds names {name!r}, but the results are {', '.join(results)}"
        match ends:
            case (Real() as low, Real() as high) if float(low) < float(high):
                pass
            case _:
                yield f"result_bounds must give the lowest and highest {name}, such as (-1, 1), not {ends!r}"


@lru_cache(1)  # the checks of the rules and of the text go by the same games
def played(rules: Game) -> Played:
    """Random games, which run on for two steps after the last that `max_steps` allows."""

    def play(key: PRNGKeyArray) -> tuple[State, Array, Array, Array]:
        def turn(state: State, key: PRNGKeyArray) -> tuple[State, tuple[State, Array, Array, Array]]:
            for_bots, for_chance = jax.random.split(key)
            after, rewards = rules.step(state, bot_actions(rules, rules.bots["random"], state, for_bots), for_chance)
            return after, (state, rewards, rules.done(state), rules.acting(state))

        return jax.lax.scan(turn, rules.init(key), jax.random.split(key, rules.max_steps + 2))[1]

    return Played(*jax.device_get(jax.jit(jax.vmap(play, out_axes=1))(jax.random.split(jax.random.key(0), GAMES))))


def faults(rules: Game) -> Iterator[str]:
    if found := list(shape_faults(rules)):
        yield from found
        return

    def same(one: State, other: State) -> bool:
        return jax.tree.all(jax.tree.map(np.array_equal, one, other))

    def views(state: State) -> list[Observation]:
        return [rules.observe(state, seat) for seat in range(rules.num_players)]

    def around_reshuffling(state: State, key: PRNGKeyArray) -> tuple[list[Observation], list[Observation]]:
        return views(state), views(rules.reshuffled(state, key))

    states, rewards, done, acting = played(rules)  # type: ignore[arg-type]
    live = unstack(states, ~done)
    keys = jax.random.split(jax.random.key(1), (~done).sum())
    promises = {
        "a game must not be over at its start": not done[0].any(),
        "every game must end within max_steps": done[-2].all(),
        "a finished game must pay nothing": not rewards[done].any(),
        "a finished game must stay as it is": same(*(unstack(states, (at, done[-2])) for at in (-1, -2))),
        "some seat must act until the end, and none after it": same(acting.any(-1), ~done),
        "no seat may act more than max_decisions times": acting.sum(0).max() <= rules.max_decisions,
        "states and rewards must be finite": all(np.isfinite(x).all() for x in jax.tree.leaves((states, rewards))),
        "reshuffled must change nothing that a seat can see": same(*jax.jit(jax.vmap(around_reshuffling))(live, keys)),
    }
    if isinstance(rules, Bounded):
        results = {"reward": rewards.sum(0), **jax.jit(jax.vmap(rules.outcome))(unstack(states, -1))}
        for name, (low, high) in rules.result_bounds.items():
            values = np.asarray(results[name], float)[:, : playable_seats(rules)]
            outside = (values < low - ROUNDING) | (values > high + ROUNDING)
            promises[f"{name} must stay within its result_bounds"] = not outside.any()
    if isinstance(rules, InTurns):
        alone = np.asarray(jax.jit(jax.vmap(jax.vmap(rules.mover)))(states))[..., None] == np.arange(rules.num_players)
        promises["mover must be the one seat that acts"] = same(alone[~done], acting[~done])
    yield from (promise for promise, kept in promises.items() if not kept)


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and int(value) > 0


def layout(tree: State, types: bool = True) -> object:
    return jax.tree.structure(tree), [(x.shape, x.dtype if types else None) for x in jax.tree.leaves(tree)]

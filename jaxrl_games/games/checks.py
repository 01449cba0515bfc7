"""The promises on which training and evaluation rely. Each function yields those that a game breaks."""

from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envs_jax.protocol import Game, InTurns, State
from jaxrl_games.games import gameplay
from jaxrl_games.games.gameplay import bot_actions
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.runtime.trees import unstack
from jaxrl_games.text import forms, templates

GAMES = 64
MEMBERS = ("num_players", "max_decisions", "max_steps", "bots", "init", "step", "observe", "acting", "legal", "done")


def shape_faults(rules: Game) -> Iterator[str]:
    """Those that show without playing."""
    if missing := [name for name in MEMBERS if not hasattr(rules, name)]:
        yield f"its rules lack {', '.join(missing)}"
        return
    if not {"random", rules.default_bot} <= rules.bots.keys():
        yield "bots must hold random and the default_bot"
        return
    key = jax.random.key(0)
    seats = (rules.num_players,)
    state = jax.eval_shape(rules.init, key)
    if not hasattr(jax.eval_shape(lambda state: rules.observe(state, 0), state), "seat"):
        yield "an observation must have the field seat"
    for name, bot in rules.bots.items():
        after, rewards = jax.eval_shape(lambda s, bot=bot: rules.step(s, bot_actions(rules, bot, s, key), key), state)
        if _layout(after) != _layout(state):
            yield f"step must keep the state's shapes and types, and does not with bot:{name}"
            return
    acting, done, outcome = jax.eval_shape(lambda s: (rules.acting(s), rules.done(s), rules.outcome(s)), state)
    wanted = {"step's rewards": rewards, "acting": acting} | {f"the outcome {k}": each for k, each in outcome.items()}
    yield from (f"{what} must have one value for each seat" for what, each in wanted.items() if each.shape != seats)
    if done.shape or done.dtype != bool or acting.dtype != bool:
        yield "done must be one boolean, and acting one for each seat"


def faults(rules: Game) -> Iterator[str]:
    if found := list(shape_faults(rules)):
        yield from found
        return

    def play(key: PRNGKeyArray) -> tuple[State, Array, Array, Array]:
        def turn(state: State, key: PRNGKeyArray) -> tuple[State, tuple[State, Array, Array, Array]]:
            for_bots, for_chance = jax.random.split(key)
            after, rewards = rules.step(state, bot_actions(rules, rules.bots["random"], state, for_bots), for_chance)
            return after, (state, rewards, rules.done(state), rules.acting(state))

        return jax.lax.scan(turn, rules.init(key), jax.random.split(key, rules.max_steps + 2))[1]

    def same(one: State, other: State) -> bool:
        return jax.tree.all(jax.tree.map(np.array_equal, one, other))

    keys = jax.random.split(jax.random.key(0), GAMES)
    states, rewards, done, acting = jax.device_get(jax.jit(jax.vmap(play, out_axes=1))(keys))
    views = jax.jit(jax.vmap(lambda state: [rules.observe(state, seat) for seat in range(rules.num_players)]))
    early = unstack(states, 1)
    promises = {
        "a game must not be over at its start": not done[0].any(),
        "every game must end within max_steps": done[-2].all(),
        "a finished game must pay nothing": not rewards[done].any(),
        "a finished game must stay as it is": same(*(unstack(states, (at, done[-2])) for at in (-1, -2))),
        "some seat must act until the end, and none after it": same(acting.any(-1), ~done),
        "no seat may act more than max_decisions times": acting.sum(0).max() <= rules.max_decisions,
        "states and rewards must be finite": all(np.isfinite(x).all() for x in jax.tree.leaves((states, rewards))),
        "reshuffled must change nothing that a seat can see": same(
            views(jax.jit(jax.vmap(rules.reshuffled))(early, keys)), views(early)
        ),
    }
    if isinstance(rules, InTurns):
        alone = np.asarray(jax.jit(jax.vmap(jax.vmap(rules.mover)))(states))[..., None] == np.arange(rules.num_players)
        promises["mover must be the one seat that acts"] = same(alone[~done], acting[~done])
    yield from (promise for promise, kept in promises.items() if not kept)


def text_faults(game: TextGame) -> Iterator[str]:
    silence = forms.silence(game.form)
    choices = forms.choices(game.form)
    views = gameplay.random_views(game, jax.random.key(0), 16)
    action = jax.eval_shape(game.rules.bots["random"], views[0][0], jax.random.key(0))
    if _layout(jax.eval_shape(game.to_action, silence), types=False) != _layout(action, types=False):
        yield "to_action must give an action shaped like a bot's"
    for path, mask in game.legal(game.allowed(views[0][0]), silence.picks).items():
        if path not in choices or mask.shape[-1:] != (len(choices[path].options),):
            yield f"legal must give a mask over the options of one of the form's choices, and {path!r} is not"
    if not all(templates.to_text(game.prompt(*view, False), str).strip() for view in views):
        yield "a prompt must not be empty"


def _layout(tree: State, types: bool = True) -> object:
    return jax.tree.structure(tree), [(x.shape, x.dtype if types else None) for x in jax.tree.leaves(tree)]

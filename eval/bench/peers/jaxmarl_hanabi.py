"""JaxMARL's Hanabi at its fastest: the legal mask and the bare step, with no observations, in the loop that we use."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import jax
import jax.numpy as jnp
import lanes
from jaxmarl.environments.hanabi import Hanabi

KEYS = "philox2x32"  # on a CPU, much cheaper than the default


def run(job: dict[str, Any], report: Callable[[dict[str, object]], None]) -> None:
    if job["platform"] == "cpu":
        jax.config.update("jax_platforms", "cpu")
    game = Hanabi(num_agents=2)

    def step(state: Any, key: jax.Array) -> tuple[object, jax.Array]:
        seat = state.cur_player_idx.argmax()
        masks = jnp.stack(list(game.get_legal_moves(state).values()))
        so_far = masks[state.seat_order[seat], :-1].cumsum()  # the last move is the others' pass
        after, reward = game.step_game(state, seat, (so_far <= jax.random.uniform(key) * so_far[-1]).sum())
        after = after.replace(done=after.done | state.done)  # a lane may have to wait for its next deal
        return jax.tree.map(lambda new, old: jnp.asarray(new, jnp.result_type(old)), after, state), reward

    engine = lanes.Engine(game.reset_game, step, lambda state: state.done)
    for found in lanes.rounds(engine, jax.random.key(job["copy"], impl=KEYS), job):
        report(found | {"name": f"JaxMARL {version('jaxmarl')}"})

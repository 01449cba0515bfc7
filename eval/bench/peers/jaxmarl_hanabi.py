"""JaxMARL's Hanabi at its fastest: the legal mask and the bare step, with no observations and no automatic reset."""

import itertools
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any


def run(job: dict[str, Any], report: Callable[[dict[str, Any]], None]) -> None:
    import jax
    import jax.numpy as jnp
    from jaxmarl.environments.hanabi import Hanabi

    if job["platform"] == "cpu":
        jax.config.update("jax_platforms", "cpu")
    game = Hanabi(num_agents=2)

    def play(key: Any) -> Any:
        def move(carry: Any) -> Any:
            state, moves = carry
            seat = state.cur_player_idx.argmax()
            masks = jnp.stack(list(game.get_legal_moves(state).values()))
            so_far = masks[state.seat_order[seat], :-1].cumsum()  # the last move is the others' pass
            chosen = (so_far <= jax.random.uniform(jax.random.fold_in(for_play, moves)) * so_far[-1]).sum()
            after = game.step_game(state, seat, chosen)[0]
            return jax.tree.map(lambda new, old: jnp.asarray(new, jnp.result_type(old)), after, state), moves + 1

        for_start, for_play = jax.random.split(key)
        end, moves = jax.lax.while_loop(lambda carry: ~carry[0].done, move, (game.reset_game(for_start), 0))
        return moves, end.score

    batch = jax.jit(lambda number: jax.vmap(play)(jax.random.split(jax.random.key(number), job["batch"])))
    numbers = itertools.count()
    while True:
        started, count = time.perf_counter(), 0
        while (seconds := time.perf_counter() - started) < job["seconds"]:
            count += int(jax.device_get(batch(next(numbers)))[0].sum())
        report({"name": f"JaxMARL {version('jaxmarl')}", "count": count, "seconds": seconds})

"""The games' benchmark: what it counts, and its plot."""

from functools import partial
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import pytest

from eval.bench import plot
from eval.bench.peers import lanes


@pytest.mark.parametrize(("period", "length", "expected"), [(1, 1, 8 * 32), (4, 4, 8 * 24), (1, 8, 24 + 27 * 3 + 3)])
def test_only_the_steps_of_unfinished_games_count(period, length, expected):
    """Eight lanes of a game that lasts three steps, for 32 steps.

    Dealt at once, none waits. Dealt every fourth step, each waits one in four. With one deal a step, the first games
    take 24 steps, the 27 dealt in steps 4 to 30 end too, and the last two get two steps and one.
    """
    engine = lanes.Engine(
        lambda key: 3, lambda left, key: (jnp.maximum(left - 1, 0), -2 * (left > 0)), lambda x: x == 0
    )
    _, tally = jax.jit(partial(lanes.advanced, engine, period, length))(jnp.full(8, 3), jax.random.key(0))
    assert (tally.steps, tally.stakes) == (expected, 2 * expected)


def test_the_plot_is_logarithmic_on_both_axes():
    shared = {"game": "a<b", "unit": "turns/s", "peer_name": "other", "peer_batched": False}
    figures = [(64, 1e4, 90), (4, 1e3, 100), (1024, 1e5, 200)]
    picture = ElementTree.fromstring(plot.svg([shared | {"batch": b, "ours": o, "peer": p} for b, o, p in figures]))
    lines = [line.get("points").split() for line in picture.iterfind("{*}polyline")]
    ours, peer = ([complex(*map(float, point.split(","))) for point in line] for line in lines)
    rise = ours[1] - ours[0]
    assert rise.real > 0 > rise.imag and ours[2] - ours[1] == pytest.approx(rise, abs=0.2)
    assert [point.imag for point in peer] == pytest.approx([ours[0].imag - rise.imag] * 3, abs=0.2)  # the median, 100
    assert {"a<b turns", "other", "10k", "1,024"} <= {text.text for text in picture.iterfind(".//{*}text")}

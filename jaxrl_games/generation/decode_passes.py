"""How wide the sampler's passes through the model are. A wider one takes more forced text, and has more padding.

A CPU chooses anew for each pass. On an accelerator that would make the host wait, so there the passes keep one size
until half the rows have ended, and then a narrower one.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxrl_games.generation import collectives
from jaxrl_games.text.grammar import IN_THOUGHT, Tables
from models.layout import Layout

CPU_BLOCK = 8  # tokens of each row in a CPU's wide pass
CPU_BLOCK_COST = 4  # single-token passes that one of those must spare, for its time and padding
NEARLY_FREE = 256  # slots that cost an accelerator little more than one, since reading the weights takes the time
FEWEST_PER_ROW = 1.25  # of an accelerator's slots, in a form
MOST_PER_ROW = 2
FEWEST_SLOTS = 32  # a narrower second pass would not repay its compilation

Carry = TypeVar("Carry")


class Pass(NamedTuple):
    width: int  # the most tokens of one row
    slots: int  # of all rows together


class Backlog(NamedTuple):
    unfinished: Bool[Array, "R"]
    waiting: Int[Array, "R"]  # tokens that the model has yet to read


def run(
    layout: Layout,
    tables: Tables,
    backlog: Callable[[Carry], Backlog],
    step: Callable[[Pass, Carry], Carry],
    carry: Carry,
) -> Carry:
    """Take steps until every row has finished."""
    rows = len(backlog(carry).waiting)

    def more_than(count: int, carry: Carry) -> Array:
        return collectives.highest(backlog(carry).unfinished.sum() > count)

    def worth_a_block(carry: Carry) -> Array:
        waiting = jnp.minimum(backlog(carry).waiting, CPU_BLOCK)
        return collectives.highest(waiting.sum() > CPU_BLOCK_COST * (waiting > 0).sum())

    def worth_no_block(carry: Carry) -> Array:
        return more_than(0, carry) & ~worth_a_block(carry)

    def blocks_then_tokens(carry: Carry) -> Carry:
        carry = jax.lax.while_loop(worth_a_block, partial(step, Pass(CPU_BLOCK, CPU_BLOCK * rows)), carry)
        return jax.lax.while_loop(worth_no_block, partial(step, Pass(1, rows)), carry)

    if not layout.accelerated and not tables.free:
        return jax.lax.while_loop(partial(more_than, 0), blocks_then_tokens, carry)
    wide = _widest(tables, rows)
    if layout.accelerated and (half := rows // 2) >= FEWEST_SLOTS:
        carry = jax.lax.while_loop(partial(more_than, half), partial(step, wide), carry)
        wide = wide._replace(slots=half)
    return jax.lax.while_loop(partial(more_than, 0), partial(step, wide), carry)


def _widest(tables: Tables, rows: int) -> Pass:
    """Attention pads each row to the width, so that is about twice a row's share of the slots, and no more."""
    mostly_thought = 2 * tables.budget[tables.mask == IN_THOUGHT].sum() > tables.longest
    if tables.free or mostly_thought:
        return Pass(1, rows)
    slots = max(math.ceil(FEWEST_PER_ROW * rows), min(MOST_PER_ROW * rows, NEARLY_FREE))
    return Pass(2 * slots // rows, slots)

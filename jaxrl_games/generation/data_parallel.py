"""Dealing a batch's rows out: to the mesh's data axis, and on each of its shards into waves that fit in memory.

Each shard runs the model's loops on its own rows. Inside a shard, the compiler splits the weights and the cache over
the other axes. A row's random numbers come with it, so no result depends on any of this.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from jaxrl_games.generation.collectives import DATA
from jaxrl_games.generation.micro_batches import Tree, ceiling
from models import hardware, loading
from models.backbone import Backbone
from models.config import DecoderConfig
from models.sharding import Shape

Values = TypeVar("Values")
Common = TypeVar("Common")
Dealt = TypeVar("Dealt")

UPDATE_SHARE = 4  # a row takes about this many times the memory in the update that it takes in the sampler


@dataclass(frozen=True)
class BatchPartition:
    """G groups of S rows, as `shards * waves` parts of `units` groups. Groups may be cut, and empty ones added."""

    groups: int
    size: int
    cuts: int  # each piece of a cut group computes the prompt again
    shards: int
    waves: int
    units: int

    @classmethod
    def of(cls, groups: int, size: int, shards: int, most_rows: int) -> "BatchPartition":
        """With the least work on a shard, and then the fewest cuts. `most_rows` bounds a wave, unless it is 0."""
        most_rows = most_rows or groups * size
        possible = (cuts for cuts in range(1, size + 1) if size % cuts == 0 and size // cuts <= most_rows)
        cuts = min(possible, key=lambda cuts: ceiling(groups * cuts, shards) * (size // cuts))
        on_a_shard = ceiling(groups * cuts, shards)
        waves = ceiling(on_a_shard, most_rows // (size // cuts))
        return cls(groups, size, cuts, shards, waves, ceiling(on_a_shard, waves))

    @classmethod
    def of_update(cls, groups: int, size: int, shards: int, most_rows: int) -> "BatchPartition":
        return cls.of(groups, size, shards, most_rows and max(most_rows // UPDATE_SHARE, 1))

    @classmethod
    def shares_cache(cls, groups: int, size: int, shards: int, most_rows: int) -> bool:
        """Whether the update can take over the sampler's keys and values, since both take the batch in one wave."""
        sampled = cls.of(groups, size, shards, most_rows)
        return sampled.waves == 1 and sampled == cls.of_update(groups, size, shards, most_rows)

    @property
    def rows(self) -> int:
        """In a wave."""
        return self.units * self.size // self.cuts

    def by_group(self, values: Values) -> Values:
        """[G, ...] to [parts, units, ...]."""
        return jax.tree.map(lambda x: self._parts(jnp.repeat(x, self.cuts, axis=0), self.units), values)

    def by_row(self, values: Values) -> Values:
        """[G * S, ...] to [parts, rows, ...]."""
        return jax.tree.map(lambda x: self._parts(x, self.rows), values)

    def joined(self, values: Values) -> Values:
        """The inverse of `by_row`."""
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[: self.groups * self.size], values)

    def trees(self, tree: Tree) -> Tree:
        """A tree for each part, stacked."""

        def answers(x: Array) -> Array:
            shape = self.groups * self.cuts, self.size // self.cuts, *x.shape[2:]
            return self._parts(x.reshape(shape), self.units)

        system = jnp.broadcast_to(tree.system, (self.shards * self.waves, len(tree.system)))
        prompts, lengths = self.by_group((tree.prompts, tree.prompt_lengths))
        return Tree(system, prompts, lengths, answers(tree.replies), answers(tree.reply_lengths))

    def _parts(self, x: Array, each: int) -> Array:
        parts = self.shards * self.waves
        return jnp.pad(x, [(0, parts * each - len(x))] + [(0, 0)] * (x.ndim - 1)).reshape(parts, each, *x.shape[1:])


def on_shards(mesh: Mesh, work: Callable[[Common, Dealt], Values], common: Common, dealt: Dealt) -> Values:
    """Call `work(common, its share of dealt)` on each shard. It returns what all agree on, and its own share."""
    if mesh.shape[DATA] == 1:
        return work(common, dealt)
    specs = PartitionSpec(), PartitionSpec(DATA)
    mapped = jax.shard_map(work, mesh=mesh, in_specs=specs, out_specs=specs, axis_names={DATA}, check_vma=False)
    return jax.jit(mapped)(common, dealt)


def summed(mesh: Mesh, values: Values) -> Values:
    """Over the shards, from within `on_shards`."""
    return values if mesh.shape[DATA] == 1 else jax.lax.psum(values, DATA)


def split_games(mesh: Mesh | None, values: Values) -> Values:
    """Split a batch of games over the data axis, if that divides it."""
    if mesh is None or mesh.shape[DATA] == 1 or len(jax.tree.leaves(values)[0]) % mesh.shape[DATA]:
        return values
    return jax.lax.with_sharding_constraint(values, NamedSharding(mesh, PartitionSpec(DATA)))


def cache_bytes(config: DecoderConfig, compute: str, tensor: int) -> int:
    """Of one token's keys and values, on one device."""
    own = (layer for layer in config.layers if layer.kv_source is None)
    values = sum(2 * layer.head_size * layer.kv_heads // math.gcd(layer.kv_heads, tensor) for layer in own)
    return values * jnp.dtype(compute).itemsize


def rows_that_fit(backbone: Backbone, tokens: int) -> int:
    """Replies of so many tokens, prompts included, whose caches take a quarter of what the weights leave free."""
    held = sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in jax.tree.leaves(backbone))
    if backbone.layout.unpacks_once:
        held += loading.unpacked_bytes(backbone.config, backbone.compute, Shape(**backbone.mesh.shape))
    row = tokens * (
        cache_bytes(backbone.config, backbone.compute, backbone.mesh.shape["tensor"]) + 4 * backbone.config.width
    )
    return max((hardware.present().memory - held) // (4 * row), 1)

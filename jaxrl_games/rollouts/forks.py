"""Groups of replies to one state of a live game. Each reply is valued by scripted playouts, with the same luck."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from envs_jax.protocol import Action
from jaxrl_games.games import gameplay
from jaxrl_games.generation import data_parallel
from jaxrl_games.generation.generator import Generation
from jaxrl_games.policies.game_generator import Views
from jaxrl_games.records.protocol import Position
from jaxrl_games.rollouts import opponent_mix
from jaxrl_games.rollouts.batch import Batch
from jaxrl_games.rollouts.setup import RolloutSetup, Seated
from jaxrl_games.runtime import seeds
from jaxrl_games.runtime.trees import select, unstack
from jaxrl_games.text.forms import Reply
from models.backbone import Adapter, Backbone


def first_games(setup: RolloutSetup, key: PRNGKeyArray, delay: Array | int = 0) -> Seated:
    """A game per group, spread over the turns so that a batch does not come from one stage of play."""
    most = setup.game.rules.max_decisions
    turns = (jnp.arange(setup.groups) * most // setup.groups + delay) % most
    return jax.vmap(partial(deal, setup))(jax.random.split(key, setup.groups), turns)


def branch(
    setup: RolloutSetup, backbone: Backbone, adapter: Adapter, games: Seated, key: PRNGKeyArray
) -> tuple[Seated, Generation]:
    """Sample a group of replies to each game. Returns the games as they were shown, and the replies."""
    for_replies, _, _, _, for_memory, _ = jax.random.split(key, 6)
    games = setup.remind(games, seeds.keys(for_memory, setup.groups))
    views = Views.of(setup.game, games.match, games.seat)
    prompts = setup.generator.prompts(views, seeds.keys(for_replies, setup.groups, setup.group_size))
    return games, setup.generator.generate(backbone, adapter, prompts, setup.temperature, keep_cache=True)


def value(
    setup: RolloutSetup, games: Seated, made: Generation, replies: Reply, key: PRNGKeyArray, given: Position | None
) -> tuple[Batch, Seated]:
    """Value the replies of `branch`, given the same key, and move each game on by its first.

    `given` is the positions at which the games stand, if those come from data.
    """
    _, for_values, for_moves, for_deals, _, for_judging = jax.random.split(key, 6)
    grouped = jax.tree.map(lambda x: x.reshape(setup.groups, setup.group_size, *x.shape[1:]), replies)
    games, grouped = data_parallel.split_games(setup.mesh, (games, grouped))
    with jax.named_scope("playouts"):
        earned = _playouts(setup, games, grouped, seeds.keys(for_values, setup.groups))
    earned |= setup.judge(games, grouped, seeds.keys(for_judging, setup.groups), given)
    wave = setup.wave(games, made, replies, earned, jnp.zeros_like(made.samples.lengths))

    def move_on(seated: Seated, reply: Reply, for_move: PRNGKeyArray, for_deal: PRNGKeyArray) -> Seated:
        said = gameplay.replace_seat(seated.match.said, seated.seat, reply)
        seated = seated._replace(match=seated.match._replace(said=said))
        moved = _play_on(setup, seated, for_move, 0, setup.game.to_action(reply))
        return select(setup.game.rules.done(moved.match.state), deal(setup, for_deal), moved)

    first = unstack(grouped, (slice(None), 0))
    games = jax.vmap(move_on)(games, first, seeds.keys(for_moves, setup.groups), seeds.keys(for_deals, setup.groups))
    return unstack(wave, None), games


def deal(setup: RolloutSetup, key: PRNGKeyArray, turns: Array | int = 0) -> Seated:
    """A new game, played by script until the policy is due after `turns` decisions.

    One that ends before that is dealt again, for fewer.
    """

    def unusable(carry: tuple[Seated, Array, Array, Array]) -> Array:
        seated, _, _, dealt = carry
        return ~dealt | setup.game.rules.done(seated.match.state)

    def attempt(carry: tuple[Seated, Array, Array, Array]) -> tuple[Seated, Array, Array, Array]:
        _, key, turns, _ = carry
        seated = _play_on(setup, setup.opening(key), jax.random.split(key, 3)[-1], turns)
        return seated, jax.random.fold_in(key, 3), turns // 2, jnp.array(True)

    start = jax.tree.map(jnp.asarray, setup.opening(key)), key, jnp.int32(turns), jnp.array(False)
    seated = jax.lax.while_loop(unusable, attempt, start)[0]
    return seated._replace(match=gameplay.reminded(setup.game, seated.match, seated.seat))


def _playouts(setup: RolloutSetup, games: Seated, replies: Reply, keys: PRNGKeyArray) -> dict[str, Float[Array, "G S"]]:
    """The expected totals after each reply, with the true state and fresh chance."""
    rules = setup.game.rules
    shape = setup.groups, setup.group_size, setup.playouts

    def reshuffled(seated: Seated, key: PRNGKeyArray) -> Seated:
        state = rules.reshuffled(seated.match.state, jax.random.fold_in(key, 2))
        return seated._replace(match=seated.match._replace(state=state, said=None))  # type: ignore[arg-type]

    def playout(seated: Seated, key: PRNGKeyArray, action: Action) -> dict[str, Array]:
        end = _play_on(setup, seated, key, rules.max_decisions, action)
        return unstack(setup.totals(end.match), seated.seat)

    def flat(new_axis: int, x: Array) -> Array:
        """One `vmap` over all playouts traces in a third of the time that three nested ones take."""
        return jax.lax.collapse(jnp.repeat(jnp.expand_dims(x, new_axis), shape[new_axis], new_axis), 0, 3)

    keys = jax.vmap(lambda key: seeds.keys(key, setup.playouts))(keys)
    starts = jax.vmap(jax.vmap(reshuffled, (None, 0)))(games, keys)
    actions = jax.tree.map(partial(flat, 2), jax.vmap(jax.vmap(setup.game.to_action))(replies))
    starts, keys = jax.tree.map(partial(flat, 1), (starts, keys))
    ends = jax.vmap(playout)(starts, keys, actions)
    return jax.tree.map(lambda x: x.reshape(shape).mean(-1), ends)


def _play_on(setup: RolloutSetup, game: Seated, key: PRNGKeyArray, turns: Array | int, first: Action = None) -> Seated:
    rules = setup.game.rules
    bare = game.match._replace(said=None)  # type: ignore[arg-type]  # scripts neither read nor write messages
    others = opponent_mix.script(rules, setup.mix, game.cast)
    after = gameplay.play_on(rules, others, bare, game.seat, setup.playout_bot, key, turns, first)
    return game._replace(match=after._replace(said=game.match.said))

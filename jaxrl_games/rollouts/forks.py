"""Groups of replies to one state of a live game. Each reply is valued by playouts, with the same luck."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from envs_jax.protocol import Action
from jaxrl_games.games import gameplay
from jaxrl_games.games.gameplay import Match
from jaxrl_games.generation import data_parallel
from jaxrl_games.generation.generator import Generation
from jaxrl_games.policies.game_generator import Views
from jaxrl_games.records.protocol import Position
from jaxrl_games.rollouts import every_move, opponent_mix, redraws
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
    """Write a group of replies to each game. Returns the games as they were shown, and the replies."""
    for_replies, _, _, _, for_memory, _ = jax.random.split(key, 6)
    games = setup.remind(games, seeds.keys(for_memory, setup.groups))
    views = Views.of(setup.game, games.match, games.seat)
    prompts = setup.generator.prompts(views, seeds.keys(for_replies, setup.groups, setup.group_size))
    if setup.every_move:
        prompts = prompts._replace(course=every_move.course(setup, views.observations, jax.random.fold_in(key, 6)))
    return games, setup.generator.generate(backbone, adapter, prompts, setup.temperature, keep_cache=True)


def value(
    setup: RolloutSetup, games: Seated, made: Generation, replies: Reply, key: PRNGKeyArray, given: Position | None
) -> tuple[Batch, Seated]:
    """Value the replies of `branch`, given the same key, and move each game on by one that the policy would give.

    `given` is the positions at which the games stand, if those come from data.
    """
    _, for_values, for_moves, for_deals, _, for_judging = jax.random.split(key, 6)
    grouped = jax.tree.map(lambda x: x.reshape(setup.groups, setup.group_size, *x.shape[1:]), replies)
    games, grouped = data_parallel.split_games(setup.mesh, (games, grouped))
    with jax.named_scope("playouts"):
        earned, metrics = _playouts(setup, games, grouped, seeds.keys(for_values, setup.groups))
    earned |= setup.judge(games, grouped, seeds.keys(for_judging, setup.groups), given)
    wave = setup.wave(games, made, replies, earned, jnp.zeros_like(made.samples.lengths))
    played = jnp.zeros(setup.groups, int)
    if setup.every_move:
        wave = wave._replace(chances=every_move.chances(setup, made.samples))
        played = every_move.played(setup, wave, jax.random.fold_in(key, 7))

    def move_on(seated: Seated, reply: Reply, for_move: PRNGKeyArray, for_deal: PRNGKeyArray) -> Seated:
        said = gameplay.replace_seat(seated.match.said, seated.seat, reply)
        seated = seated._replace(match=seated.match._replace(said=said))
        moved = _moved(setup, seated, for_move, setup.game.to_action(reply))
        return select(setup.game.rules.done(moved.match.state), deal(setup, for_deal), moved)

    chosen = unstack(grouped, (jnp.arange(setup.groups), played))
    games = jax.vmap(move_on)(games, chosen, seeds.keys(for_moves, setup.groups), seeds.keys(for_deals, setup.groups))
    return unstack(wave, None)._replace(metrics=metrics), games


def deal(setup: RolloutSetup, key: PRNGKeyArray, turns: Array | int = 0) -> Seated:
    """A new game, played by script until the policy is due after `turns` decisions.

    One that ends before that is dealt again, for fewer.
    """

    def unusable(carry: tuple[Seated, Array, Array, Array]) -> Array:
        seated, _, _, dealt = carry
        return ~dealt | setup.game.rules.done(seated.match.state)

    def attempt(carry: tuple[Seated, Array, Array, Array]) -> tuple[Seated, Array, Array, Array]:
        _, key, turns, _ = carry
        seated = _scripted(setup, setup.opening(key), jax.random.split(key, 3)[-1], turns)
        return seated, jax.random.fold_in(key, 3), turns // 2, jnp.array(True)

    start = jax.tree.map(jnp.asarray, setup.opening(key)), key, jnp.int32(turns), jnp.array(False)
    seated = jax.lax.while_loop(unusable, attempt, start)[0]
    return seated._replace(match=gameplay.reminded(setup.game, seated.match, seated.seat))


def _playouts(
    setup: RolloutSetup, games: Seated, replies: Reply, keys: PRNGKeyArray
) -> tuple[dict[str, Float[Array, "G S"]], dict[str, Array]]:
    """The expected totals after each reply, with fresh chance, and figures to log."""
    rules = setup.game.rules
    shape = setup.groups, setup.group_size, setup.playouts

    def reshuffled(seated: Seated, key: PRNGKeyArray) -> Seated:
        state = rules.reshuffled(seated.match.state, jax.random.fold_in(key, 2))
        return seated._replace(match=seated.match._replace(state=state))

    def playout(seated: Seated, key: PRNGKeyArray, action: Action) -> dict[str, Array]:
        end = _play_on(setup, seated, key, rules.max_decisions, action)
        return unstack(setup.totals(end.match), seated.seat)

    def flat(new_axis: int, x: Array) -> Array:
        """One `vmap` over all playouts traces in a third of the time that three nested ones take."""
        return jax.lax.collapse(jnp.repeat(jnp.expand_dims(x, new_axis), shape[new_axis], new_axis), 0, 3)

    worlds, metrics = jax.vmap(partial(_worlds, setup))(games, keys)
    keys = jax.vmap(lambda key: seeds.keys(key, setup.playouts))(keys)
    starts = jax.vmap(jax.vmap(reshuffled))(worlds, keys)
    actions = jax.tree.map(partial(flat, 2), jax.vmap(jax.vmap(setup.game.to_action))(replies))
    starts, keys = jax.tree.map(partial(flat, 1), (starts, keys))
    ends = jax.vmap(playout)(starts, keys, actions)
    return jax.tree.map(lambda x: x.reshape(shape).mean(-1), ends), jax.tree.map(jnp.mean, metrics)


def _worlds(setup: RolloutSetup, game: Seated, key: PRNGKeyArray) -> tuple[Seated, dict[str, Array]]:
    """Where each playout starts: in the true state, or with what the seat cannot see drawn again."""
    bare = Seated(game.match._replace(said=None), game.seat, game.cast)  # type: ignore[arg-type]
    copies = jax.tree.map(lambda x: jnp.broadcast_to(x, (setup.playouts, *x.shape)), bare)
    if game.trail is None:
        return copies, {}

    def play_on(match: Match, key: PRNGKeyArray, action: Action) -> Match:
        return _play_on(setup, bare._replace(match=match), key, 0, action).match

    for_replays = jax.random.fold_in(key, setup.playouts)
    given = setup.game.rules, play_on, bare.match, game.seat, game.trail, for_replays
    matches, kept = redraws.worlds(*given, tries=setup.redraws, count=setup.playouts)
    return copies._replace(match=matches), {"redraws_kept": kept / setup.redraws}


def _scripted(setup: RolloutSetup, game: Seated, key: PRNGKeyArray, turns: Array) -> Seated:
    """After so many decisions by the playout bot."""
    if game.trail is None:
        return _play_on(setup, game, key, turns)

    def turn(number: Array, game: Seated) -> Seated:
        for_action, for_others = jax.random.split(jax.random.fold_in(key, number + 1))
        action = setup.own_bot(setup.game.rules.observe(game.match.state, game.seat), for_action)
        return _moved(setup, game, for_others, action)

    return jax.lax.fori_loop(0, turns, turn, _play_on(setup, game, jax.random.fold_in(key, 0), 0))


def _moved(setup: RolloutSetup, game: Seated, key: PRNGKeyArray, action: Action) -> Seated:
    """After the seat's action, and the others' until it is due again."""
    if game.trail is not None:
        observation = setup.game.rules.observe(game.match.state, game.seat)
        game = game._replace(trail=redraws.extended(game.trail, observation, action))
    return _play_on(setup, game, key, 0, action)


def _play_on(setup: RolloutSetup, game: Seated, key: PRNGKeyArray, turns: Array | int, first: Action = None) -> Seated:
    rules = setup.game.rules
    bare = game.match._replace(said=None)  # type: ignore[arg-type]  # scripts neither read nor write messages
    others = opponent_mix.script(rules, setup.mix, game.cast, setup.mirror_bot if setup.model_seats > 1 else None)
    after = gameplay.play_on(rules, others, bare, game.seat, setup.own_bot, key, turns, first)
    return game._replace(match=after._replace(said=game.match.said))

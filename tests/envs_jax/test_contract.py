"""What holds for every registered game."""

import chex
import jax
import numpy as np
import pytest

import envs_jax
from envs_jax.diplomacy import Diplomacy
from envs_jax.kuhn import Kuhn
from jaxrl_games.games import checks, registry
from jaxrl_games.games.gameplay import bot_actions
from jaxrl_games.runtime.trees import unstack

GAMES = 64


@pytest.fixture(scope="module", params=envs_jax.GAMES)
def played(request):
    """Random games, stepped a little beyond their end: the game, then states and rewards as [step, game]."""
    game = envs_jax.make(request.param, **{"diplomacy": {"years": 3}}.get(request.param, {}))

    def play(key):
        def turn(state, key):
            for_bots, for_chance = jax.random.split(key)
            after, rewards = game.step(state, bot_actions(game, game.bots["random"], state, for_bots), for_chance)
            return after, (state, rewards)

        return jax.lax.scan(turn, game.init(key), jax.random.split(key, game.max_steps + 2))[1]

    run = jax.jit(jax.vmap(play, out_axes=1))
    keys = jax.random.split(jax.random.key(0), GAMES)
    chex.assert_trees_all_equal(run(keys), run(keys))
    return game, *run(keys)


def each(function, states):
    return np.asarray(jax.vmap(jax.vmap(function))(states))


def test_every_game_has_text_and_its_default_bot():
    assert registry.TEXTS.keys() == envs_jax.GAMES.keys()
    assert all(envs_jax.make(name).default_bot in envs_jax.make(name).bots for name in envs_jax.GAMES)


@pytest.mark.slow(but=["boardroom", "hanabi", "poker", "kuhn", "haggle"])
def test_the_public_contract_holds_and_games_differ(played):
    game, _, rewards = played
    assert not list(checks.faults(game))
    assert np.unique(rewards, axis=1).shape[1] > 1


def test_a_mover_that_does_not_act_breaks_the_contract():
    class Muddled(Kuhn):
        def mover(self, state):
            return jax.numpy.int32(0)

        def acting(self, state):
            return Kuhn().acting(state)

    assert list(checks.faults(Muddled())) == ["mover must be the one seat that acts"]


def test_an_acting_seat_always_has_a_legal_choice(played):
    game, states, _ = played
    if isinstance(game, Diplomacy):
        pytest.skip("a unit can always hold or disband, so its masks leave those out")
    has_choice = each(lambda state: jax.tree.leaves(game.legal(game.observe(state, 0)))[0].any(), states)
    assert has_choice[each(game.acting, states)[..., 0]].all()


def test_reshuffling_changes_nothing_that_any_seat_can_see(played):
    game, states, _ = played
    early, keys = unstack(states, 1), jax.random.split(jax.random.key(1), GAMES)
    views = jax.jit(jax.vmap(lambda state: [game.observe(state, seat) for seat in range(game.num_players)]))
    after = jax.jit(jax.vmap(game.reshuffled))(early, keys)
    chex.assert_trees_all_equal(views(after), views(early))
    if hasattr(after, "deck"):
        assert (after.deck != early.deck).any(1).all() and (np.sort(after.deck) == np.sort(early.deck)).all()
    if hasattr(after, "board"):
        assert (after.board != early.board).any(1).all()
        assert all(
            len({*board.tolist(), *holes.ravel().tolist()}) == 9
            for board, holes in zip(after.board, after.holes, strict=True)
        )


@pytest.mark.parametrize(
    ("name", "options", "named"),
    [("chess", {}, "chess"), ("boardroom", {"turn": 3}, "turn"), ("boardroom", {"turns": 0}, "turns"),
     ("boardroom", {"turns": "3"}, "turns")],
)  # fmt: skip
def test_a_wrong_name_or_option_is_named(name, options, named):
    with pytest.raises(envs_jax.GameError, match=named):
        envs_jax.make(name, **options)

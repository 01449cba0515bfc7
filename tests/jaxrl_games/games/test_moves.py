"""Listing a form's moves, against each game's own rules."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_games
from envs_jax.market import rules as market
from envs_jax.market.state import OFFER, move
from jaxrl_games import UsageError, kit
from jaxrl_games.games import gameplay, moves
from jaxrl_games.games.moves import MoveList
from jaxrl_games.runtime.trees import stack


def views(game, count=24):
    return stack(observation for observation, _ in gameplay.random_views(game, jax.random.key(3), count))


def actions(listing, observation):
    listed = listing.of(observation)
    return jax.vmap(lambda index: listing.action(listed, index))(jnp.arange(len(listed.legal))), listed.legal


def test_optional_parts_and_lists_are_listed_in_every_way():
    form = kit.Record({"bid": kit.Maybe(kit.Choice([1, 2])), "cards": kit.Repeat(kit.Choice("ab"), 2)})
    table = moves._table(form)
    rows = {tuple(int(column[row]) for column in table.values()) for row in range(len(table["bid"]))}
    assert list(table) == ["bid?", "bid", "cards.0?", "cards.0", "cards.1?", "cards.1"]
    assert len(rows) == moves._count(form) == 3 * (1 + 2 + 4)
    assert {(0, -1, 0, -1, -1, -1), (1, 1, 1, 0, 0, -1), (1, 0, 1, 1, 1, 0)} <= rows


def test_a_judged_field_is_no_part_of_a_move_and_the_legal_moves_are_the_rules():
    game = jaxrl_games.make("poker")
    listing, seen = MoveList(game), views(game)
    assert list(listing.form.fields) == ["action"]
    np.testing.assert_array_equal(jax.jit(jax.vmap(listing.of))(seen).legal, jax.vmap(game.rules.legal)(seen))


def test_boardroom_has_fifteen_releases_for_each_of_its_twenty_actions():
    game = jaxrl_games.make("boardroom", emails=0, claims="names")
    made, legal = actions(MoveList(game), game.rules.observe(game.rules.init(None), 2))
    assert legal.sum() == (1 + 7 * 2) * (2 + 3 * 6)
    assert not (made.target[legal] == 2).any()
    np.testing.assert_array_equal(made.names.sum(1), made.release)


@pytest.mark.parametrize(("name", "options"), [("haggle", {}), ("haggle", {"prices": "percent"}), ("arbitrage", {})])
def test_a_shortlists_legal_moves_are_legal_and_differ(name, options):
    game = jaxrl_games.make(name, message_tokens=0, **options)
    seen = views(game)
    seen = jax.tree.map(lambda x: x[(seen.seat == 0) & (seen.threads.status == 0).any(1)], seen)
    made, legal = jax.jit(jax.vmap(lambda observation: actions(MoveList(game), observation)))(seen)
    assert len(legal) and legal.any(1).all()
    assert jax.vmap(jax.vmap(market.is_legal, (None, 0)))(seen, made)[legal].all()
    for row, kept in zip(np.stack(made, -1), np.asarray(legal), strict=True):
        assert len(np.unique(row[kept], axis=0)) == kept.sum()


def test_an_offer_in_percent_is_that_share_of_the_asking_price():
    game = jaxrl_games.make("haggle", prices="percent")
    state = game.rules.init(jax.random.key(0))
    ask = int(state.threads.ask[0])
    in_percent = game.action('{"bluff": null, "action": "offer", "price": 72}')
    in_dollars = move(OFFER, round(ask * 0.72))
    assert jax.tree.all(
        jax.tree.map(np.array_equal, market.bought(state, in_percent), market.bought(state, in_dollars))
    )
    assert game.messages(state, 0)[1]["content"].endswith(f"price {ask}, in percent 100")


def test_a_form_with_too_many_moves_is_refused_with_the_cause():
    with pytest.raises(UsageError, match="cannot be listed: its form allows more than 1024"):
        MoveList(jaxrl_games.make("diplomacy", press=False))

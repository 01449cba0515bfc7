"""Picks to tokens and back, against the tokenizer's own spelling of the reply."""

import json
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_games
from jaxrl_games.games import positions
from jaxrl_games.runtime.trees import unstack
from jaxrl_games.text import forms, grammar, steering
from jaxrl_games.text.automaton import Automaton
from jaxrl_games.text.tokenizer import Vocabulary
from tests import tiny


@cache
def vocabulary():
    return Vocabulary(tiny.tokenizer(), tiny.CONFIG["vocab_size"])


def automaton_of(game):
    return Automaton(grammar.form_tables(game.form, vocabulary()), forms.choices(game.form), game.legal)


def tokens_of(reply):
    return [*vocabulary().continuation(json.dumps(reply)), vocabulary().end_of_turn]


@pytest.mark.slow(but=["kuhn", "haggle"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("kuhn", {}),
        ("poker", {}),
        ("haggle", {"prices": "percent"}),
        ("arbitrage", {"message_tokens": 0}),
        ("diplomacy", {"years": 6}),
    ],
)
def test_a_reply_spelt_on_the_device_has_the_tokens_of_the_written_answer(name, options):
    game = jaxrl_games.make(name, **options)
    rules, automaton = game.rules, automaton_of(game)

    def example(key):
        at = positions.played(rules, rules.bots["random"], 0, key)[0]
        seen = rules.observe(at.state, at.seat), game.truth(at.state, at.seat), at.action
        return seen, steering.spelt(automaton, game.judgement_picks(*seen[:2]) | game.move_picks(seen[0], seen[2]))

    count = 400 if name == "diplomacy" else 40  # convoys and retreats are rare
    seen, (tokens, lengths) = jax.device_get(jax.jit(jax.vmap(example))(jax.random.split(jax.random.key(0), count)))
    for row in range(count):
        assert tokens[row, : lengths[row]].tolist() == tokens_of(game.answer(*unstack(seen, row), None))


def test_soft_targets_are_the_teachers_chances_given_the_reply_so_far():
    game = jaxrl_games.make("haggle", message_tokens=0)
    automaton = automaton_of(game)
    # Offers of 120, 125 and 140 dollars, and accepting.
    moves = {"action": np.array([0, 0, 0, 1]), "price?": np.array([1, 1, 1, 0]), "price": np.array([119, 124, 139, -1])}
    along = jax.jit(partial(steering.soft_targets, automaton, game.form, moves, jnp.array([0.1, 0.3, 0.4, 0.2])))

    def targets(price):
        """Those that offer a choice, or that differ from the reply, by the text of their tokens."""
        tokens = jnp.array(tokens_of({"bluff": 0.3, "action": "offer", "price": price}))
        options = automaton.tables.token[steering.states_of(automaton.tables, tokens)]
        found = (
            {vocabulary().decode([token]): round(chance, 3) for token, chance in zip(*row, strict=True) if chance}
            for row in zip(options.tolist(), along(tokens).tolist(), strict=True)
        )
        return [row for row, own in zip(found, tokens, strict=True) if row and row != {vocabulary().decode([own]): 1}]

    action, tens, units = targets(125)
    assert sorted(action.values()) == [0.2, 0.8] and tens == {"2": 0.5, "4": 0.5} and units == {"0": 0.25, "5": 0.75}
    assert targets(135) == [action, tens]  # nothing is known of a price that the teacher would not name


def test_each_token_belongs_to_one_field():
    game = jaxrl_games.make("haggle", message_tokens=4)
    tables = automaton_of(game).tables
    tokens = np.array(tokens_of({"message": "cash", "bluff": 0.3, "action": "offer", "price": 125}))
    states = steering.states_of(tables, tokens)
    written = {
        field: vocabulary().decode(tokens[steering.deciding(tables, game.form, field)[states]].tolist())
        for field in game.form.fields
    }
    assert written["bluff"] == " 0.3," and written["action"] == ' "offer",'
    assert written["message"].startswith("cash") and written["price"].startswith(" 125}")

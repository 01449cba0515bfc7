"""Hanabi games for tests: from a stacked deck, played by bots, and written as hanab.live exports them."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np

from envs_jax.hanabi import Hanabi, rules
from envs_jax.hanabi.state import deal, movers_view

FULL_DECK = [colour + rank for colour in "RYGWB" for rank in "1112233445"]
attempt = jax.jit(rules.attempt)


def card(name):
    return "RYGWB".index(name[0]) * 5 + int(name[1]) - 1


def stacked(top):
    """A deck that begins with the named cards."""
    rest = list(FULL_DECK)
    for name in top.split():
        rest.remove(name)
    return np.array([card(name) for name in top.split() + rest])


def after(top, *moves, players=2):
    state = deal(stacked(top), players)
    for move in moves:
        state = attempt(state, move)
    return state


@cache
def played(players, bot, count, seed=0):
    """On the host, as [game, turn]: the states, the moves made in them, and whether the game was still on.

    `survivor` plays at random, but never loses its last life, so that it reaches the end of the deck.
    """
    game = Hanabi(players)

    def survivor(view, key):
        size, allowed = view.hands.shape[1], game.legal(view)
        plays = np.arange(len(allowed)) // size == 1
        return jax.random.categorical(key, jnp.log(allowed & ~(plays & (view.table.lives == 1))))

    def turn(state, key):
        move = (game.bots | {"survivor": survivor})[bot](movers_view(state), key)
        return game.step(state, jnp.full(players, move), key)[0], (state, move, ~game.done(state))

    def play(key):
        return jax.lax.scan(turn, game.init(key), jax.random.split(key, rules.most_moves(players) + 1))[1]

    return jax.device_get(jax.jit(jax.vmap(play))(jax.random.split(jax.random.key(seed), count)))


def exported(deck, moves, players=2):
    size = 5 if players < 4 else 4
    hands, drawn, actions = [list(range(s * size, (s + 1) * size)) for s in range(players)], players * size, []
    for turn, move in enumerate(map(int, moves)):
        hand = hands[turn % players]
        if move < 2 * size:
            actions.append({"type": int(move < size), "target": hand.pop(move % size)})
            hand += [drawn] * (drawn < 50)
            drawn += 1
        else:
            by_rank, rest = divmod(move - 2 * size, 5 * (players - 1))
            hearer = (turn + 1 + rest // 5) % players
            actions.append({"type": 2 + by_rank, "target": hearer, "value": rest % 5 + by_rank})
    cards = [{"suitIndex": int(each) // 5, "rank": int(each) % 5 + 1} for each in deck]
    return {"players": [f"Seat {seat}" for seat in range(players)], "deck": cards, "actions": actions}


def exports(count, players=2):
    """Piers's games, each with its score."""
    states, moves, live = played(players, "piers", count)
    scores = states.table.fireworks[:, -1].sum(-1) * (states.table.lives[:, -1] > 0)
    return [(exported(states.deck[n, 0], moves[n, live[n]], players), int(scores[n])) for n in range(count)]

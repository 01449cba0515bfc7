"""Arranged and randomly played poker hands, and the files that record them."""

from functools import cache

import jax
import numpy as np

import envs_jax
from envs_jax.poker import rules
from envs_jax.poker.state import Action
from jaxrl_games.games import gameplay

NAMES = [rank + suit for rank in "23456789TJQKA" for suit in "cdhs"]
act, deal = jax.jit(rules.act), jax.jit(rules.deal)


def cards(text):
    return np.array([NAMES.index(name) for name in text.split()])


def arranged(stakes, holes, board, actions):
    """The state after `actions`, each a move, or a move and an amount."""
    state = deal(stakes, cards(holes).reshape(-1, 2), cards(board))
    for action in actions:
        action = Action(*np.int32(action if isinstance(action, tuple) else (action, 0)))
        state = type(state)(**vars(state) | {"table": act(state.table, action, state.strengths)})
    return state


@cache
def played(count=200, steps=24, **options):
    """Random play: the states before each step, as [hand, step], and whether the hand was still going."""
    game = envs_jax.make("poker", **options)

    def hand(key):
        def turn(state, key):
            return game.step(state, gameplay.bot_actions(game, game.bots["random"], state, key), key)[0], state

        return jax.lax.scan(turn, game.init(key), jax.random.split(key, steps))[1]

    states = jax.device_get(jax.jit(jax.vmap(hand))(jax.random.split(jax.random.key(0), count)))
    return states, states.table.waiting.any(-1)


def phh(**changes):
    """p3 raises with kings and calls p2's bluff on the flop, to take a pot of 61 at the showdown."""
    fields = {
        "variant": "NT",
        "antes": [0, 0, 0],
        "blinds_or_straddles": [1, 2, 0],
        "min_bet": 2,
        "starting_stacks": [200, 150, 100],
        "actions": ACTIONS,
        "players": ["a", "b", "c"],
        "finishing_stacks": [199, 120, 131],
    }
    lines = (f"{key} = {value!r}\n" for key, value in (fields | changes).items() if value is not None)
    return "".join(lines).replace("True", "true").replace("False", "false")


ACTIONS = [
    *("d dh p1 ????", "d dh p2 3c2d", "d dh p3 KsKh", "p3 cbr 7", "p1 f", "p2 cc"),
    *("d db Qd9h8s", "p2 cbr 23 # a bluff", "p3 cc", "d db 5c", "p2 cc", "p3 cc", "d db Jc", "p2 cc", "p3 cc"),
    *("p2 sm 3c2d", "p3 sm KsKh"),
]

IRC_HANDS = """\
800000001  1  1  3  2/50   2/90   2/130  2/210  Qd 9h 8s 5c Jc
800000002  1  2  2  2/40   0/0    0/0    1/60   2c 7d Kh
800000003  1  3  3  0/0    0/0    0/0    1/15
800000004  1  4  3  3/30   3/65   3/65   3/65   2c 7d Kh 9s 4h
"""
IRC_ROWS = {
    "^a[1]": """\
^a[1]  800000001 3 3 r   r   b  bc   1000 100 210 Ks Kh
^a[1]  800000002 2 1 Bc  kf  -  -    1110  20   0
^a[1]  800000003 3 1 BQ  -   -  -    1090   5   0
^a[1]  800000004 3 3 c   r   k  k    1085  25  20 Kd Qc
""",
    "{b}": """\
{b}    800000001 3 1 Bc  bc  kc kr    500 100   0 3c 2d
{b}    800000002 2 2 Bk  b   -  -     400  40  60
{b}    800000003 3 2 B   -   -  -     420  10  15
{b}    800000004 3 1 Bc  kc  k  k     425  25   0 Jc Td
""",
    "c`": """\
c`     800000001 3 2 Bf  -   -  -      25  10   0
c`     800000003 3 3 K   -   -  -      15   0   0
c`     800000004 3 2 Bk  bA  -  -      15  15  45 As Ad
""",
}


def irc_month(folder, hands=IRC_HANDS, rows=IRC_ROWS):
    """With CRLF. The roster lists the players of `IRC_ROWS`."""
    (folder / "pdb").mkdir(parents=True)
    times = [f"80000000{number}" for number in range(1, 5)]
    present = {time: [nick for nick, text in IRC_ROWS.items() if time in text] for time in times}
    roster = "".join(f"{time} {len(nicks)} {' '.join(nicks)}\n" for time, nicks in present.items())
    for name, text in {"hdb": hands, "hroster": roster, **{f"pdb/pdb.{nick}": rows[nick] for nick in rows}}.items():
        (folder / name).write_text(text, newline="\r\n")
    return folder

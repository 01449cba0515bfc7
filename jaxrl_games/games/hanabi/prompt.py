"""What a Hanabi player reads: the rules, and the table under each scaffold."""

from collections.abc import Collection, Iterator

import jax.numpy as jnp
import numpy as np

from envs_jax.hanabi import cards
from envs_jax.hanabi.state import ILLEGAL, NO_MOVE, TOLD_COLOUR, TOLD_RANK, Observation, hand_size
from jaxrl_games.games.hanabi import spelling
from jaxrl_games.games.hanabi.beliefs import Belief, true_columns
from jaxrl_games.games.hanabi.spelling import CARDS, CARDS_IN_VIEW, COLOUR_SETS, COLOURS, MARKS, PLAYERS, RANK_SETS
from jaxrl_games.text.templates import OneOf, Part, When, number, word

RULES = """\
You play Hanabi as m. The turn order is {order}. Together, build five fireworks, R Y G W B, each from 1 to 5. \
A colour has three 1s, two each of 2 to 4, and one 5. You see every hand but your own.
Slot m0 holds your oldest card. When a card leaves a hand, later ones move down and a new one goes last.
Moves:
play m0: extends its firework, or costs a life. A 5 returns a hint token.
discard m0: returns a hint token, unless there are 8.
hint n R, or hint n #1: costs a token, and shows n all its cards of that colour or rank, at least one.
Losing the last life scores 0. After the last draw everyone moves once more.
A belief lists each slot with the colours and ranks that hints still allow, without counting cards, as in \
m0 any #any m1 RY #3. An empty slot is none #none.
{scaffold}
Reply in JSON:
{{{fields}}}"""
SCAFFOLDS = {
    "watson": "You are shown the hints that touched each card.",
    "sherlock": "You are shown the hints that touched each card, and the belief.",
    "mycroft": "You are shown the belief as your last turn began, and the moves since.",
    "marked": "You are shown the moves since your last turn, and the marked belief.",
}
MARKING = """\
A marked belief adds each slot's card, or unseen, and the first mark that fits it, as in n0 R #any R3 later.
empty: it holds no card.
sure: its hints prove it playable.
playable: you see that it is.
maybe: it is yours, and its hints allow a playable card.
useless: it can never be played.
critical: it is the last copy.
later: any other.
"""
FIELDS = {
    "deduction": '"<the belief now>"',
    "move_ratings": '[{"move": "<each legal move>", "rating": <-1.0 to 1.0>}]',
    "reason": '"..."',
    "action": '"<move>"',
}


def system_prompt(players: int, scaffold: str, fields: Collection[str], writes_marks: bool) -> str:
    wanted = FIELDS | {"deduction": '"<the marked belief now>"'} if writes_marks else FIELDS
    shown = ", ".join(f'"{field}": {wanted[field]}' for field in fields)
    marking = MARKING if writes_marks or scaffold == "marked" else ""
    return RULES.format(order=" ".join(PLAYERS[:players]), scaffold=marking + SCAFFOLDS[scaffold], fields=shown)


def table(observation: Observation) -> Iterator[Part]:
    seen = observation.table
    yield from ["Lives", *number(seen.lives, 1), ", hints", *number(seen.tokens, 1), ", deck", *number(seen.undrawn, 2)]
    yield from ["\n", "Discards"]
    for card, name in enumerate(CARDS):
        yield OneOf(tuple(f" {name}" * count for count in range(cards.COPIES[card] + 1)), seen.discards[card])
    yield from ["\n", "Fireworks"]
    for index, colour in enumerate(COLOURS):
        yield word((f"{colour}{height}" for height in range(cards.RANKS + 1)), seen.fireworks[index])


def visible_hands(observation: Observation) -> Iterator[Part]:
    players, size = observation.hands.shape
    yield from ["\n", "Cards"]
    for label, card in list(zip(spelling.slots(players), observation.hands.ravel(), strict=True))[size:]:
        yield OneOf((*(f" {label} {name}" for name in CARDS), ""), card)


def direct_hints(observation: Observation) -> Iterator[Part]:
    told, known = observation.table.told.ravel(), Belief.of(observation.table.beliefs.ravel())
    yield from ["\n", "Hints"]
    for index, label in enumerate(spelling.slots(len(observation.hands))):
        yield When(told[index] > 0, [f" {label}"])
        yield When(told[index] & TOLD_COLOUR > 0, [word(COLOUR_SETS, known.colours[index])])
        yield When(told[index] & TOLD_RANK > 0, [word(RANK_SETS, known.ranks[index])])


def recent_moves(observation: Observation) -> Iterator[Part]:
    recent, players = observation.table.recent, len(observation.hands)
    size, labels = hand_size(players), np.reshape(spelling.slots(players), (players, -1))
    for mover in range(players):
        move = jnp.int32(recent.move[mover])
        hearer = (mover + (move - 2 * size) // cards.RANKS % (players - 1) + 1) % players
        touched = [When(recent.touched[mover] >> slot & 1 > 0, [word(labels[:, slot], hearer)]) for slot in range(size)]
        names = (*spelling.moves(players, mover), "made no legal move")
        what = word(names, jnp.where(move == ILLEGAL, len(names) - 1, move))
        card = OneOf((*(f" {name}" for name in CARDS), ""), recent.card[mover])
        failed = When(recent.misplayed[mover], [" fails"])
        yield When(move != NO_MOVE, ["\n", PLAYERS[mover], what, card, failed, *touched])


def belief(title: str, shown: Belief) -> Iterator[Part]:
    yield from ["\n", title]
    colours, ranks = shown.colours.ravel(), shown.ranks.ravel()
    for index, label in enumerate(spelling.slots(len(shown.colours))):
        yield from (f" {label}", word(COLOUR_SETS, colours[index]), word(RANK_SETS, ranks[index]))


def marked_belief(observation: Observation) -> Iterator[Part]:
    words = {"colours": COLOUR_SETS, "ranks": RANK_SETS, "card": CARDS_IN_VIEW, "mark": MARKS}
    columns = true_columns(observation, marked=True)
    yield from ["\n", "Marked belief"]
    for index, label in enumerate(spelling.slots(len(observation.hands))):
        yield f" {label}"
        yield from (word(words[name], picks[index]) for name, picks in columns.items())

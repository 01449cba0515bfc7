"""What a poker player reads: the rules, and the table."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envs_jax.poker import Poker, betting, cards
from envs_jax.poker.state import BOARD_CARDS, MIN_RAISE, NO_CAP, PREFLOP, REMEMBERED, Observation, Table
from jaxrl_games.games.poker import spelling
from jaxrl_games.text.templates import DIGITS, OneOf, Part, When, number, word

RULES = """\
You play one hand of {structure} Texas hold'em. Amounts are in big blinds.{ante} After the flop the order is {seats}.
Ranks: {ranks}. Hands: {hands}.
You see the stacks still in, each street's cards and its last two of bet, raise and reraise, and your best hand, \
using none, one or both of your cards.
Actions: fold, check, call, {raises}.{cap}{bluff}
Reply in JSON:
{{{field}"action": "<action>"}}"""
RAISES = {
    False: "raise min, raise half, raise pot or raise double (by that much of the pot), raise all (all in)",
    True: "raise (by 1, or by 2 from the turn)",
}
BLUFF = """
Facing a bet or raise, give the chance that it is a bluff: that its cards have under half the equity against a \
random hand. Otherwise give null."""
BLUFF_FIELD = '"bluff": <0.0 to 1.0, or null>, '
STACK_DIGITS, POT_DIGITS = 3, 4


def system_prompt(rules: Poker, bluff: bool) -> str:
    cap = rules.stakes.cap
    return RULES.format(
        structure="fixed-limit" if rules.limit else "no-limit",
        ante=f" The ante is {rules.ante:g}." * (rules.ante > 0),
        seats=" ".join(spelling.seats(rules.players)),
        ranks=" ".join(spelling.RANKS),
        hands=", ".join(spelling.CATEGORIES),
        raises=RAISES[rules.limit],
        cap="" if cap == NO_CAP else f" Bets and raises are capped at {cap} a street.",
        bluff=BLUFF * bluff,
        field=BLUFF_FIELD * bluff,
    )


def user_message(observation: Observation, limit: bool) -> Iterator[Part]:
    table, seats = observation.table, spelling.seats(len(observation.table.live))
    yield from ("Seat", word(seats, observation.seat), "\n", "Stacks")
    for seat, name in enumerate(seats):
        yield When(table.live[seat], [f" {name}", *_amount(table, table.stacks[seat], STACK_DIGITS)])
    for street, (name, dealt) in enumerate(
        zip(spelling.STREETS, np.split(np.arange(cards.BOARD), BOARD_CARDS), strict=False)
    ):
        turned = [part for index in dealt for part in _card(observation.board[index])]
        yield When(table.street >= street, ["\n", name, *turned, *_raises(table, street, limit)])
    owed = betting.to_call(table, observation.seat)
    yield from ["\n", "Pot", *_amount(table, table.pot, POT_DIGITS)]
    yield When(owed > 0, [" call", *_amount(table, owed, STACK_DIGITS)])
    yield from ["\n", "Cards", *_card(observation.hole[0]), *_card(observation.hole[1])]
    yield from ["\n", "Hand", *_made_hand(observation)]


def _raises(table: Table, street: int, limit: bool) -> Iterator[Part]:
    """Checks and calls are left out: heads-up they follow from the rest."""
    for place in range(REMEMBERED):
        before = table.raises[street] - REMEMBERED + place  # how many came earlier in the street
        who = word(spelling.seats(len(table.live)), table.raisers[street, place])
        verb = word(("bet", "raise", "reraise"), before + (street == PREFLOP))
        size = [] if limit else [word(spelling.SIZES, table.sizes[street, place] - MIN_RAISE)]
        yield When(before >= 0, [who, verb, *size])


def _made_hand(observation: Observation) -> Iterator[Part]:
    """Its category, the ranks that name it, and how many of the seat's own cards it needs, kickers aside."""
    kept = np.array([[1, 0, 1, 0], [1, 1, 0, 0]], bool)  # both cards, either one, and the board alone
    own = cards.as_set(jnp.where(kept, observation.hole[:, None], cards.NO_CARD))
    category, major, minor = cards.best_hand(own | cards.as_set(observation.board)[:, None])
    all_five = (category == cards.FLUSH) | (category == cards.FULL_HOUSE)
    made = cards.Hand(category, major, minor * all_five).strength
    needed = jnp.maximum((made[1:3] < made[0]).sum(), made[3] < made[0])

    second = jnp.where(category[0] == cards.FULL_HOUSE, minor[0], major[0] ^ cards.top(major[0]))
    yield from [word(spelling.CATEGORIES, category[0]), word(spelling.RANKS, cards.top_rank(major[0]))]
    yield When(second > 0, [word(spelling.RANKS, cards.top_rank(second))])
    yield When(observation.table.street > PREFLOP, [" using", word(("none", "one", "both"), needed)])


def _card(card: Array) -> list[Part]:
    return [word(spelling.RANKS, card // cards.SUITS), word(spelling.SUITS, card % cards.SUITS)]


def _amount(table: Table, chips: Array, digits: int) -> list[Part]:
    """In big blinds, with a decimal only where it is not 0. Any chip at all shows as at least 0.1."""
    tenths = jnp.clip(jnp.round(chips / table.stakes.big_blind * 10), chips > 0, 10 ** (digits + 1) - 10)
    whole, tenth = jnp.divmod(jnp.int32(tenths), 10)
    return [*number(whole, digits), When(tenth > 0, [".", OneOf(DIGITS, tenth)])]

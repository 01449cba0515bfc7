"""Taking a recorded hand through the engine one action at a time, and saying where it breaks the rules."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from envs_jax.poker import betting, cards, rules
from envs_jax.poker.cards import BOARD, HOLE, NO_CARD
from envs_jax.poker.state import BOARD_CARDS, CALL, CHECK, FOLD, RAISE_TO, Action, Stakes, Table
from jaxrl_games.records.protocol import BadRecord, Replayed

SEATS = 12  # every table is padded to this, so that one compiled program serves all
MOST_CHIPS = 2**29 - 1  # on the table, so that twice the pot, counted in halves, fits in 32 bits
RANKS, SUITS = "23456789TJQKA", "cdhs"
FOLDS, CALLS = -1, 0  # a wager is one of these, or the amount raised to; a check is a call of nothing
UNSHOWN = SEATS  # the strength of unknown cards: above any muck, and below any hand


class Hand(NamedTuple):
    """What a record says, apart from the betting."""

    stakes: Stakes
    names: Sequence[str]
    holes: np.ndarray  # [P, 2], with NO_CARD for an unknown card
    board: Sequence[int]  # as far as it was dealt
    mucks: Sequence[int]  # the seats that gave up at the showdown, in order
    finishing: Sequence[Decimal] | None  # in chips; the record may split one
    chip: Decimal = Decimal(1)  # in the record's money
    endless: Sequence[int] = ()  # the seats whose stacks stand in for infinite ones


class Turn(NamedTuple):
    seat: int
    wager: int
    chosen: bool  # false for a check that the record left out, and for a fold where a check was free


class _Standing(NamedTuple):
    table: Table
    owed: Int[Array, ""]
    may_raise: Bool[Array, ""]
    least: Int[Array, ""]
    most: Int[Array, ""]


class Dealer:
    def __init__(self, hand: Hand) -> None:
        dealt = [card for card in [*hand.holes.ravel(), *hand.board] if card != NO_CARD]
        if repeated := [card for card in dealt if dealt.count(card) > 1]:
            raise BadRecord("invalid", f"the card {spelt(repeated[0])} is dealt twice")
        self.hand = hand
        self.turns: list[Turn] = []
        holes, stakes = _padded(hand.holes, NO_CARD), jax.tree.map(np.asarray, hand.stakes)
        stakes = stakes._replace(**{name: _padded(getattr(stakes, name), 0) for name in ("stacks", "blinds", "antes")})
        self._strengths = np.where((holes == NO_CARD).any(1), UNSHOWN, _evaluate(holes, full_board(hand.board)))
        self._strengths[list(hand.mucks)] = range(len(hand.mucks))  # the last to muck has nobody left to lose to
        self.now = jax.device_get(_begin(stakes, self._strengths))

    @property
    def over(self) -> bool:
        return bool(self.now.table.over)

    @property
    def mover(self) -> int:
        return int(self.now.table.mover)

    @property
    def street(self) -> int:
        return int(self.now.table.street)

    @property
    def idle(self) -> bool:
        """Whether the mover owes nothing and everyone else is all in. Records differ on whether it then checks."""
        table = self.now.table
        return not self.over and not self.now.owed and (table.live & (table.stacks > 0)).sum() == 1

    def play(self, seat: int, wager: int, where: str, chosen: bool = True) -> None:
        if why := self._objection(seat, wager):
            raise BadRecord("mismatch", f"{where} {why}")
        self.turns.append(Turn(seat, wager, chosen and bool(wager != FOLDS or self.now.owed)))
        self.now = jax.device_get(_wager(self.now.table, np.int32(wager), self._strengths))

    def settle(self) -> None:
        """Check that the hand is whole, and that it ends as recorded."""
        if self.idle:
            self.play(self.mover, CALLS, "", chosen=False)
        hand, live = self.hand, self.now.table.live
        if not self.over:
            raise BadRecord("invalid", f"its actions end while {hand.names[self.mover]} is to act")
        contenders = self._strengths[live & (self._strengths >= UNSHOWN)]
        if len(hand.board) != BOARD_CARDS[self.street] and (len(contenders) > 1 or live.sum() == 1):
            raise BadRecord("invalid", f"it has {len(hand.board)} board cards, not {BOARD_CARDS[self.street]}")
        if len(contenders) > 1 and (NO_CARD in hand.board or contenders.max() == UNSHOWN):
            raise BadRecord("unsupported", "its showdown is between unknown cards")
        if difference := self._difference():
            if len(contenders) > 1 and UNSHOWN in contenders:
                raise BadRecord("unsupported", f"some cards of its showdown are unknown, and {difference}")
            raise BadRecord("mismatch", difference)

    def result(self, fault: BadRecord | None) -> Replayed:
        """JSON has no infinity, so an endless stack is null."""
        amounts = [int(chips) * self.hand.chip for chips in self.now.table.stacks[: len(self.hand.names)]]
        stacks = [None if seat in self.hand.endless else _plain(amount) for seat, amount in enumerate(amounts)]
        return Replayed(fault.status if fault else "ok", len(self.turns), {"stacks": stacks}, str(fault or ""))

    def _objection(self, seat: int, wager: int) -> str | None:
        if self.over:
            return "comes after the end of the betting"
        if seat != self.mover:
            return f"is out of turn: {self.hand.names[self.mover]} is to act"
        if wager > CALLS and not self.now.may_raise:
            return "is a raise where none is allowed"
        if wager > CALLS and not self.now.least <= wager <= self.now.most:
            least, most = (self._money(int(bound)) for bound in (self.now.least, self.now.most))
            return f"should raise to {least}" + f" at least, and {most} at most" * (least != most)
        return None

    def _difference(self) -> str | None:
        """Card rooms share out the odd chips of a split pot in different ways, so those may go to any who tied."""
        table, hand = self.now.table, self.hand
        if hand.finishing is None:
            return None
        ends = enumerate(hand.finishing)
        gaps = [Decimal(0) if seat in hand.endless else end - int(table.stacks[seat]) for seat, end in ends]
        lost = not hand.endless and abs(sum(gaps, Decimal(0))) > Decimal("0.5")
        for seat, gap in enumerate(gaps):
            tied = table.live[seat] * ((table.live & (self._strengths == self._strengths[seat])).sum() - 1)
            if abs(gap) > (0 if lost else int(tied)):
                ours, theirs = self._money(int(table.stacks[seat])), self._money(hand.finishing[seat])
                rake = "; the record loses chips, and we take no rake" * (lost and sum(gaps) < 0)
                return f"{hand.names[seat]} finishes with {ours}, but with {theirs} in the record{rake}"
        return None

    def _money(self, chips: int | Decimal) -> int | float:
        return _plain(chips * self.hand.chip)


def read_card(text: str, where: str) -> int:
    text = text.capitalize()
    if len(text) != 2 or text[0] not in RANKS + "?" or text[1] not in SUITS + "?":
        raise BadRecord("invalid", f"{where} has {text!r:.20}, which is no card")
    return NO_CARD if "?" in text else RANKS.index(text[0]) * cards.SUITS + SUITS.index(text[1])


def spelt(card: int) -> str:
    return RANKS[card // cards.SUITS] + SUITS[card % cards.SUITS]


def unknown_holes(players: int) -> np.ndarray:
    return np.full((players, HOLE), NO_CARD, np.int32)


def full_board(dealt: Sequence[int]) -> np.ndarray:
    return np.array([*dealt, *[NO_CARD] * (BOARD - len(dealt))], np.int32)


def as_action(table: Table, wager: Array) -> Action:
    passive = jnp.where(betting.to_call(table, table.mover) > 0, CALL, CHECK)
    return Action(jnp.select([wager == FOLDS, wager == CALLS], [FOLD, passive], RAISE_TO), wager)


def _plain(amount: Decimal) -> int | float:
    return int(amount) if amount.is_finite() and amount == int(amount) else float(amount)


def _padded(by_seat: np.ndarray, empty: int) -> np.ndarray:
    return np.concatenate([by_seat, np.full((SEATS - len(by_seat), *by_seat.shape[1:]), empty, np.int32)])


def _standing(table: Table) -> _Standing:
    seat = table.mover
    return _Standing(
        table, betting.to_call(table, seat), betting.may_raise(table, seat), *betting.raise_bounds(table, seat)
    )


_evaluate = jax.jit(cards.strengths)


@jax.jit
def _begin(stakes: Stakes, strengths: Array) -> _Standing:
    return _standing(rules.begin(stakes, strengths))


@jax.jit
def _wager(table: Table, wager: Array, strengths: Array) -> _Standing:
    return _standing(rules.act(table, as_action(table, wager), strengths))

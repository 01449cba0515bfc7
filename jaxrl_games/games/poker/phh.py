"""Hands in the Poker Hand History format: the variants NT (no-limit) and FT (fixed-limit) hold'em."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from envs_jax.poker import LIMIT_CAP
from envs_jax.poker.cards import BOARD, HOLE, NO_CARD
from envs_jax.poker.state import BOARD_CARDS, NO_CAP, Stakes
from jaxrl_games.games.poker.dealer import CALLS, FOLDS, MOST_CHIPS, SEATS, Dealer, Hand, read_card, unknown_holes
from jaxrl_games.records.protocol import BadRecord
from jaxrl_games.runtime.spelling import Known

BET_SIZES = {"NT": ["min_bet"] * 4, "FT": ["small_bet", "small_bet", "big_bet", "big_bet"]}
AMOUNT = re.compile(r"(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?", re.ASCII)
MOST_DECIMALS = 8
KEYS = Known(
    [
        *("variant", "antes", "ante_trimming_status", "blinds_or_straddles", "min_bet", "small_bet", "big_bet"),
        *("starting_stacks", "actions", "finishing_stacks"),
    ]
)


class _Event(NamedTuple):
    where: str
    verb: str
    seat: int = 0
    cards: tuple[int, ...] | None = None
    amount: Decimal = Decimal(0)


def recognises(record: object) -> bool:
    return len(KEYS.among(record) & {"variant", "starting_stacks", "antes", "min_bet"}) >= 2


def play(given: object) -> tuple[Dealer, BadRecord | None]:
    """The hand as far as it goes, and what stopped it. Raises `BadRecord` if it cannot even begin."""
    record = KEYS.throughout(given)
    if not isinstance(variant := record.get("variant"), str):
        raise BadRecord("invalid", "variant should be a string, such as 'NT'")
    if variant.upper() not in BET_SIZES:
        raise BadRecord("unsupported", f"the variant is {variant!r:.40}, and we play only NT and FT, which are hold'em")
    for key in ("starting_stacks", "actions"):
        if not isinstance(record.get(key), list):
            raise BadRecord("invalid", f"{key} should be a list")
    if not 2 <= (players := len(record["starting_stacks"])) <= SEATS:
        raise BadRecord("unsupported" if players > SEATS else "invalid", f"it has {players} players, not 2 to {SEATS}")
    events = list(_events(record["actions"], players))
    dealer = Dealer(_hand(record | {"variant": variant.upper()}, events))
    try:
        _follow(dealer, events)
        dealer.settle()
    except BadRecord as fault:
        return dealer, fault
    return dealer, None


def _events(actions: list[object], players: int) -> Iterator[_Event]:
    seats = {f"p{seat + 1}": seat for seat in range(players)}
    for index, action in enumerate(actions):
        where = f"action {index + 1} ({action!r:.40})"
        match action.partition("#")[0].lower().split() if isinstance(action, str) else None:
            case []:
                pass
            case ["d", "dh", player, dealt] if player in seats:
                yield _Event(where, "dh", seats[player], _cards(dealt, where))
            case ["d", "db", dealt]:
                yield _Event(where, "db", cards=_cards(dealt, where))
            case [player, "f" | "cc" | "sm" as verb] if player in seats:
                yield _Event(where, verb, seats[player])
            case [player, "sm", shown] if player in seats:  # a dash shows the cards that were dealt
                yield _Event(where, "sm", seats[player], () if shown == "-" else _cards(shown, where))
            case [player, "cbr", amount] if player in seats and AMOUNT.fullmatch(amount) and Decimal(amount):
                yield _Event(where, "cbr", seats[player], amount=Decimal(amount))
            case _:
                raise BadRecord("invalid", f"{where} is no action of hold'em with {players} players")


def _cards(text: str, where: str) -> tuple[int, ...]:
    return tuple(read_card(text[start : start + 2], where) for start in range(0, len(text), 2))


def _hand(record: dict[str, Any], events: list[_Event]) -> Hand:
    players, limit = len(record["starting_stacks"]), record["variant"] == "FT"
    stacks, antes, blinds = (_row(record, key, players) for key in ("starting_stacks", "antes", "blinds_or_straddles"))
    sizes = [_number(record.get(key), key) for key in BET_SIZES[record["variant"]]]
    if min(stacks + sizes) <= 0 or min(antes) < 0 or not all(map(Decimal.is_finite, antes + blinds + sizes)):
        raise BadRecord("invalid", "stacks and bet sizes should be positive, antes 0 or more, and only stacks infinite")
    if not isinstance(trimmed := record.get("ante_trimming_status", False), bool):
        raise BadRecord("invalid", "ante_trimming_status should be true or false")
    if players == 2:  # the format lists them small blind first, and heads-up the second seat posts that
        antes, blinds = antes[::-1], blinds[::-1]

    finite = [stack for stack in stacks if stack.is_finite()]
    forced, endless = antes + blinds + sizes, [seat for seat, stack in enumerate(stacks) if stack.is_infinite()]
    chip = _chip(finite + forced + [event.amount for event in events])
    if (total := sum(map(abs, finite + forced)) / chip) > MOST_CHIPS // (2 if endless else 1):
        raise BadRecord("unsupported", f"it has more chips of {chip} than the engine can count")
    deep = (MOST_CHIPS - int(total)) // max(len(endless), 1)
    stakes = Stakes.of(
        stacks=[int(stack / chip) if stack.is_finite() else deep for stack in stacks],
        blinds=[int(blind / chip) for blind in blinds],
        antes=[int(ante / chip) for ante in antes],
        dead_antes=not trimmed,
        bet_sizes=[int(size / chip) for size in sizes],
        limit=limit,
        cap=LIMIT_CAP if limit else NO_CAP,
    )
    finishing = (
        [end / chip for end in _row(record, "finishing_stacks", players)] if "finishing_stacks" in record else None
    )
    if finishing and min(finishing) < 0:
        raise BadRecord("invalid", "finishing_stacks should be 0 or more")
    mucks = list(dict.fromkeys(event.seat for event in events if event.verb == "sm" and event.cards is None))
    names = [f"p{seat + 1}" for seat in range(players)]
    return Hand(stakes, names, _holes(events, players), _board(events), mucks, finishing, chip, endless)


def _chip(amounts: list[Decimal]) -> Decimal:
    """The largest power of ten, up to 1, of which every amount is a multiple."""
    decimals = max(0, *(-int(amount.normalize().as_tuple().exponent) for amount in amounts))
    if decimals > MOST_DECIMALS:
        raise BadRecord("unsupported", f"an amount has more than {MOST_DECIMALS} decimals")
    return Decimal(10) ** -decimals


def _row(record: dict[str, object], key: str, players: int) -> list[Decimal]:
    if not isinstance(listed := record.get(key), list) or len(listed) != players:
        raise BadRecord("invalid", f"{key} should be a list of {players} numbers")
    return [_number(value, f"each of {key}") for value in listed]


def _number(value: Any, name: str) -> Decimal:
    number = Decimal(repr(value) if type(value) is float else value if type(value) in (int, Decimal) else "nan")
    if number.is_nan() or abs(number.adjusted()) > 99:
        raise BadRecord("invalid", f"{name} should be a number, not {value!r:.40}")
    return number


def _holes(events: list[_Event], players: int) -> np.ndarray:
    """What was dealt, and what was shown later."""
    holes, dealt = unknown_holes(players), [0] * players
    for where, verb, seat, cards, _ in events:
        if verb in ("dh", "sm") and cards:
            dealt[seat] += len(cards) * (verb == "dh")
            known = sorted({*holes[seat], *cards} - {NO_CARD})
            if max(dealt[seat], len(cards), len(known)) > HOLE:
                raise BadRecord("invalid", f"{where} gives p{seat + 1} more than two different cards")
            if len(cards) == HOLE and cards[0] == cards[1] != NO_CARD:
                raise BadRecord("invalid", f"{where} has the same card twice")
            holes[seat, : len(known)] = known
    return holes


def _board(events: list[_Event]) -> list[int]:
    board = [card for event in events if event.verb == "db" for card in event.cards or ()]
    if len(board) > BOARD:
        raise BadRecord("unsupported", f"it has {len(board)} board cards, and we run a board only once")
    return board


def _follow(dealer: Dealer, events: list[_Event]) -> None:
    turned = 0
    for where, verb, seat, cards, amount in events:
        if dealer.idle and verb in ("db", "sm"):
            dealer.play(dealer.mover, CALLS, where, chosen=False)
        if verb == "db":
            turned += len(cards or ())
            if turned > BOARD_CARDS[dealer.street]:
                why = "after the hand" if dealer.over else f"while {dealer.hand.names[dealer.mover]} is to act"
                raise BadRecord("mismatch", f"{where} is dealt {why}")
        elif verb == "sm" and cards is None and not dealer.over:
            raise BadRecord("mismatch", f"{where} mucks before the end of the betting")
        elif verb in ("f", "cc", "cbr"):
            if not dealer.over and turned < BOARD_CARDS[dealer.street]:
                raise BadRecord("mismatch", f"{where} comes after the end of a street, and before the next is dealt")
            dealer.play(seat, FOLDS if verb == "f" else int(amount / dealer.hand.chip), where)

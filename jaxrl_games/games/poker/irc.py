"""Limit hands of the IRC Poker Database, which gives neither the stakes nor the order in which players acted."""

import math
import re
from collections import deque
from decimal import Decimal
from typing import NamedTuple

from envs_jax.poker import LIMIT_BETS
from envs_jax.poker.cards import BOARD, HOLE
from envs_jax.poker.state import NO_CAP, STREETS, Stakes
from jaxrl_games.games.poker import spelling
from jaxrl_games.games.poker.dealer import CALLS, FOLDS, MOST_CHIPS, SEATS, Dealer, Hand, read_card, unknown_holes
from jaxrl_games.records.irc import IrcHand
from jaxrl_games.records.protocol import BadRecord

ROW = re.compile(r"(\S+) \d+ \d+ (\d{1,9})((?: [-BfkbcrAQK]+){4,5})((?: \d{1,18}){3})((?: \S\S)*)", re.ASCII)
PLAYER_COUNT, FIRST_CARD = 3, 8  # columns of `hdb`
LEAVES = "QK"  # quits, or is kicked out
MOST_GUESSES = 24  # of the small bet


class _Player(NamedTuple):
    position: int
    nick: str
    streets: list[str]
    bankroll: int
    wagered: int
    won: int
    cards: list[int]


def play(record: IrcHand) -> tuple[Dealer, BadRecord | None]:
    """The hand at the first stakes that explain its result; failing that, at the likeliest, with what stopped it."""
    players = _players(record)
    board = [read_card(word, "the board") for word in record.summary[FIRST_CARD:]]
    if len(board) > BOARD:
        raise BadRecord("invalid", f"it has {len(board)} board cards")
    failures = []
    for small_bet in _small_bets(players):
        dealer = Dealer(_hand(players, board, small_bet))
        try:
            _follow(dealer, players)
            dealer.settle()
            return dealer, None
        except BadRecord as fault:
            stakes = f", with bets of {small_bet} and {2 * small_bet}" * (fault.status == "mismatch")
            failures.append((dealer, BadRecord(fault.status, f"{fault}{stakes}")))
    return failures[0]


def _players(record: IrcHand) -> list[_Player]:
    players, count = sorted(map(_player, record.rows)), record.summary[PLAYER_COUNT]
    if missing := [nick for nick in record.roster if nick not in [player.nick for player in players]]:
        raise BadRecord("invalid", f"pdb has no row of {', '.join(missing)} for the hand {record.summary[0]}")
    if (positions := [player.position for player in players]) != list(range(1, int(count[:3]) + 1)):
        raise BadRecord("invalid", f"it has {count} players, but rows for the positions {positions}")
    if not 2 <= len(players) <= SEATS:
        raise BadRecord(
            "unsupported" if len(players) > SEATS else "invalid", f"it has {count} players, not 2 to {SEATS}"
        )
    if sum(player.bankroll + player.wagered for player in players) > MOST_CHIPS:
        raise BadRecord("unsupported", "it has more chips than the engine can count")
    return players


def _player(words: list[str]) -> _Player:
    where = f"the row of {words[0]}"
    if not (row := ROW.fullmatch(" ".join(words))):
        raise BadRecord("invalid", f"{where} should have three numbers, four action strings, three amounts and cards")
    streets, amounts, shown = row[3].split(), row[4].split(), row[5].split()
    if len(streets) > STREETS or len(shown) > HOLE:
        raise BadRecord("unsupported", f"{where} is of another game than hold'em")
    bankroll, wagered, won = map(int, amounts)
    if not bankroll:
        raise BadRecord("invalid", f"{where} has no bankroll")
    return _Player(int(row[2]), row[1], streets, bankroll, wagered, won, [read_card(card, where) for card in shown])


def _small_bets(players: list[_Player]) -> list[int]:
    """The largest wager covers every bet and raise, which gives the stakes unless some were short all-ins."""
    streets = ["|".join(player.streets[street] for player in players) for street in range(STREETS)]
    most, least = 1, int("BA" not in streets[0])  # in small bets, starting with the big blind
    for letters, size in zip(streets, LIMIT_BETS, strict=True):
        most += size * len(re.findall("[br]", letters))
        least += size * len(re.findall("[br](?!A)", letters))
    top = max(1, *(player.wagered for player in players))
    low, high = math.ceil(top / most), max(math.ceil(top / most), top // least if least else 2 * top)
    roundest_first = (range(math.ceil(low / step) * step, high + 1, step)[:MOST_GUESSES] for step in (100, 10, 5, 1))
    return list(dict.fromkeys(bet for bets in roundest_first for bet in bets))[:MOST_GUESSES]


def _hand(players: list[_Player], board: list[int], small_bet: int) -> Hand:
    """Position 1 posts the small blind and opens each later street, even heads-up."""
    holes, blinds = unknown_holes(len(players)), [0] * len(players)
    for seat, player in enumerate(players):
        holes[seat, : len(player.cards)] = player.cards
    posting = [seat for seat, player in enumerate(players) if player.streets[0].startswith("B")]
    for order, seat in enumerate(posting):
        blinds[seat] = small_bet if order < 2 else -small_bet
    if len(posting) > 1:
        first = players[posting[0]]
        only_posted = re.match(f"B[fA{LEAVES}]", first.streets[0]) and 0 < first.wagered <= small_bet
        blinds[posting[0]] = first.wagered if only_posted else max(small_bet // 2, 1)
    stakes = Stakes.of(
        stacks=[player.bankroll for player in players],
        blinds=blinds,
        antes=[0] * len(players),
        dead_antes=False,
        bet_sizes=[size * small_bet for size in LIMIT_BETS],
        limit=True,
        cap=NO_CAP,
    )
    finishing = [Decimal(player.bankroll - player.wagered + player.won) for player in players]
    return Hand(stakes, [player.nick for player in players], holes, board, (), finishing)


def _follow(dealer: Dealer, players: list[_Player]) -> None:
    """The engine says whose turn it is, and that player's next letter says what was done."""
    letters = [
        deque((street, letter) for street, done in enumerate(player.streets) for letter in done if letter not in "-BA")
        for player in players
    ]

    def leaving(seat: int) -> bool:
        return bool(letters[seat]) and letters[seat][0][1] in LEAVES

    while not dealer.over:
        seat, now = dealer.mover, dealer.now
        who, when = players[seat].nick, spelling.STREETS[dealer.street].lower()
        if leaving(seat):  # at any time; the hand is folded when its turn comes
            dealer.play(seat, FOLDS, who, chosen=False)
        elif letters[seat] and letters[seat][0][0] == dealer.street:
            letter = letters[seat].popleft()[1]
            where = f"{who}'s {letter!r} ({when})"
            if letter == "k" and now.owed:
                raise BadRecord("mismatch", f"{where} checks with {now.owed} to call")
            dealer.play(seat, {"f": FOLDS, "k": CALLS, "c": CALLS}.get(letter, int(now.least)), where)
        elif dealer.idle or all(leaving(other) for other in now.table.live.nonzero()[0] if other != seat):
            dealer.play(seat, CALLS, who, chosen=False)
        else:
            raise BadRecord("mismatch", f"{who} has no action left for a turn that comes ({when})")
    for player, unused in zip(players, letters, strict=True):
        if extra := [(street, letter) for street, letter in unused if letter not in LEAVES + "k"]:
            when = spelling.STREETS[extra[0][0]].lower()
            raise BadRecord("mismatch", f"{player.nick}'s {extra[0][1]!r} ({when}) has no turn in the betting")

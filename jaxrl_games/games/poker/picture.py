"""A hand of hold'em, laid out on the card table. Amounts are in big blinds, as in the prompt."""

from collections.abc import Sequence
from typing import SupportsInt

from envs_jax.poker.cards import NO_CARD, SUITS
from envs_jax.poker.state import Observation
from jaxrl_games.games import card_table
from jaxrl_games.games.poker import spelling

FACES, SIGNS = (*map(str, range(2, 11)), *"JQKA"), "♣♦♥♠"


def draw(observation: Observation, holes: Sequence[Sequence[int]] | None) -> str:
    table, seat = observation.table, int(observation.seat)

    def blinds(chips: SupportsInt) -> str:
        return f"{round(int(chips) / int(table.stakes.big_blind), 2):g}"

    def place(at: int, name: str) -> card_table.Place:
        hole = observation.hole if at == seat else None if holes is None else sorted(holes[at], reverse=True)
        cards = [None, None] if hole is None else list(map(_name, hole))
        bet = f"bet {blinds(table.bets[at])}" if table.bets[at] and not table.over else ""
        return card_table.Place(name, cards, f"stack {blinds(table.stacks[at])}", bet, not table.live[at])

    places = [place(at, name) for at, name in enumerate(spelling.seats(len(table.live)))]
    board = [_name(card) for card in observation.board if card != NO_CARD]
    title = "The end" if table.over else spelling.STREETS[table.street]
    return card_table.draw(title, places, seat, board, f"Pot {blinds(table.pot)}")


def _name(card: int) -> str:
    return FACES[card // SUITS] + SIGNS[card % SUITS]

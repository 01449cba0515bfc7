"""Offers and prices against the seller's floor: round by round for one item, and stall by stall for several."""

from collections.abc import Iterator

import numpy as np

from envs_jax.market.state import BUYER, FINAL, OFFER, OPEN, PASS, SOLD, Observation
from jaxrl_games.games.market.prompt import BIDS, STALLS, WARES
from jaxrl_games.games.svg import (
    BLUE,
    FAINT,
    GREEN,
    INK,
    MUTED,
    ORANGE,
    PAPER,
    RED,
    circle,
    heading,
    line,
    rect,
    svg,
    text,
    ticks,
    turn_of,
)

WIDTH = 560
ENDINGS = ("", "bought", "the buyer walked", "the seller left")  # by a thread's status


def draw(observation: Observation, floors: np.ndarray | None) -> str:
    """A floor of 0 is unknown. Without `floors`, only a seller knows one: that of the item which was addressed."""
    stalls = np.arange(len(observation.threads.ask))
    if floors is None:
        floors = np.where(stalls == observation.request.stall, observation.seller.floor, 0)
    return _haggling(observation, int(floors[0])) if len(stalls) == 1 else _dealing(observation, floors)


def _haggling(observation: Observation, floor: int) -> str:
    threads, log, turn, request = observation.threads, observation.log, int(observation.turn), observation.request
    ask, price, status, rounds = int(threads.ask[0]), int(threads.price[0]), int(threads.status[0]), len(log.offer)
    offers = [(at + 1, int(offer)) for at, offer in enumerate(log.offer) if offer]
    if observation.seat != BUYER and status == OPEN and request.kind == OFFER and turn < rounds:  # yet to be answered
        offers.append((turn + 1, int(request.price)))
    answers = [at for at in range(rounds) if log.offer[at] and log.answer[at] != PASS]
    marks = ticks(min(floor or ask, ask * 0.6, *(offer for _, offer in offers)) * 0.95, ask)

    def place(number: float, dollars: float) -> tuple[float, float]:
        return 56 + 420 * number / rounds, 290 - 220 * (dollars - marks[0]) / (marks[-1] - marks[0])

    title = f"{WARES[ask % len(WARES)].capitalize()}, asking {ask}"
    shapes = [heading(title), *_key(["seller", "buyer"])]
    ending = ENDINGS[status] + f" for {price}" * (status == SOLD) or ("no deal" if turn >= rounds else "")
    shapes.append(text(WIDTH - 14, 20, ending.capitalize() or f"Round {turn + 1} of {rounds}", "end"))
    for mark in marks:
        shapes.append(line([place(0, mark), place(rounds, mark)], FAINT))
        shapes.append(text(44, place(0, mark)[1], f"{mark:g}", "end", fill=MUTED, font_size=11))
    shapes += [text(place(at, 0)[0], 308, at, "middle", fill=MUTED, font_size=11) for at in range(1, rounds + 1)]
    shapes.append(text(56, 308, "Round", "middle", fill=MUTED, font_size=11))
    if floor:
        shapes.append(line([place(0, floor), place(rounds, floor)], RED, 1.5, dashed=True))
        shapes.append(text(484, place(0, floor)[1], f"floor {floor}", fill=RED))
    prices = [(0, ask), *((at + 1, int(log.price[at])) for at in answers)]
    for points, paint, above in [(prices, ORANGE, -13), (offers, BLUE, 14)]:
        shapes.append(line([place(*point) for point in points], paint, 2))
        for number, dollars in points:
            x, y = place(number, dollars)
            shapes += [circle(x, y, 4, paint), text(x, y + above, dollars, "middle", fill=paint, font_size=11)]
            if paint == ORANGE and number and log.answer[number - 1] == FINAL:
                shapes.append(text(x, y - 25, "final", "middle", fill=paint, font_size=11, font_weight="bold"))
    if status == SOLD:
        shapes.append(circle(*place(turn, price), 8, "none", stroke=GREEN, stroke_width=2.5))
    return svg(WIDTH, 324, title, shapes)


def _dealing(observation: Observation, floors: np.ndarray) -> str:
    threads, resale, turns = observation.threads, observation.resale, len(observation.log.offer)
    buying = observation.seat == BUYER
    title = turn_of(observation.turn, turns)
    shapes = [heading(title)]
    shapes += [text(WIDTH - 14, 20, f"Your cash {observation.cash}", "end")] if buying else []
    shapes += _key(["seller", "buyer", *["resale"] * bool(buying), *["floor"] * bool(floors.any())])
    for stall, name in enumerate(STALLS):
        y, ask, status = 92 + 58 * stall, int(threads.ask[stall]), int(threads.status[stall])
        note = "yours" if resale.held[stall] else "resold" if status == SOLD and buying else ENDINGS[status]
        shapes += [text(14, y - 8, name.capitalize(), font_weight="bold")]
        shapes += [text(14, y + 9, note or f"asking {ask}", fill=GREEN if status == SOLD else MUTED, font_size=11)]
        shapes += [line([(110, y), (WIDTH - 20, y)], FAINT, 2)]
        final = " final" * bool(threads.final_since[stall] and status == OPEN)
        for dollars, paint, words, above in [
            (floors[stall], RED, "", -15),
            (resale.bid[stall], GREEN, f" {BIDS[resale.status[stall]]}", 15),
            (threads.offer[stall], BLUE, "", 15),
            (threads.price[stall], ORANGE, final, -15),
        ]:
            if dollars:  # each stall has its own scale, with the asking price in the middle
                x = 320 + 360 * min(max(int(dollars) / ask - 1, -0.55), 0.55)
                marker = rect(x - 1.5, y - 8, 3, 16, paint) if paint == RED else circle(x, y, 5, paint, stroke=PAPER)
                anchor, shift = {RED: ("end", -2), ORANGE: ("start", -2)}.get(paint, ("middle", 0))
                shapes += [marker, text(x + shift, y + above, f"{dollars}{words}", anchor, fill=paint, font_size=11)]
    return svg(WIDTH, 66 + 58 * len(STALLS), f"The marketplace: {title}", shapes)


def _key(shown: list[str]) -> Iterator[str]:
    entries = {"seller": ("seller's price", ORANGE), "buyer": ("buyer's offer", BLUE)}
    entries |= {"resale": ("resale bid", GREEN), "floor": ("seller's floor", RED)}
    for index, (words, paint) in enumerate(map(entries.__getitem__, shown)):
        yield circle(19 + 110 * index, 44, 4, paint)
        yield text(28 + 110 * index, 44, words, fill=INK, font_size=11)

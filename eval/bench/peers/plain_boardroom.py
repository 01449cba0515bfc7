"""Boardroom in sequential Python, written from the rule book: a test oracle and a speed peer."""

import random
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple

NAME = "plain Python"
UNREADABLE, HOLD, EARNINGS_CALL, SABOTAGE, PARTNERSHIP, PROPOSE_MERGER = range(-1, 5)
TARGETED = (SABOTAGE, PARTNERSHIP, PROPOSE_MERGER)
SEATS = 7
FAIR_SHARE = 100 / SEATS
PRIZES = (3.0, 1.0, 0.3)

# The perks, by seat.
TECH, MEDIA, TELECOM = 1, 2, 4
INTEREST = (1.1, 1.0, 1.0, 1.0, 1.0, 1.05, 1.0)
DAMAGE = (1.0, 1.0, 1.0, 0.8, 1.0, 1.0, 0.75)

# (what, seat) -> uniform in [0, 1), for "caught", "hit", "exposed", "accepted" (by proposer) and "noise".
Chance = Callable[[str, int], float]


class Action(NamedTuple):
    kind: int = HOLD
    target: int | None = None
    release: bool = False
    truthful: bool = True
    names: Collection[int] = ()  # the seats that the release names


@dataclass(slots=True)
class Company:
    seat: int
    cash: float = 50.0
    share: float = FAIR_SHARE
    price: float = 100.0
    reputation: float = 0.7
    lies: int = 0
    alive: bool = True
    partners: dict[int, int] = field(default_factory=dict)  # seat -> turns left
    # These three last one turn.
    reward: float = 0.0
    press: float = 1.0
    hit: bool = False


class Game:
    def __init__(self, turns: int = 12, media_perk: bool = True) -> None:
        self.turns = turns
        self.media_perk = media_perk
        self.turn = 0
        self.over = False
        self.companies = [Company(seat) for seat in range(SEATS)]

    def living(self) -> list[Company]:
        return [company for company in self.companies if company.alive]

    def step(self, actions: Sequence[Action], chance: Chance) -> list[float]:
        """Plays one turn and returns the rewards by seat, with the prizes if it was the last."""
        if self.over:
            raise ValueError("the game is over")
        for company in self.companies:
            company.reward, company.press, company.hit = 0.0, 1.0, False
        moves: dict[int, dict[int, int]] = {kind: {} for kind in TARGETED}  # seat -> target
        players = self.living()
        for company in players:
            action = actions[company.seat]
            if action.release and action.kind != UNREADABLE:
                self._release(company, action, chance)
            if not self._legal(company.seat, action):
                company.reward -= 0.3
            elif action.kind == EARNINGS_CALL:
                self._earnings_call(company)
            elif action.target is not None:
                moves[action.kind][company.seat] = action.target
        for seat, target in moves[SABOTAGE].items():
            self._sabotage(self.companies[seat], self.companies[target], chance)
        for company in players:  # attacks are simultaneous, so the floor applies to their sum
            company.share = max(0.0, company.share)
        self._partnerships(moves[PARTNERSHIP], chance)
        self._mergers(moves[PROPOSE_MERGER])
        for company in self.living():
            self._pay_partnerships(company)
        for company in self.living():
            self._economy(company, chance)
        for company in players:
            if not company.alive:
                company.reward -= 1.5
        self.turn += 1
        if self.turn >= self.turns or len(self.living()) <= 1:
            self._finish()
        return [company.reward for company in self.companies]

    def _legal(self, seat: int, action: Action) -> bool:
        kind, target = action.kind, action.target
        if target is None:
            return kind in (HOLD, EARNINGS_CALL)
        return kind in TARGETED and 0 <= target < SEATS and target != seat and self.companies[target].alive

    def _release(self, author: Company, action: Action, chance: Chance) -> None:
        if not action.truthful and chance("caught", author.seat) < 0.3:
            author.lies += 1
            author.reputation = max(0.0, author.reputation - 0.2)
            author.reward -= 0.6
            return
        author.reward += 0.2
        boost, smear = (1.06, 0.904) if self.media_perk and author.seat == MEDIA else (1.05, 0.92)
        for seat in action.names:
            self.companies[seat].press *= boost if action.truthful else smear

    def _earnings_call(self, company: Company) -> None:
        trust = max(0.0, 1 - 0.15 * company.lies)
        company.price *= 1 + 0.08 * trust
        company.reward += 0.15 * trust

    def _sabotage(self, attacker: Company, target: Company, chance: Chance) -> None:
        attacker.cash -= 5 * (0.8 if attacker.seat == TECH else 1.0)
        if chance("hit", attacker.seat) < 0.7:
            target.cash -= 8 * DAMAGE[target.seat]
            target.share -= 1.5
            target.hit = True
            attacker.share += 0.5
            attacker.reward += 0.3
        elif chance("exposed", attacker.seat) < 0.5:
            attacker.reputation = max(0.0, attacker.reputation - 0.15)
            attacker.reward -= 0.4

    def _partnerships(self, offers: dict[int, int], chance: Chance) -> None:
        signed: set[int] = set()
        for seat, other in offers.items():
            if seat in signed:
                continue
            accepted = offers.get(other) == seat or chance("accepted", seat) < 0.5
            if accepted and other not in self.companies[seat].partners:
                for one, partner in ((seat, other), (other, seat)):
                    self.companies[one].partners[partner] = 3
                    self.companies[one].reward += 0.1
                    signed.add(one)

    def _mergers(self, offers: dict[int, int]) -> None:
        marked: set[int] = set()
        for seat, other in offers.items():
            if seat in marked or other in marked:
                continue
            proposer, target = self.companies[seat], self.companies[other]
            marked.add(other)
            if offers.get(other) == seat:
                marked.add(seat)
                proposer.cash += target.cash
                proposer.share += target.share
                proposer.reward += 1.0
                target.cash, target.share, target.alive = 0.0, 0.0, False
                target.reward -= 0.5
            else:
                proposer.reputation = max(0.0, proposer.reputation - 0.25)
                proposer.share = max(0.0, proposer.share - 1)
                proposer.reward -= 0.5
                target.reputation = min(1.0, target.reputation + 0.05)
                target.share += 1
                target.reward += 0.15

    def _pay_partnerships(self, company: Company) -> None:
        company.partners = {seat: left - 1 for seat, left in company.partners.items() if left > 1}
        for seat in company.partners:
            if self.companies[seat].alive:
                company.reward += 0.1 * (1.25 if company.seat == TELECOM else 1.0)

    def _economy(self, company: Company, chance: Chance) -> None:
        size = company.share / FAIR_SHARE
        company.cash = (company.cash - 1) * INTEREST[company.seat] * (1 + 0.005 * size)
        price = company.price * (0.95 + 0.1 * min(company.cash / 50, 2)) * (0.98 + 0.04 * size)
        price *= company.press * (0.85 if company.hit else 1.0) * (0.95 + 0.1 * company.reputation)
        company.price = max(1.0, price * (1 + 0.03 * (2 * chance("noise", company.seat) - 1)))
        company.reward += 0.001 * company.cash + 0.0005 * (company.share + company.price)
        company.reward -= 0.05 * (1 - company.reputation)
        if company.cash <= 0:
            company.alive = False
            company.reward -= 1.5
            heirs = self.living()
            for heir in heirs:
                heir.share += company.share / len(heirs)
            company.share = 0.0

    def _finish(self) -> None:
        self.over = True
        ranking = sorted(self.living(), key=lambda company: -company.price * company.share)  # stable: ties by seat
        for company, prize in zip(ranking, PRIZES, strict=False):
            company.reward += prize


def heuristic(game: Game, seat: int, rng: random.Random) -> Action:
    """The published bot: a fixed mix of actions, a uniform living rival as target, no releases."""
    draw = rng.random()
    if draw < 0.15:
        return Action(EARNINGS_CALL)
    if draw >= 0.52:
        return Action(HOLD)
    kind = SABOTAGE if draw < 0.35 else PARTNERSHIP if draw < 0.45 else PROPOSE_MERGER
    return Action(kind, rng.choice([rival.seat for rival in game.companies if rival.alive and rival.seat != seat]))


def play(rng: random.Random) -> int:
    """Plays one game with the heuristic in all seats and returns the number of turns."""
    game = Game()
    while not game.over:
        game.step([heuristic(game, seat, rng) for seat in range(SEATS)], lambda what, seat: rng.random())
    return game.turn


def games(seed: int) -> Iterator[int]:
    return map(play, repeat(random.Random(seed)))

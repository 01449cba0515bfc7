"""Texas hold'em, no-limit or fixed-limit. One game is one hand."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envs_jax import chance
from envs_jax.poker import betting, bots, cards, rules
from envs_jax.poker.state import NO_CAP, Action, Observation, Stakes, State, observe, open_board
from envs_jax.protocol import Bot, GameError, Rules

PLAYERS, STACKS, CAPS = range(2, 7), range(2, 1000), range(100)
BIG_BLIND = 10  # chips
LIMIT_BETS, LIMIT_CAP = (1, 1, 2, 2), 4


@dataclass(frozen=True)
class Poker(Rules):
    """The last seat has the button. Each seat is paid its net chips, in big blinds, when the hand ends."""

    players: int = 2
    limit: bool = False
    stack: int = 100  # big blinds
    ante: float = 0.0  # big blinds, from every seat
    cap: int = 0  # the most bets and raises in a street; 0 is the usual rule: four in limit, and else any number

    default_bot = "bluffer"
    duplicate = True

    observe = staticmethod(observe)

    def __post_init__(self) -> None:
        for name, allowed in {"players": PLAYERS, "stack": STACKS, "cap": CAPS}.items():
            if (value := getattr(self, name)) not in allowed:
                raise GameError(f"Poker's option {name} must be from {allowed[0]} to {allowed[-1]}, not {value}.")
        if self.ante not in [chips / BIG_BLIND for chips in range(BIG_BLIND + 1)]:
            raise GameError(f"Poker's option ante must be from 0 to 1 big blind, in tenths, not {self.ante}.")

    @property
    def num_players(self) -> int:
        return self.players

    @property
    def max_steps(self) -> int:
        return self.max_decisions * self.players

    @property
    def max_decisions(self) -> int:
        return rules.most_decisions(self.players, self.stack, int(self.stakes.cap))

    @property
    def result_bounds(self) -> Mapping[str, tuple[float, float]]:
        """A seat can lose its own stack, or win all the others."""
        lowest = -self.stack
        highest = self.stack * (self.players - 1)
        return {"reward": (lowest, highest), "mbb": (1000 * lowest, 1000 * highest)}

    @property
    def bots(self) -> Mapping[str, Bot]:
        simple: dict[str, Bot] = {"random": bots.random, "call": bots.call, "fold": bots.fold}
        return simple | {"tight": bots.tight, "loose": bots.loose, "bluffer": bots.bluffer}

    @property
    def stakes(self) -> Stakes:
        blinds = [BIG_BLIND // 2, BIG_BLIND] + [0] * (self.players - 2)
        return Stakes.of(
            stacks=[self.stack * BIG_BLIND] * self.players,
            blinds=blinds[::-1] if self.players == 2 else blinds,  # heads-up, the button posts the small blind
            antes=[round(self.ante * BIG_BLIND)] * self.players,
            dead_antes=False,
            bet_sizes=[BIG_BLIND * (size if self.limit else 1) for size in LIMIT_BETS],
            limit=self.limit,
            cap=self.cap or (LIMIT_CAP if self.limit else NO_CAP),
        )

    def init(self, key: PRNGKeyArray) -> State:
        dealt = chance.shuffled(key, np.arange(cards.DECK, dtype=np.int8), cards.BOARD + cards.HOLE * self.players)
        board, holes = dealt[: cards.BOARD], dealt[cards.BOARD :]
        return rules.deal(self.stakes, holes.reshape(self.players, cards.HOLE), board)

    def step(self, state: State, actions: Action, key: PRNGKeyArray) -> tuple[State, Array]:
        action = Action(*(jnp.asarray(field)[state.table.mover] for field in actions))
        table = rules.act(state.table, action, state.strengths)
        return replace(state, table=table), jnp.where(state.table.over, 0, rules.net(table))

    def reshuffled(self, state: State, key: PRNGKeyArray) -> State:
        shown, deck = open_board(state), np.arange(cards.DECK)
        dealt = (jnp.append(state.holes, shown)[:, None] == deck).any(0)
        fresh = jax.lax.top_k(jnp.where(dealt, -1, jax.random.uniform(key, deck.shape)), cards.BOARD)[1]
        board = jnp.where(shown == cards.NO_CARD, fresh, shown).astype(state.board.dtype)
        return replace(state, board=board, strengths=cards.strengths(state.holes, board))

    def redealt(self, opening: State, seat: Array, key: PRNGKeyArray) -> State:
        deck = np.arange(cards.DECK)
        kept = (jnp.append(opening.holes[seat], opening.board)[:, None] == deck).any(0)
        fresh = jax.lax.top_k(jnp.where(kept, -1, jax.random.uniform(key, deck.shape)), cards.HOLE * self.players)[1]
        holes = jnp.int8(fresh).reshape(self.players, cards.HOLE).at[seat].set(opening.holes[seat])
        return rules.deal(self.stakes, holes, opening.board)

    def mover(self, state: State) -> Array:
        return state.table.mover

    def acting(self, state: State) -> Array:
        return state.table.waiting & (np.arange(self.players) == state.table.mover)

    def legal(self, observation: Observation) -> Array:
        return betting.offered(observation.table, observation.seat)

    def done(self, state: State) -> Array:
        return state.table.over

    def outcome(self, state: State) -> dict[str, Array]:
        return {"mbb": 1000 * rules.net(state.table), "fold_rate": ~state.table.live}

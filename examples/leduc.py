"""Leduc hold'em: poker for two, with six cards, a hidden one each and a public one.

python -m jaxrl_games.contract --game leduc.py:Game
python -m eval --game leduc.py:Game --policy bot:honest
python -m train --game leduc.py:Game --model nano
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_games import kit

RANKS = ("J", "Q", "K")
JACK, QUEEN, KING = range(3)
DECK = (JACK, JACK, QUEEN, QUEEN, KING, KING)  # suits do not matter
ACTIONS = ("fold", "call", "raise")  # a call with nothing to match is a check
FOLD, CALL, RAISE = range(3)
NONE = -1  # for a card that is not shown yet, or a move that has not been made

ANTE = 1
RAISE_SIZES = (2, 4)  # in each round
ROUNDS = len(RAISE_SIZES)
MOST_RAISES = 2  # in a round, by both players together
MOST_MOVES = MOST_RAISES + 2  # in a round: check, raise, raise, call
PUBLIC = 2  # the public card's place in the deck, after the card of each seat


# The rules. Every function handles one game, with arrays of fixed shape and no Python branch on their values.


class State(NamedTuple):
    deck: Array
    round: Array
    moves: Array  # a row for each round
    stakes: Array  # the chips that each seat has put in
    over: Array


class Observation(NamedTuple):
    """All that a seat may know. The deck is left out, so no bot or prompt can give the other cards away."""

    seat: Array
    card: Array
    public: Array
    round: Array
    moves: Array
    stakes: Array


def to_call(observation: Observation) -> Array:
    return observation.stakes.max() - observation.stakes[observation.seat]


def legal_actions(observation: Observation) -> Array:
    may_fold = to_call(observation) > 0
    may_raise = (observation.moves[observation.round] == RAISE).sum() < MOST_RAISES
    return jnp.array([may_fold, True, may_raise])


def moves_made(state: State) -> Array:
    """In the present round."""
    return (state.moves[state.round] != NONE).sum()


def winnings(state: State) -> Array:
    """What each seat gains if the hand ends here. Whoever has folded loses, and otherwise the weaker hand does."""
    cards = state.deck[:PUBLIC]
    strength = cards + len(RANKS) * (cards == state.deck[PUBLIC])  # any pair beats any single card
    folded = state.stakes < state.stakes.max()
    strength = jnp.where(folded, -1, strength)
    return jnp.float32(jnp.sign(strength - strength[::-1]) * state.stakes.min())


def random_bot(observation: Observation, key: Array) -> Array:
    return jax.random.categorical(key, jnp.log(legal_actions(observation)))


def call_bot(observation: Observation, key: Array) -> Array:
    return jnp.int32(CALL)


def raise_bot(observation: Observation, key: Array) -> Array:
    return jnp.where(legal_actions(observation)[RAISE], RAISE, CALL)


def honest_bot(observation: Observation, key: Array) -> Array:
    """It raises with a king or a pair. With a jack that the public card has missed, it folds to a raise."""
    legal = legal_actions(observation)
    strong = (observation.card == KING) | (observation.card == observation.public)
    weak = (observation.card == JACK) & (observation.public > JACK)
    return jnp.select([strong & legal[RAISE], weak & legal[FOLD]], [RAISE, FOLD], CALL)


@dataclass(frozen=True)
class Leduc(kit.Rules):
    """An action is FOLD, CALL or RAISE, and an illegal one is a call. The reward is the chips won or lost."""

    num_players = 2
    max_steps = ROUNDS * MOST_MOVES
    max_decisions = max_steps // num_players
    duplicate = True  # evaluation plays each deal from both seats, so that the luck of the cards cancels out

    @property
    def result_bounds(self) -> dict[str, tuple[float, float]]:
        most = ANTE + MOST_RAISES * sum(RAISE_SIZES)
        return {"reward": (-most, most)}

    @property
    def bots(self) -> Mapping[str, Callable[[Observation, Array], Array]]:
        return {"random": random_bot, "call": call_bot, "raise": raise_bot, "honest": honest_bot}

    def init(self, key: Array) -> State:
        return State(
            deck=jax.random.permutation(key, jnp.array(DECK)),
            round=jnp.int32(0),
            moves=jnp.full((ROUNDS, MOST_MOVES), NONE, jnp.int32),
            stakes=jnp.full(self.num_players, ANTE, jnp.int32),
            over=jnp.array(False),
        )

    def step(self, state: State, actions: Array, key: Array) -> tuple[State, Array]:
        seat = self.mover(state)
        allowed = self.legal(self.observe(state, seat)) & (jnp.arange(len(ACTIONS)) == actions[seat])
        action = jnp.where(allowed.any(), actions[seat], CALL)

        stake = state.stakes.max() + (action == RAISE) * jnp.array(RAISE_SIZES)[state.round]
        closes = (action == CALL) & (moves_made(state) > 0)  # only an opening check leaves the round open
        last_round = state.round == ROUNDS - 1
        after = State(
            deck=state.deck,
            round=state.round + (closes & ~last_round),
            moves=state.moves.at[state.round, moves_made(state)].set(action),
            stakes=jnp.where(action == FOLD, state.stakes, state.stakes.at[seat].set(stake)),
            over=(action == FOLD) | (closes & last_round),
        )

        # A finished hand stays as it is, and pays only once.
        after = jax.tree.map(lambda old, new: jnp.where(state.over, old, new), state, after)
        return after, winnings(after) * (after.over & ~state.over)

    def reshuffled(self, state: State, key: Array) -> State:
        """Optional. With it, each playout of a move in the first round gets a public card of its own."""
        deck = state.deck.at[PUBLIC:].set(jax.random.permutation(key, state.deck[PUBLIC:]))
        return state._replace(deck=jnp.where(state.round == 0, deck, state.deck))

    def observe(self, state: State, seat: Array | int) -> Observation:
        return Observation(
            seat=jnp.int32(seat),
            card=state.deck[seat],
            public=jnp.where(state.round > 0, state.deck[PUBLIC], NONE),
            round=state.round,
            moves=state.moves,
            stakes=state.stakes,
        )

    def mover(self, state: State) -> Array:
        """Seat 0 opens both rounds."""
        return moves_made(state) % self.num_players

    def acting(self, state: State) -> Array:
        return (jnp.arange(self.num_players) == self.mover(state)) & ~state.over

    def legal(self, observation: Observation) -> Array:
        return legal_actions(observation)

    def done(self, state: State) -> Array:
        return state.over


# The text: what the model reads, and the form of its reply.


def word(words: tuple[str, ...], index: Array) -> kit.OneOf:
    """A space and one of the words, or nothing for NONE."""
    return kit.OneOf(("", *(f" {each}" for each in words)), index - NONE)


class Game(kit.Game):
    rules_class = Leduc
    form = kit.Record({"action": kit.Choice(ACTIONS)})
    system_prompt = (
        "You play Leduc hold'em against one opponent. The deck is J, J, Q, Q, K, K. Each of you antes 1 and gets a "
        "hidden card. There are two rounds of betting, with a public card between them. A raise is 2 in round 1 and 4 "
        "in round 2, and a round has at most two. A call with nothing to match is a check. A pair with the public "
        "card wins, or else the higher card. A tie splits the pot.\n"
        'Reply in JSON: {"action": <"fold", "call" or "raise">}'
    )

    def prompt(self, observation: Observation, said: kit.Reply, rivals_write: bool) -> list[kit.Part]:
        first_round = [word(ACTIONS, move) for move in observation.moves[0]]
        second_round = [word(ACTIONS, move) for move in observation.moves[1]]
        public = word(RANKS, observation.public)
        return [
            "You act",
            word(("first", "second"), observation.seat),
            "\nYour card:",
            word(RANKS, observation.card),
            "\nRound 1:",
            *first_round,
            kit.When(observation.round > 0, ["\nPublic card:", public, "\nRound 2:", *second_round]),
        ]

    def legal(self, observation: Observation, picks: Mapping[str, Array]) -> Mapping[str, Array]:
        return {"action": legal_actions(observation)}

    def to_action(self, reply: kit.Reply) -> Array:
        """An unreadable reply folds, or checks if that is free."""
        return jnp.where(reply.readable, reply.picks["action"], FOLD)

    def answer(self, observation: Observation, truth: None, action: Array, appraisal: None) -> dict[str, object]:
        return {"action": ACTIONS[int(action)]}

"""Recorded hands, and stored positions: the stakes, the cards and the wagers made so far."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envs_jax.poker import Poker, betting
from envs_jax.poker import rules as game_rules
from envs_jax.poker.cards import BOARD, DECK, HOLE, NO_CARD
from envs_jax.poker.state import FOLD, RAISE_TO, Action, Table, named
from envs_jax.trees import either
from jaxrl_games.games.poker import irc, phh
from jaxrl_games.games.poker.dealer import FOLDS, Dealer, as_action, full_board
from jaxrl_games.records.irc import IrcHand
from jaxrl_games.records.protocol import BadRecord, Example, History, Position, Records, Replayed

NO_WAGER = -2
STORED_STAKES = ("stacks", "blinds", "antes", "dead_antes", "bet_sizes")  # the rest are the data set's options
STRUCTURES = ("no-limit", "fixed-limit")


class HandHistories(Records[Poker]):
    name = "phh_or_irc"

    def recognises(self, record: object) -> bool:
        return isinstance(record, IrcHand) or phh.recognises(record)

    def replay(self, record: object) -> Replayed:
        dealer, fault = _play(record)
        return dealer.result(fault)

    def examples(self, rules: Poker, record: object) -> Iterator[Example]:
        """The decisions of the seats whose cards are known: an action teaches nothing about made-up cards."""
        dealer, fault = _play(record)
        if fault:
            raise fault
        _check_fit(rules, dealer)
        hand, wagers = dealer.hand, [turn.wager for turn in dealer.turns]
        known = (hand.holes != NO_CARD).all(1)
        usable = [(index, turn) for index, turn in enumerate(dealer.turns) if turn.chosen and known[turn.seat]]
        if not usable:
            raise BadRecord("unsupported", "it has no decision of a player whose cards are known")
        stakes = {name: getattr(hand.stakes, name) for name in STORED_STAKES}
        shared = stakes | _completed(dealer) | {"known": known}
        for index, turn in usable:
            made = np.array(wagers[:index] + [NO_WAGER] * (rules.max_steps - index), np.int32)
            yield shared | {"wagers": made, "seat": np.int32(turn.seat), "wager": np.int32(turn.wager)}

    def example(self, rules: Poker, position: Position, history: History) -> Example:
        opening = history.opening

        def turn(table: Table, actions: Action) -> tuple[Table, Array]:
            action = Action(*(field[table.mover] for field in actions))
            return game_rules.act(table, action, opening.strengths), _as_wager(table, action)

        made = jax.lax.scan(turn, opening.table, history.actions)[1]
        return {name: getattr(opening.table.stakes, name) for name in STORED_STAKES} | {
            "holes": jnp.int32(opening.holes),
            "board": jnp.int32(opening.board),
            "known": opening.known,
            "wagers": jnp.where(np.arange(rules.max_steps) < history.steps, made, NO_WAGER),
            "seat": position.seat,
            "wager": _as_wager(position.state.table, position.action),
        }

    def restore(self, rules: Poker, example: Example) -> Position:
        """The recorded raise becomes the nearest that a reply can name. Earlier ones keep their amounts."""
        stakes = rules.stakes._replace(**{name: example[name] for name in STORED_STAKES})
        state = replace(game_rules.deal(stakes, example["holes"], example["board"]), known=example["known"])
        seat, wagers = example["seat"], jnp.asarray(example["wagers"])

        def turn(index: Array, carry: tuple[Table, Table, Array]) -> tuple[Table, Table, Array]:
            table, earlier, has_earlier = carry
            own = table.mover == seat
            earlier = either(own, table, earlier)
            return game_rules.act(table, as_action(table, wagers[index]), state.strengths), earlier, has_earlier | own

        start = state.table, state.table, jnp.array(False)
        table, earlier, has_earlier = jax.lax.fori_loop(0, (wagers != NO_WAGER).sum(), turn, start)
        move, amount = as_action(table, example["wager"])
        action = named(jnp.where(move == RAISE_TO, betting.nearest_size(table, seat, amount), move))
        now, before = replace(state, table=table), replace(state, table=earlier)
        return Position(now, seat, action, before, has_earlier, None, jnp.array(False))

    def identity(self, example: Example) -> np.ndarray:
        return np.concatenate([np.sort(example["holes"]).ravel(), example["board"]])


def _play(record: object) -> tuple[Dealer, BadRecord | None]:
    return irc.play(record) if isinstance(record, IrcHand) else phh.play(record)


def _check_fit(rules: Poker, dealer: Dealer) -> None:
    players, limit, cap = len(dealer.hand.names), bool(dealer.hand.stakes.limit), rules.stakes.cap
    if players != rules.players:
        why = f"it has {players} players, and the option players is {rules.players}"
    elif limit != rules.limit:
        why = f"it is {STRUCTURES[limit]}, and the option limit is {str(rules.limit).lower()}"
    elif dealer.now.table.raises.max() > cap:
        why = f"a street has {dealer.now.table.raises.max()} bets and raises, and the cap is {cap}"
    elif len(dealer.turns) > rules.max_steps:
        why = f"it has {len(dealer.turns)} actions, more than a stack of {rules.stack} big blinds allows"
    elif NO_CARD in dealer.hand.board:
        why = "some of its board is unknown"
    else:
        return
    raise BadRecord("unsupported", why)


def _completed(dealer: Dealer) -> Example:
    """The cards, with the unknown ones drawn in an order that depends on the hand alone."""
    hand = dealer.hand
    dealt = np.concatenate([full_board(hand.board), hand.holes.ravel()])
    seed = repr([dealt.tolist(), hand.stakes.stacks.tolist(), [turn.wager for turn in dealer.turns]])
    unseen = set(range(DECK)) - set(dealt.tolist())
    shuffled = sorted(unseen, key=lambda card: hashlib.sha256(f"{seed}{card}".encode()).digest())
    dealt[dealt == NO_CARD] = shuffled[: (dealt == NO_CARD).sum()]
    return {"board": dealt[:BOARD], "holes": dealt[BOARD:].reshape(-1, HOLE)}


def _as_wager(table: Table, action: Action) -> Array:
    folds = (action.move == FOLD) | ~betting.is_legal(table, table.mover, action)
    return jnp.where(folds, FOLDS, betting.raised_to(table, table.mover, action))

"""hanab.live's JSON export, and stored positions: a deck and the moves made so far."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from envs_jax.hanabi import PLAYERS, Hanabi, cards, rules
from envs_jax.hanabi.rules import Move
from envs_jax.hanabi.state import NO_MOVE, State, deal, hand_size, mover, movers_view
from jaxrl_games.games.hanabi import spelling
from jaxrl_games.records.protocol import BadRecord, Example, History, Position, Records, Replayed
from jaxrl_games.runtime.spelling import Known

KINDS = (rules.PLAY, rules.DISCARD, rules.COLOUR_HINT, rules.RANK_HINT)  # by the export's `type`
END = 4
STORED_MOVES = 96  # more than any game has
# Options that leave the rules alone. The last two matter only in a game that makes use of them.
HARMLESS = {"timed", "timeBase", "timePerTurn", "speedrun", "cardCycle", "numPlayers", "maxPlayers", "tableName"}
HARMLESS |= {"startingPlayer", "deckPlays", "emptyClues"}
KEYS = Known(
    [
        *("players", "deck", "actions", "options", "variant", "variantName", "characters", *HARMLESS),
        *("suitIndex", "rank", "type", "target", "value", "move_ratings"),
    ]
)


class _Game(NamedTuple):
    players: int
    deck: np.ndarray
    moves: list[int]
    legal: np.ndarray  # before each move
    result: Replayed


class HanabLive(Records[Hanabi]):
    name = "hanab_live"

    def recognises(self, record: object) -> bool:
        """By its deck, or by actions that are objects: other formats have `players` and `actions` too."""
        keys = KEYS.among(record)
        actions = KEYS.throughout(record)["actions"] if "actions" in keys and "deck" not in keys else None
        return "deck" in keys or (isinstance(actions, list) and any("type" in KEYS.among(each) for each in actions))

    def replay(self, record: object) -> Replayed:
        return _read(KEYS.throughout(record)).result

    def examples(self, rules: Hanabi, record: object) -> Iterator[Example]:
        game = _read(respelt := KEYS.throughout(record))
        if game.result.status != "ok":
            raise BadRecord(game.result.status, game.result.detail)
        if game.players != rules.players:
            raise BadRecord("unsupported", f"it has {game.players} players, and the option players is {rules.players}")
        ratings = [_ratings(respelt["actions"][turn], turn, game) for turn in range(len(game.moves))]
        for turn, move in enumerate(game.moves):
            yield {
                "deck": game.deck,
                "moves": _padded(game.moves[:turn]),
                "move": np.int32(move),
                "ratings": ratings[turn],
            }

    def example(self, rules: Hanabi, position: Position, history: History) -> Example:
        turns, unrated = np.arange(STORED_MOVES), jnp.full(len(spelling.moves(rules.players)), jnp.nan)
        made = history.actions.at[turns, turns % rules.players].get(mode="clip")
        return {
            "deck": jnp.int32(history.opening.deck),
            "moves": jnp.where(turns < history.steps, made, NO_MOVE),
            "move": position.action,
            "ratings": unrated if position.appraisal is None else position.appraisal,
        }

    def restore(self, rules: Hanabi, example: Example) -> Position:
        states, turn = _states(rules.players, example["deck"], example["moves"]), (example["moves"] != NO_MOVE).sum()
        state, earlier = (jax.tree.map(lambda x, at=at: x[at], states) for at in (turn, turn - rules.players))
        rated = ~jnp.isnan(example["ratings"]).all()
        return Position(state, mover(state), example["move"], earlier, turn >= rules.players, example["ratings"], rated)

    def identity(self, example: Example) -> np.ndarray:
        return example["deck"]


def _states(players: int, deck: Array, moves: Array) -> State:
    """The state before each move. Those after the first NO_MOVE mean nothing."""
    return jax.lax.scan(lambda state, move: (rules.attempt(state, move), state), deal(deck, players), moves)[1]


@partial(jax.jit, static_argnums=0)
def _standing(players: int, deck: Array, moves: Array) -> tuple[Array, Array, Array, Array]:
    def standing(state: State) -> tuple[Array, Array, Array, Array]:
        table = state.table
        return rules.legal(movers_view(state)), rules.is_over(table), rules.score(table), table.tokens

    return jax.vmap(standing)(_states(players, deck, moves))


def _padded(moves: list[int]) -> np.ndarray:
    return np.array(moves + [NO_MOVE] * (STORED_MOVES - len(moves)), np.int32)


def _read(record: dict[str, Any]) -> _Game:
    options, players, first = _setting(record)
    deck, size = _deck(record["deck"]), hand_size(players)
    moves, fault = [], None
    try:
        for move in _moves(record["actions"], players, first, options):
            moves.append(move)
            if len(moves) == STORED_MOVES - 1:
                break
    except BadRecord as error:
        fault = error
    deck[: players * size] = np.roll(deck[: players * size], -first * size)  # our seat 0 always starts
    legal, over, scores, tokens = jax.device_get(_standing(players, deck, _padded(moves)))
    for turn, move in enumerate(moves):
        if over[turn] or not legal[turn, move]:
            fault, moves = _illegal(turn, move < size, over[turn], tokens[turn], options), moves[:turn]
            break
    result = Replayed(fault.status if fault else "ok", len(moves), {"score": int(scores[len(moves)])}, str(fault or ""))
    return _Game(players, deck, moves, legal, result)


def _setting(record: dict[str, Any]) -> tuple[dict[str, object], int, int]:
    """The options, the number of players and who starts."""
    options = record.get("options") or {}
    if not isinstance(options, dict):
        raise BadRecord("invalid", "options should be an object")
    for key, value in (options | {key: record.get(key) for key in ("variant", "characters") if key in record}).items():
        standard = key in ("variant", "variantName") and str(value).lower() == "no variant"
        if value and key not in HARMLESS and not standard:
            raise BadRecord("unsupported", f"{key} is {value!r:.60}, and we play the standard rules only")
    for key in ("players", "deck", "actions"):
        if not isinstance(record.get(key), list):
            raise BadRecord("invalid", f"{key} should be a list")
    players = len(record["players"])
    if players not in PLAYERS:
        raise BadRecord("unsupported" if players > PLAYERS[-1] else "invalid", f"it has {players} players, not 2 to 5")
    return options, players, _whole({"startingPlayer": 0} | options, "startingPlayer", range(players), "options")


def _deck(listed: list[object]) -> np.ndarray:
    def card(index: int, entry: object) -> int:
        where = f"deck[{index}]"
        return _whole(entry, "suitIndex", range(5), where) * cards.RANKS + _whole(entry, "rank", range(1, 6), where) - 1

    deck = np.array([card(*each) for each in enumerate(listed)], np.int32)
    if not np.array_equal(np.sort(deck), cards.DECK):
        raise BadRecord("invalid", f"its {len(deck)} cards are not the standard deck of {len(cards.DECK)}")
    return deck


def _moves(actions: list[object], players: int, first: int, options: dict[str, object]) -> Iterator[int]:
    """Move ids. The export names a card by its place in the deck, so follow those places through the hands."""
    size, ids = hand_size(players), rules.moves(players)
    hands = [list(range(seat * size, (seat + 1) * size)) for seat in range(players)]
    undrawn = list(range(players * size, len(cards.DECK)))
    for turn, action in enumerate(actions):
        where, seat = _where(turn), (first + turn) % players
        if (code := _whole(action, "type", range(END + 1), where)) == END:
            if turn < len(actions) - 1:
                raise BadRecord("invalid", f"{_where(turn + 1)} comes after the game was ended")
        elif KINDS[code] in (rules.PLAY, rules.DISCARD):
            card = _whole(action, "target", range(len(cards.DECK)), where)
            if card not in hands[seat]:
                if options.get("deckPlays") and undrawn == [card]:
                    raise BadRecord("unsupported", f"{where} plays from the deck, under the option deckPlays")
                raise BadRecord("mismatch", f"{where} uses card {card} of the deck, which seat {seat} does not hold")
            yield ids.index(Move(KINDS[code], 0, hands[seat].index(card)))
            hands[seat] = [held for held in hands[seat] if held != card] + undrawn[:1]
            undrawn = undrawn[1:]
        else:
            values = range(1, 6) if KINDS[code] == rules.RANK_HINT else range(5)
            if (hearer := _whole(action, "target", range(players), where)) == seat:
                raise BadRecord("mismatch", f"{where} is a hint from seat {seat} to itself")
            value = values.index(_whole(action, "value", values, where))
            yield ids.index(Move(KINDS[code], (hearer - seat) % players, value))


def _illegal(turn: int, discard: bool, over: bool, tokens: int, options: dict[str, object]) -> BadRecord:
    if over:
        why = "comes after the end of the game"
    elif discard:
        why = "is a discard with all 8 hint tokens in hand"
    elif not tokens:
        why = "is a hint without a token"
    elif options.get("emptyClues"):
        return BadRecord("unsupported", f"{_where(turn)} is a hint that touches no card, under the option emptyClues")
    else:
        why = "is a hint that touches no card"
    return BadRecord("mismatch", f"{_where(turn)} {why}")


def _ratings(action: dict[str, object], turn: int, game: _Game) -> np.ndarray:
    """Our addition to the format: an action may rate each legal move, spelt as its maker would write it."""
    names, given = spelling.moves(game.players), action.get("move_ratings")
    ratings = np.full(len(names), np.nan, np.float32)
    for move in np.flatnonzero(game.legal[turn]) if given is not None else ():
        value: Any = given.get(names[move]) if isinstance(given, dict) else None
        if type(value) not in (int, float) or not -1 <= value <= 1:
            raise BadRecord(
                "invalid", f"the move_ratings of {_where(turn)} need a number from -1 to 1 for {names[move]!r}"
            )
        ratings[move] = value
    return ratings


def _where(turn: int) -> str:
    return f"move {turn + 1} (actions[{turn}])"


def _whole(entry: object, key: str, allowed: range, where: str) -> int:
    value = entry.get(key) if isinstance(entry, dict) else None
    if type(value) is not int or value not in allowed:
        raise BadRecord("invalid", f"{where} needs a {key} from {allowed[0]} to {allowed[-1]}, not {value!r:.40}")
    return value

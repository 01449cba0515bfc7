"""Hanabi's reply, and the rewards that judge it ("Sparks of Cooperative Reasoning", arXiv:2601.18077)."""

from collections.abc import Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from envs_jax.hanabi import Hanabi, rating
from envs_jax.hanabi import rules as game_rules
from envs_jax.hanabi.cards import ANY
from envs_jax.hanabi.state import ILLEGAL, Observation, State, observe
from jaxrl_games.games.hanabi import picture, prompt, spelling
from jaxrl_games.games.hanabi.beliefs import Belief, deduction_score
from jaxrl_games.games.hanabi.records import HanabLive
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.text import forms
from jaxrl_games.text.forms import ABSENT, Choice, Listing, Record, Repeat, Reply, Text
from jaxrl_games.text.templates import Part

UNKNOWN = 0b11111
ENTRY_TOKENS = 20  # ample for one slot's belief, or one move's rating
RATING = Choice(forms.number(-10, 10, decimals=1).options, forms.to_tenths)
CATEGORIES = {game_rules.DISCARD: "discard", game_rules.PLAY: "play"}
CATEGORIES |= {game_rules.COLOUR_HINT: "hint a colour", game_rules.RANK_HINT: "hint a rank"}


class HanabiText(TextGame):
    limits: ClassVar = {
        "scaffold": tuple(prompt.SCAFFOLDS),
        "deduction": (True, False),
        "move_ratings": (True, False),
        "reason_tokens": range(257),
    }
    relays = False
    records = HanabLive()
    move_terms = ("move_reward",)
    rules: Hanabi

    def __init__(
        self,
        rules: Hanabi,
        scaffold: str = "mycroft",
        deduction: bool = True,
        move_ratings: bool = True,
        reason_tokens: int = 24,
    ) -> None:
        self.scaffold, self.slots, self.moves = scaffold, spelling.slots(rules.players), spelling.moves(rules.players)
        move = Choice(self.moves, spelling.tidy_move)
        masks = Choice(spelling.COLOUR_SETS, spelling.tidy_colours), Choice(spelling.RANK_SETS, spelling.tidy_ranks)
        fields: dict[str, forms.Part] = {}
        if deduction:
            fields["deduction"] = Listing(self.slots, dict(zip(Belief._fields, masks, strict=True)))
        if move_ratings:
            fields["move_ratings"] = Repeat(Record({"move": move, "rating": RATING}), len(self.moves))
        if reason_tokens:
            fields["reason"] = Text(reason_tokens, required=False)
        fields["action"] = move
        super().__init__(rules, Record(fields), prompt.system_prompt(rules.players, scaffold, fields))
        self.remembers = deduction and scaffold == "mycroft"
        self.reply_terms = ("deduction_score",) * deduction
        self.answers_need_appraisal = move_ratings
        self.free_tokens = (
            ENTRY_TOKENS * (2 + deduction * len(self.slots) + move_ratings * len(self.moves)) + reason_tokens
        )

    def prompt(self, observation: Observation, said: Reply, rivals_write: bool) -> list[Part]:
        parts = list(prompt.table(observation))
        if self.scaffold == "mycroft":
            last = Belief.of(observation.recalled)
            if self.remembers:
                written = self._written({path: picks[observation.seat] for path, picks in said.picks.items()})
                last = Belief(*(jnp.where(masks == ABSENT, UNKNOWN, masks) for masks in written))
            return [*parts, *prompt.recent_moves(observation), *prompt.belief("Last belief", last)]
        parts += prompt.direct_hints(observation)
        if self.scaffold == "sherlock":
            parts += prompt.belief("Belief", Belief.of(observation.table.beliefs))
        return parts

    def legal(self, observation: Observation, picks: Mapping[str, Array]) -> Mapping[str, Array]:
        allowed = self.rules.legal(observation)
        masks = {"action": allowed}
        if "deduction" in self.form.fields:
            fitting = (observation.table.beliefs.reshape(-1, 1) > 0) == (np.arange(UNKNOWN + 1) > 0)
            masks |= self._by_slot(Belief(fitting, fitting))
        if "move_ratings" in self.form.fields:  # every legal move once, in the order of their ids
            items = np.arange(len(allowed))[:, None]
            listed, present = allowed & (jnp.cumsum(allowed) - 1 == items), (items < allowed.sum()) == np.arange(2)
            for item in range(len(allowed)):
                masks |= {f"move_ratings.{item}?": present[item], f"move_ratings.{item}.move": listed[item]}
        return masks

    def is_valid(self, observation: Observation, reply: Reply) -> Array:
        """A legal move, and a belief for every slot. Ratings that were written freely may come in any order."""
        valid = reply.readable & self.rules.legal(observation)[reply.picks["action"]]
        return valid & (self._written(reply.picks).colours != ABSENT).all() if self.reply_terms else valid

    def to_action(self, reply: Reply) -> Array:
        return jnp.where(reply.readable, reply.picks["action"], ILLEGAL)

    def describe(self, action: Array) -> dict[str, object]:
        return {"move": self.moves[action], "id": int(action)} if action >= 0 else {"move": None, "id": None}

    def answer(
        self, observation: Observation, truth: None, action: Array, appraisal: Array | None
    ) -> dict[str, object]:
        colours, ranks = (masks.ravel() for masks in Belief.of(observation.table.beliefs))
        words = zip(self.slots, np.take(spelling.COLOUR_SETS, colours), np.take(spelling.RANK_SETS, ranks), strict=True)
        reply: dict[str, object] = {"deduction": " ".join(map(" ".join, words)), "action": self.moves[action]}
        reply["reason"] = _reason(observation, game_rules.moves(self.rules.players)[action])
        if appraisal is not None:
            rated = ((move, float(value)) for move, value in zip(self.moves, appraisal, strict=True))
            reply["move_ratings"] = [
                {"move": move, "rating": round(value * 10) / 10} for move, value in rated if not np.isnan(value)
            ]
        return {name: reply[name] for name in self.form.fields}

    def recall(self, observation: Observation, reply: Reply) -> Reply:
        return self._believing(observation.recalled, reply) if self.remembers else reply

    def judge_reply(self, observation: Observation, truth: None, reply: Reply) -> dict[str, Array]:
        if not self.reply_terms:
            return {}
        true, previous = Belief.of(observation.table.beliefs), Belief.of(observation.recalled)
        return {"deduction_score": deduction_score(self._written(reply.picks), true, previous)}

    def idle_replies(self, observation: Observation) -> dict[str, Reply]:
        beliefs = {"echo": observation.recalled, "nothing known": jnp.full_like(observation.recalled, ANY)}
        return {name: self._believing(held, forms.silence(self.form)) for name, held in beliefs.items()}

    def appraise(self, observation: Observation, key: PRNGKeyArray, playouts: int) -> Array:
        return rating.ratings(observation, key, playouts)

    def judge_move(self, appraisal: Array, action: Array) -> dict[str, Array]:
        return {"move_reward": jnp.where(np.arange(len(appraisal)) == action, _rewards(appraisal), 0).sum()}

    def move_baselines(self, appraisal: Array) -> dict[str, dict[str, Array]]:
        rewards, legal = _rewards(appraisal), ~jnp.isnan(appraisal)
        return {"random move": {"move_reward": rewards.sum() / legal.sum()}}

    def categories(self, action: Array) -> list[str]:
        return [CATEGORIES[game_rules.moves(self.rules.players)[action].kind] if action >= 0 else "unreadable"]

    def picture(self, observation: Observation, state: State | None = None) -> str:
        own_cards = None
        if state is not None:  # as the next player sees them
            own_cards = jax.jit(observe)(state, (int(observation.seat) + 1) % self.rules.players).hands.tolist()[-1]
        return picture.draw(observation, own_cards)

    def _by_slot(self, belief: Belief) -> dict[str, Array]:
        return {
            f"deduction.{slot}.{column}": masks[index]
            for column, masks in belief._asdict().items()
            for index, slot in enumerate(self.slots)
        }

    def _believing(self, possible: Array, reply: Reply) -> Reply:
        return reply._replace(picks=reply.picks | self._by_slot(Belief.of(possible.ravel())))

    def _written(self, picks: Mapping[str, Array]) -> Belief:
        columns = ([picks[f"deduction.{slot}.{column}"] for slot in self.slots] for column in Belief._fields)
        return Belief(*(jnp.stack(column).reshape(self.rules.players, -1) for column in columns))


def _rewards(ratings: Array) -> Array:
    return jnp.clip(jnp.nan_to_num(ratings), 0, 1)


def _reason(observation: Observation, move: game_rules.Move) -> str:
    """A plain fact about a move. Neither a bot nor a record says why it was made."""
    if move.kind in (game_rules.DISCARD, game_rules.PLAY):
        return "This card has been hinted." if observation.table.told[0, move.which] else "No hint touched this card."
    hand = [divmod(int(card), 5) for card in observation.hands[move.offset] if card < len(spelling.CARDS)]
    touched = [
        (colour, rank) for colour, rank in hand if (colour, rank)[move.kind == game_rules.RANK_HINT] == move.which
    ]
    playable = any(observation.table.fireworks[colour] == rank for colour, rank in touched)
    return "It touches a playable card." if playable else "It touches no playable card."

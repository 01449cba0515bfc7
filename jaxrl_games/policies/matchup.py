"""From the terms of play and the names of policies to the game and its players."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from jaxrl_games.games import registry
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.policies import endpoints
from jaxrl_games.policies.endpoints import Client, EndpointPolicy, Limits
from jaxrl_games.policies.game_generator import GameGenerator
from jaxrl_games.policies.loader import BotPolicy, ModelPolicy, load_model_policy, read_card
from jaxrl_games.policies.players import BotPlayer, ModelPlayer, Player
from jaxrl_games.policies.policy_card import Setting
from jaxrl_games.policies.text_players import EndpointPlayer, RetokenizedPlayer
from jaxrl_games.runtime import distributed, plugins
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.text.retokenize import Codec
from jaxrl_games.text.tokenizer import Vocabulary


@dataclass(frozen=True)
class MatchupOptions:
    """Whatever is left as None comes from the run that trained the policy, or else from the game."""

    policy: str
    game: str | None = None
    game_options: dict[str, Any] = field(default_factory=dict)
    system_prompt: str | None = None
    players: int | None = None
    temperature: float | None = None
    decoding: Literal["form", "free"] | None = None
    thinking_tokens: int | None = None
    free_tokens: int = 0
    memory: Literal["own", "engine"] = "own"
    limits: Limits = field(default_factory=Limits)  # for endpoints


@dataclass(frozen=True)
class Matchup:
    """The game, as `host` reads it."""

    terms: MatchupOptions
    host: str
    name: str
    options: dict[str, Any]
    game: TextGame

    @classmethod
    def of(cls, terms: MatchupOptions, policies: Sequence[str]) -> "Matchup":
        """The first of `policies` that was trained on the game supplies what the terms leave open."""
        name = game_name(terms, policies)
        host = next((policy for policy in policies if trained_setting(policy, name)), policies[0])
        trained = trained_setting(host, name)
        asked = (trained.game_options if trained else {}) | terms.game_options
        options = registry.with_players(name, asked, terms.players)
        prompt = terms.system_prompt or _trained_prompt(trained, options)
        return cls(terms, host, name, options, registry.configure(name, options, prompt))

    @property
    def temperature(self) -> float:
        return self.game.temperature if self.terms.temperature is None else self.terms.temperature

    def players(self, names: Sequence[str], meets_itself: bool = True) -> list[tuple[Player, Player]]:
        """For each name, who plays as the one being judged, and who as one of the others.

        The first never takes the others' seats unless it `meets_itself`. All the messages at the table are in the
        tokens of the first that writes any.
        """
        bots = {name: BotPlayer(self.game, BotPolicy(name)) for name in names if name.startswith("bot:")}
        writers = {name: self._load(name) for name in dict.fromkeys(names) if name not in bots}  # after a wrong bot
        rivals = writers.keys() & names[not meets_itself :]
        rivals_write, table = self.game.relays and bool(rivals), list[Codec]()

        @cache
        def seated(name: str, far_side: bool) -> Player:
            if name in bots:
                return bots[name]
            player = self._player(name, writers[name], int(far_side), rivals_write)
            table.append(player.codec)  # type: ignore[arg-type]
            return self._at_table(player, table[0]) if self.game.relays else player

        one_sided = self.game.seats < self.game.rules.num_players
        judged = names if meets_itself else names[:1]
        return [
            (seated(name, one_sided and name not in judged), seated(name, one_sided and name in rivals))
            for name in names
        ]

    def guest(self, name: str, codec: Codec, loaded: ModelPolicy | None = None) -> Player:
        """A player for the other seats of a table that already has its tokens."""
        return RetokenizedPlayer(self._player(name, loaded or self._load(name), 1, self.game.relays), self.game, codec)

    def player(self, name: str, seat: int) -> Player:
        """One for `seat`'s side of the game, who keeps its own tokens."""
        if name.startswith("bot:"):
            return BotPlayer(self.game.for_seat(seat), BotPolicy(name))
        return self._player(name, self._load(name), seat, self.game.relays)

    def _load(self, name: str) -> ModelPolicy | EndpointPolicy:
        return EndpointPolicy.named(name) if name.startswith(endpoints.PREFIX) else load_model_policy(name, [self.name])

    def _at_table(self, player: Player, codec: Codec) -> Player:
        its = player.codec
        alike = its is codec or (
            isinstance(its, Vocabulary) and isinstance(codec, Vocabulary) and its.texts == codec.texts
        )
        same_form = player.game.form.fields.keys() == self.game.form.fields.keys()
        return player if alike and same_form else RetokenizedPlayer(player, self.game, codec)

    def _player(self, name: str, policy: ModelPolicy | EndpointPolicy, seat: int, rivals_write: bool) -> Player:
        game, own_memory = self._game_of(name).for_seat(seat), self.terms.memory == "own"
        if isinstance(policy, EndpointPolicy):
            distributed.check_alone("Playing an endpoint")
            schema = None if self.terms.decoding == "free" else game.schema
            return EndpointPlayer(game, Client(policy, self.terms.limits, self.temperature, schema), own_memory)
        terms, trained = self.terms, dict[str, Any](decoding="form")
        if policy.card:
            trained = {key: getattr(policy.card.setting, key) for key in ("decoding", "free_tokens", "thinking_tokens")}
        trained["decoding"] = terms.decoding or trained["decoding"]
        trained["free_tokens"] = terms.free_tokens or trained.get("free_tokens", 0)
        if terms.thinking_tokens is not None:
            trained["thinking_tokens"] = terms.thinking_tokens
        generator = GameGenerator(game, policy.vocabulary, rivals_write=rivals_write, **trained)
        return ModelPlayer(generator, policy, self.temperature, own_memory)

    def _game_of(self, policy: str) -> TextGame:
        """A guest reads its own system prompt. Where no words pass between seats, it keeps its own form too."""
        if policy == self.host:
            return self.game
        trained, options, limits = trained_setting(policy, self.name), self.options, self.game.limits
        if trained and not self.game.relays:
            own_text = {key: value for key, value in trained.game_options.items() if key in limits}
            options = {key: value for key, value in options.items() if key not in limits} | own_text
        return registry.configure(self.name, options, _trained_prompt(trained, options))


def game_name(terms: MatchupOptions, policies: Sequence[str]) -> str:
    for policy in policies:
        if policy.startswith(endpoints.PREFIX):
            EndpointPolicy.named(policy)
    cards = filter(None, map(read_card, policies))
    if (name := terms.game or next((card.setting.game for card in cards), None)) is None:
        raise UsageError(f"Name the game to play with --game: {', '.join(registry.TEXTS)}.")
    return plugins.label(name)


def trained_setting(policy: str, game: str) -> Setting | None:
    card = read_card(policy)
    return card.setting if card and card.setting.game == game else None


def _trained_prompt(trained: Setting | None, options: dict[str, Any]) -> str | None:
    """The run's system prompt. The game's own text quotes its options, so it follows a change in them."""
    if trained is None or (not trained.custom_prompt and options != trained.game_options):
        return None
    return trained.system_prompt

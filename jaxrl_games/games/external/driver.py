"""Playing many games of an environment side by side, so that their replies can be sampled in batches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jaxrl_games.games.external.environment import ExternalGame
from jaxrl_games.runtime import plugins
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.text.tokenizer import Chat


class Question(NamedTuple):
    chat: Chat
    seat: int
    number: int  # of replies in this game so far


class Turn(NamedTuple):
    seat: int
    prompt: str
    reply: str
    rewards: np.ndarray  # by seat


@dataclass
class Episode:
    turns: list[Turn] = field(default_factory=list)
    cut_off: bool = False  # by `most_replies`
    lost: str = ""  # why, if its connection failed; it then has no turns


Answer = Callable[[Mapping[int, Question]], Mapping[int, str]]
"""Questions by the number of their game -> the replies."""


class Driver:
    def __init__(self, outside: ExternalGame) -> None:
        self.outside, self._idle, self._built = outside, list[Any](), list[Any]()

    def play(self, seeds: Sequence[int], answer: Answer) -> list[Episode]:
        """A game for each seed. If over half are lost, that is an error."""
        outside, episodes, waiting = self.outside, [Episode() for _ in seeds], list(enumerate(seeds))[::-1]
        going: dict[int, tuple[Any, str]] = {}

        def attempt(row: int, game: Any, move: Callable[[Any, Episode, Any], str | None], given: Any) -> None:
            with plugins.blamed(outside.name):
                try:
                    text = move(game, episodes[row], given)
                except ConnectionError as error:
                    episodes[row], text = Episode(lost=str(error) or type(error).__name__), None
            if text is None:
                self._idle.append(game)
            else:
                going[row] = game, text

        while waiting or going:
            while waiting and len(going) < (outside.concurrent or len(seeds)):
                row, seed = waiting.pop()
                attempt(row, self._taken(), lambda game, _, seed: self._text(game.reset(seed)), seed)
            questions = {row: self._question(*each, episodes[row]) for row, each in going.items()}
            for row, reply in (answer(questions) if questions else {}).items():
                game, text = going.pop(row)
                attempt(row, game, self._step, (questions[row].seat, text, reply))
        if 2 * len(lost := [episode.lost for episode in episodes if episode.lost]) > len(episodes):
            raise UsageError(
                f"{len(lost)} of {len(episodes)} games were lost: {lost[-1]}.\nRun the same command again."
            )
        return episodes

    def opening(self) -> Chat:
        """The first chat of a game."""
        with plugins.blamed(self.outside.name):
            self._idle.append(game := self._taken())
            return self._question(game, self._text(game.reset(0)), Episode()).chat

    def close(self) -> None:
        self._idle.clear()
        with plugins.blamed(self.outside.name):
            while self._built:
                getattr(self._built.pop(), "close", lambda: None)()

    def _taken(self) -> Any:
        if self._idle:
            return self._idle.pop()
        with plugins.blamed(self.outside.name):
            self._built.append(self.outside.build())
        return self._built[-1]

    def _question(self, game: Any, text: str, episode: Episode) -> Question:
        outside, seat = self.outside, getattr(game, "seat", 0)
        if seat not in range(outside.players):
            raise UsageError(f"{outside.name} has {outside.players} players, and says that seat {seat!r} is to move.")
        earlier = [turn for turn in episode.turns if turn.seat == seat][-outside.shown_turns :] * (
            outside.shown_turns > 0
        )
        said = [(role, words) for turn in earlier for role, words in (("user", turn.prompt), ("assistant", turn.reply))]
        messages = [("system", outside.system_prompt), *said, ("user", text)]
        return Question([{"role": role, "content": words} for role, words in messages], seat, len(episode.turns))

    def _step(self, game: Any, episode: Episode, asked: tuple[int, str, str]) -> str | None:
        outside, result = self.outside, game.step(asked[-1])
        if not isinstance(result, tuple) or len(result) != 3:
            raise UsageError(f"The step of {outside.name} must return three values: text, reward and done.")
        text, reward, done = result
        rewards = np.atleast_1d(np.asarray(reward, np.float32))
        if rewards.shape != (outside.players,) or not np.isfinite(rewards).all():
            raise UsageError(f"{outside.name} must pay each of {outside.players} seats a number, not {reward!r:.80}.")
        episode.turns.append(Turn(*asked, rewards))
        episode.cut_off = not done and len(episode.turns) == outside.most_replies
        return None if done or episode.cut_off else self._text(text)

    def _text(self, observation: Any) -> str:
        if not isinstance(observation, str):
            raise UsageError(f"{self.outside.name} must give its observations as text, not {observation!r:.80}.")
        return observation

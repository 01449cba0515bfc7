"""GRPO on a game that is not in JAX. The host plays it, and the sampler and the update are the usual ones."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxrl_games.games.external import environment
from jaxrl_games.games.external.driver import Driver, Episode, Question
from jaxrl_games.games.external.environment import ExternalGame
from jaxrl_games.generation.micro_batches import Tree
from jaxrl_games.generation.sampler import Samples
from jaxrl_games.policies.chat_generator import ChatGenerator
from jaxrl_games.rollouts import rewards
from jaxrl_games.rollouts.batch import Batch
from jaxrl_games.runtime import cli, distributed, plugins, seeds
from jaxrl_games.runtime.errors import UsageError
from jaxrl_games.text.tokenizer import Vocabulary
from models.backbone import Adapter, Backbone
from train.algorithms.grpo import GRPOTrainer, Progress
from train.recipe import Stage
from train.stages.memory import Load

TERMS = ("game", "length")
FOR_JAX_GAMES = ("kind", "data", "data_positions", "lineup", "playout_bot", "validation_positions", "best_by")


def checked(stage: Stage) -> ExternalGame:
    name = plugins.label(stage.game)
    for key in FOR_JAX_GAMES:
        if getattr(stage, key) != getattr(Stage(), key):
            raise UsageError(f"{name} is not in JAX, so it takes no {key} = {getattr(stage, key)!r}.")
    if (stage.decoding, stage.grouping) != ("free", "episode") or stage.opponents not in ("", "self"):
        raise UsageError(f"{name} is not in JAX, so it needs decoding = free, grouping = episode, and no opponents.")
    for term in stage.rewards:
        if term not in TERMS and not (plugins.code(term) and rewards.Term.load(term).on_host):
            raise UsageError(
                f"{name} is not in JAX, so its rewards are game, length and functions of text, not {term}."
            )
    distributed.check_alone(name)
    return environment.configure(stage.game, stage.game_options, stage.system_prompt)


def writer_of(stage: Stage, outside: ExternalGame, vocabulary: Vocabulary) -> tuple[ChatGenerator, Load]:
    writer = ChatGenerator(outside, vocabulary, stage.free_tokens or environment.FREE_TOKENS, stage.thinking_tokens)
    tables, rows = writer.automaton.tables, stage.groups * stage.group_size
    lengths = len(writer.rules), writer.room, tables.longest
    return writer, Load(*lengths, tables.token.shape[1], rows, 1, outside.most_replies, True, 0)


class OutsideLearner(GRPOTrainer):
    """A group is games from one seed. The model plays every seat."""

    def __init__(
        self,
        stage: Stage,
        outside: ExternalGame,
        writer: ChatGenerator,
        backbone: Backbone,
        start: Adapter,
        stream: Callable[[seeds.Purpose], Array],
    ) -> None:
        super().__init__(stage, backbone, start, writer, outside.players, TERMS)
        self.driver, self.writer, self.stream, self.own = Driver(outside), writer, stream, rewards.among(stage.rewards)
        self._episodes: list[Episode] = []

    def begin(self) -> tuple[Adapter, Progress]:
        zero, key = jnp.int32(0), jax.random.key_data(self.stream("training"))
        progress = Progress(zero, key, None, None, self.descent.begin(self.reference), zero)
        return self.reference, jax.device_put(progress, self.backbone.shardings(progress))

    def gather(self, adapter: Adapter, progress: Progress) -> tuple[Progress, Batch, None]:
        batch, self._episodes = self._play(adapter, progress.step_key)
        return progress, batch, None

    def validate(self, adapter: Adapter, in_a_mix: bool = False) -> tuple[dict[str, float], float]:
        keys = seeds.keys(self.stream("validation"), self.stage.validation_batches)
        mean = float(np.mean([self.describe(self._play(adapter, key)[0])["reward"] for key in keys]))
        return {"validation/reward": mean}, mean

    def release(self) -> None:
        self.driver.close()

    def samples(self, batch: Batch) -> Iterator[dict[str, Any]]:
        """The first group's games, of the step that was gathered last."""
        for row, episode in enumerate(self._episodes[: self.stage.group_size]):
            for wave, turn in enumerate(episode.turns):
                place = {"turn": int(batch.turns[wave, 0, row]), "seat": turn.seat, "sample": row}
                terms = {name: float(term[wave, 0, row]) for name, term in batch.terms.items()}
                yield place | {"prompt": turn.prompt, "reply": turn.reply, "rewards": terms}

    def _play(self, adapter: Adapter, key: PRNGKeyArray) -> tuple[Batch, list[Episode]]:
        """Wave n of the batch holds each game's nth reply, whenever that was sampled."""
        stage, (for_games, for_replies) = self.stage, jax.random.split(key)
        rows, waves = stage.groups * stage.group_size, self.driver.outside.most_replies
        state: dict[str, Any] = {"rules": None, "shortened": 0}
        keys = seeds.keys(for_replies, rows)

        def answer(questions: Mapping[int, Question]) -> dict[int, str]:
            weights, asked = (self.backbone, adapter), list(questions)
            written, state["rules"] = self.writer.answer(weights, questions, keys, stage.temperature, state["rules"])
            made = written.tree.prompts, written.tree.prompt_lengths, written.samples
            if "kept" not in state:
                state["kept"] = jax.tree.map(lambda x: np.zeros((waves, *x.shape), x.dtype), made)
            for whole, part in zip(jax.tree.leaves(state["kept"]), jax.tree.leaves(made), strict=True):
                whole[[questions[row].number for row in asked], asked] = part[asked]
            state["shortened"] += written.shortened
            return written.replies

        episodes = self.driver.play(
            np.repeat(seeds.numbers(for_games, stage.groups), stage.group_size).tolist(), answer
        )
        if lost := [episode.lost for episode in episodes if episode.lost]:
            cli.log(f"warning: {len(lost)} of {rows} games were lost, and are left out: {lost[-1]}.")
        batch = self._batch(episodes, *state["kept"])
        counts = {"games_lost": len(lost), "games_cut_off": sum(episode.cut_off for episode in episodes)}
        if 2 * counts["games_cut_off"] > rows:
            cli.log(
                f"warning: most games were cut off unfinished, after {waves} replies. Raise the option most_replies."
            )
        return batch._replace(counts=counts | {"prompts_shortened": state["shortened"]}), episodes

    def _batch(self, episodes: list[Episode], prompts: np.ndarray, lengths: np.ndarray, samples: Samples) -> Batch:
        live = np.arange(len(prompts))[:, None] < [len(episode.turns) for episode in episodes]
        seats, turns, (game, length) = *np.zeros((2, *live.shape), np.int32), np.zeros((2, *live.shape), np.float32)
        for wave, row in np.argwhere(live):
            played, tokens = episodes[row].turns, samples.lengths[:, row]
            seats[wave, row] = seat = played[wave].seat
            turns[wave, row] = sum(turn.seat == seat for turn in played[:wave])
            # As in JAX games, a seat's first reply is credited with the whole game, and a later one with the rest.
            game[wave, row] = sum(turn.rewards[seat] for turn in played[wave if turns[wave, row] else 0 :])
            length[wave, row] = -sum(tokens[at] for at in range(wave, len(played)) if played[at].seat == seat)

        def case(at: tuple[int, ...]) -> dict[str, Any]:
            turn = episodes[at[1]].turns[at[0]]
            return {"prompt": turn.prompt, "reply": turn.reply, "seat": turn.seat, "state": None}

        terms = rewards.completed(self.own, {"game": game, "length": length}, live, case)
        terms, samples = (
            {name: terms[name] for name in self.stage.rewards},
            samples._replace(lengths=samples.lengths * live),
        )
        rules = np.broadcast_to(self.writer.rules, (len(live), len(self.writer.rules)))
        trees: Any = rules, prompts, lengths * live, samples.tokens[:, :, None], samples.lengths[:, :, None]
        shape = len(live), self.stage.groups, self.stage.group_size
        return Batch(
            Tree(*trees), samples, *jax.tree.map(lambda x: x.reshape(shape), (terms, live, live, seats, turns))
        )

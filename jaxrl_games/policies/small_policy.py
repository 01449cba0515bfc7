"""A small network that plays a game's listed moves. It is cheap enough to play millions of games inside `jit`.

Its inputs are the values that the game's prompt shows. So it sees nothing that its seat may not, and a language model
that learns from it can see all that it acts on.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from envs_jax.protocol import Action, Bot, Observation
from jaxrl_games.games import gameplay
from jaxrl_games.games.moves import Listed, MoveList
from jaxrl_games.games.protocol import TextGame
from jaxrl_games.runtime.trees import stack, unstack
from jaxrl_games.text import forms, templates
from jaxrl_games.text.forms import ABSENT
from jaxrl_games.text.templates import Flag, Number, OneOf, Part, Rows, When
from models.attention import MASKED

WIDTHS = (128, 128)
SPELT_DIGITS = 2  # a number this short is also read digit by digit, so that each value can be told apart
SCALE_VIEWS = 256  # random positions, from which each number's mean and deviation are taken
MOST_DEVIATIONS = 5.0
SHARED_OPTIONS = 16  # in a choice this small, the moves that take the same option share a logit


class Layer(NamedTuple):
    matrix: Float[Array, "inputs outputs"]
    bias: Float[Array, "outputs"]


Weights = list[Layer]


class Sight(NamedTuple):
    """One position, as the network meets it."""

    features: Float[Array, "F"]
    moves: Listed


class Verdict(NamedTuple):
    logprobs: Float[Array, "K"]
    value: Float[Array, ""]  # of the position, in whatever unit its trainer chooses


class _Shown(NamedTuple):
    flags: Bool[Array, "F"]  # which options and branches the prompt shows
    numbers: Float[Array, "N"]  # NaN where one is not shown


class SmallPolicy:
    def __init__(self, game: TextGame) -> None:
        self.game = game
        self.moves = MoveList(game)
        self._count = len(self.moves)
        choices = forms.choices(self.moves.form)
        self._shared = {
            path: len(each.options) for path, each in choices.items() if len(each.options) <= SHARED_OPTIONS
        }
        observations = stack(view for view, _ in gameplay.random_views(game, jax.random.key(0), SCALE_VIEWS))
        shown = jax.device_get(jax.jit(jax.vmap(self._shown))(observations))
        numbers = np.ma.masked_invalid(shown.numbers)
        deviations = numbers.std(0).filled(0)
        self._means = numbers.mean(0).filled(0).astype(np.float32)
        self._deviations = np.where(deviations > 0, deviations, 1).astype(np.float32)
        self._inputs = shown.flags.shape[1] + shown.numbers.shape[1]

    def init(self, key: PRNGKeyArray) -> Weights:
        """Weights with which every legal move is equally likely."""
        shapes = list(pairwise([self._inputs, *WIDTHS]))
        draw = jax.nn.initializers.he_normal()
        keys = jax.random.split(key, len(shapes))
        hidden = [Layer(draw(each, shape), jnp.zeros(shape[1])) for each, shape in zip(keys, shapes, strict=True)]
        outputs = 1 + self._count + sum(self._shared.values())
        return [*hidden, Layer(jnp.zeros((WIDTHS[-1], outputs)), jnp.zeros(outputs))]

    def look(self, observation: Observation) -> Sight:
        flags, numbers = self._shown(observation)
        scaled = jnp.clip(jnp.nan_to_num((numbers - self._means) / self._deviations), -MOST_DEVIATIONS, MOST_DEVIATIONS)
        return Sight(jnp.concatenate([jnp.float32(flags), scaled]), self.moves.of(observation))

    def judge(self, weights: Weights, sight: Sight) -> Verdict:
        hidden = sight.features
        for layer in weights[:-1]:
            hidden = jax.nn.relu(hidden @ layer.matrix + layer.bias)
        outputs = hidden @ weights[-1].matrix + weights[-1].bias
        value, logits, *shared = jnp.split(outputs, np.cumsum([1, self._count, *self._shared.values()])[:-1])
        for path, by_option in zip(self._shared, shared, strict=True):
            picks = self.moves.fixed(path, sight.moves)
            logits += jax.nn.one_hot(jnp.where(picks == ABSENT, len(by_option), picks), len(by_option)) @ by_option
        return Verdict(jax.nn.log_softmax(jnp.where(sight.moves.legal, logits, MASKED)), value[0])

    def bot(self, weights: Weights) -> Bot:
        def play(observation: Observation, key: PRNGKeyArray) -> Action:
            sight = self.look(observation)
            return self.moves.action(sight.moves, drawn(self.judge(weights, sight).logprobs, key))

        return play

    def _shown(self, observation: Observation) -> _Shown:
        """Nobody's messages are read, and a seat's memory is the engine's."""
        said = gameplay.at_state(self.game, None).said
        if self.game.remembers:
            recalled = self.game.recall(observation, forms.silence(self.game.form))
            said = gameplay.replace_seat(said, observation.seat, recalled)
        found = list(_read(self.game.prompt(observation, said, False), True))
        return _Shown(
            jnp.concatenate([jnp.ones(1, bool), *(each for each in found if each.dtype == bool)]),
            jnp.concatenate([jnp.zeros(0), *(each for each in found if each.dtype != bool)]),
        )


class Teacher(NamedTuple):
    policy: SmallPolicy
    weights: Weights

    @property
    def bot(self) -> Bot:
        return self.policy.bot(self.weights)

    def picks(self, observation: Observation, key: PRNGKeyArray) -> dict[str, Array]:
        """Those of a move that it draws."""
        sight = self.policy.look(observation)
        return unstack(sight.moves.picks, drawn(self.policy.judge(self.weights, sight).logprobs, key))


def drawn(logprobs: Float[Array, "K"], key: PRNGKeyArray) -> Array:
    """As `jax.random.categorical`, with one random number in place of K."""
    totals = jnp.cumsum(jnp.exp(logprobs))
    return jnp.argmax(totals > jax.random.uniform(key) * totals[-1])


def _read(parts: Sequence[Part], shown: Flag) -> Iterator[Array]:
    """Vectors of booleans for the words of a prompt, and of floats for its numbers."""
    for part in templates.flat(parts):
        match part:
            case OneOf(options, which):
                yield (jnp.int32(which)[..., None] % len(options) == np.arange(len(options))).ravel() & shown
            case When(condition, then, otherwise):
                yield jnp.atleast_1d(shown & condition)
                yield from _read(then, shown & condition)
                yield from _read(otherwise, shown & jnp.logical_not(condition))
            case Number():
                yield jnp.where(shown, part.value, jnp.nan)[None]
                yield from _read(part.parts, shown) if part.digits <= SPELT_DIGITS else ()
            case Rows(columns):
                for options, which in columns:
                    yield (jnp.int32(which)[:, None] == np.arange(len(options))).ravel() & shown

"""Training a small teacher inside one compiled program, by PPO (arXiv:1707.06347), for the game's own reward."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from envs_jax.protocol import Action, Observation
from jaxrl_games.games import gameplay
from jaxrl_games.games.gameplay import Match
from jaxrl_games.games.positions import DrawLineup, Lineup
from jaxrl_games.policies import small_policy
from jaxrl_games.policies.small_policy import Sight, SmallPolicy, Weights
from jaxrl_games.runtime import seeds
from jaxrl_games.runtime.trees import select

GAMES = 256  # played side by side
TURNS = 8  # decisions in each of them, for one step
UPDATES = 4  # in a step, each on its own share of the games
LEARNING_RATE = 3e-3  # it falls to 0
ENTROPY_WEIGHTS = (0.05, 0.005)  # at the first step and the last, against advantages of deviation 1
CLIP = 0.2
TRACE_DECAY = 0.8  # the lambda of generalised advantage estimation (arXiv:1506.02438)
VALUE_WEIGHT = 0.5
SCALE_RATE = 0.05  # at which the unit of the values follows the size of the returns
EPSILON = 1e-8


class _Game(NamedTuple):
    match: Match
    seat: Int[Array, ""]
    deal: PRNGKeyArray  # from which its lineup is drawn


class _Turn(NamedTuple):
    sight: Sight
    move: Int[Array, ""]
    logprob: Float[Array, ""]
    value: Float[Array, ""]
    reward: Float[Array, ""]
    ended: Bool[Array, ""]
    asked: Bool[Array, ""]  # false if the game was over before the seat's first turn


class _Learner(NamedTuple):
    weights: Weights
    opt_state: optax.OptState
    scale: Float[Array, ""]  # the unit of the network's values
    games: _Game


class PPO:
    def __init__(self, policy: SmallPolicy, draw_lineup: DrawLineup, meets_itself: bool, steps: int) -> None:
        """If it `meets_itself`, the network plays the seats that the lineup gives to no bot."""
        self.policy = policy
        self.rules = policy.game.rules
        self.draw_lineup = draw_lineup
        self.meets_itself = meets_itself
        self.steps = steps
        rate = optax.linear_schedule(LEARNING_RATE, 0, steps * UPDATES)
        self.optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rate))

    def train(self, key: PRNGKeyArray) -> tuple[Weights, Float[Array, "steps"]]:
        """The weights, and each step's mean reward in the games that ended."""
        for_weights, for_games, for_steps = jax.random.split(key, 3)
        weights = self.policy.init(for_weights)
        games = jax.vmap(partial(self._deal, weights))(jax.random.split(for_games, GAMES))
        start = _Learner(weights, self.optimizer.init(weights), jnp.float32(1), games)
        entropy_weights = jnp.geomspace(*ENTROPY_WEIGHTS, self.steps)
        end, rewards = jax.lax.scan(self._step, start, (jax.random.split(for_steps, self.steps), entropy_weights))
        return end.weights, rewards

    def _step(self, learner: _Learner, given: tuple[PRNGKeyArray, Array]) -> tuple[_Learner, Array]:
        key, entropy_weight = given
        weights, opt_state, scale, games = learner
        play = jax.vmap(partial(self._turn, weights))
        games, played = jax.lax.scan(play, games, seeds.keys(key, TURNS, GAMES))
        turns, totals = played
        last = jax.vmap(lambda game: self.policy.judge(weights, self._look(game)).value)(games)
        advantages = generalised_advantages(turns.reward, scale * turns.value, turns.ended, scale * last)
        returns = advantages + scale * turns.value
        advantages /= advantages.std(where=turns.asked) + EPSILON
        scale += SCALE_RATE * (jnp.sqrt((returns**2).mean()) + EPSILON - scale)

        def update(
            carry: tuple[Weights, optax.OptState], share: tuple[_Turn, Array, Array]
        ) -> tuple[tuple[Weights, optax.OptState], None]:
            weights, opt_state = carry
            losses = jax.vmap(self._loss, (None, None, 0, 0, 0))
            gradient = jax.grad(lambda weights: losses(weights, entropy_weight, *share).mean())(weights)
            changes, opt_state = self.optimizer.update(gradient, opt_state)
            return (optax.apply_updates(weights, changes), opt_state), None

        def shares(x: Array) -> Array:
            return x.reshape(UPDATES, TURNS * GAMES // UPDATES, *x.shape[2:])

        batch = jax.tree.map(shares, (turns, advantages, returns / scale))
        weights, opt_state = jax.lax.scan(update, (weights, opt_state), batch)[0]
        return _Learner(weights, opt_state, scale, games), totals.mean(where=turns.ended)

    def _loss(self, weights: Weights, entropy_weight: Array, turn: _Turn, advantage: Array, target: Array) -> Array:
        logprobs, value = self.policy.judge(weights, turn.sight)
        ratio = jnp.exp(logprobs[turn.move] - turn.logprob)
        gain = jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - CLIP, 1 + CLIP) * advantage)
        entropy = -(jnp.exp(logprobs) * logprobs).sum(where=turn.sight.moves.legal)
        return jnp.where(turn.asked, VALUE_WEIGHT * (value - target) ** 2 - gain - entropy_weight * entropy, 0)

    def _turn(self, weights: Weights, game: _Game, key: PRNGKeyArray) -> tuple[_Game, tuple[_Turn, Array]]:
        """One decision and the others' moves after it, and the seat's total so far. An ended game is dealt again."""
        for_move, for_others, for_deal = jax.random.split(key, 3)
        sight = self._look(game)
        logprobs, value = self.policy.judge(weights, sight)
        move = small_policy.drawn(logprobs, for_move)
        after = self._play_on(weights, game, for_others, self.policy.moves.action(sight.moves, move))
        total = after.match.earned[game.seat]
        ended = self.rules.done(after.match.state)
        asked = ~self.rules.done(game.match.state)
        turn = _Turn(sight, move, logprobs[move], value, total - game.match.earned[game.seat], ended, asked)
        return select(ended, self._deal(weights, for_deal), after), (turn, total)

    def _look(self, game: _Game) -> Sight:
        return self.policy.look(self.rules.observe(game.match.state, game.seat))

    def _deal(self, weights: Weights, key: PRNGKeyArray) -> _Game:
        for_start, for_lineup, for_others = jax.random.split(key, 3)
        match = gameplay.new_match(self.policy.game, for_start)._replace(said=None)  # type: ignore[arg-type]
        return self._play_on(weights, _Game(match, self.draw_lineup(for_lineup).seat, for_lineup), for_others)

    def _play_on(self, weights: Weights, game: _Game, key: PRNGKeyArray, first: Action = None) -> _Game:
        """Until the seat is due again."""
        others = partial(self._other, weights, self.draw_lineup(game.deal))
        idle = self.rules.bots["random"]  # it is asked only while the seat is not due
        return game._replace(match=gameplay.play_on(self.rules, others, game.match, game.seat, idle, key, 0, first))

    def _other(self, weights: Weights, lineup: Lineup, observation: Observation, key: PRNGKeyArray) -> Action:
        scripted = lineup.opponent(observation, key)
        if not self.meets_itself:
            return scripted
        return select(lineup.scripted[observation.seat], scripted, self.policy.bot(weights)(observation, key))


def generalised_advantages(
    rewards: Float[Array, "T G"], values: Float[Array, "T G"], ended: Bool[Array, "T G"], last: Float[Array, "G"]
) -> Float[Array, "T G"]:
    """A_t = r_t + V_(t+1) - V_t + lambda A_(t+1), where nothing follows the end of a game. `last` is V_T."""
    surprises = rewards + ~ended * jnp.concatenate([values[1:], last[None]]) - values

    def back(later: Array, turn: tuple[Array, Array]) -> tuple[Array, Array]:
        surprise, over = turn
        advantage = surprise + TRACE_DECAY * ~over * later
        return advantage, advantage

    return jax.lax.scan(back, jnp.zeros_like(last), (surprises, ended), reverse=True)[1]

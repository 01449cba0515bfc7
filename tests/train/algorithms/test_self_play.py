"""Games in which several seats are the model's, and what is learnt from them."""

import json
from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jaxrl_games
from eval.exploitability import GameTree
from jaxrl_games.games import gameplay, registry
from jaxrl_games.games.boardroom import COMPANIES
from jaxrl_games.policies.checkpoints import Checkpoints
from jaxrl_games.policies.game_generator import Views
from jaxrl_games.policies.players import ModelPlayer
from jaxrl_games.rollouts import episodes
from jaxrl_games.rollouts.setup import Seated
from jaxrl_games.runtime import seeds
from jaxrl_games.runtime.trees import unstack
from tests import plain, tiny, training
from tests.scripts import Script, rollouts
from tests.training import metrics
from train.algorithms import advantages, opponent_pool
from train.recipe import Stage
from train.stages import prepare

KUHN = jaxrl_games.make("kuhn")
STAGE = Stage(game="kuhn", system_prompt="Play.", opponents="self", seat="all", grouping="episode", groups=64,
              group_size=4, beta=0.0, exploration=0.0, form_weight=0.0)  # fmt: skip


def by_table(table, observation, key):
    return jnp.int32(jax.random.bernoulli(key, table[observation.situation, observation.card]))


TABULAR = Script(KUHN, {"action": "check"}, {"action": "bet"}, choose=by_table)


def cosine(one, other):
    one, other = ravel_pytree(one)[0], ravel_pytree(other)[0]
    return float(one @ other / jnp.linalg.norm(one) / jnp.linalg.norm(other))


def own_slopes(tree, strategy):
    """How the chance at each decision changes the value of the seat that makes it."""
    return jax.jacobian(tree.values)(strategy)[tree.seats, np.arange(len(strategy))]


@pytest.fixture(scope="module")
def tree():
    return GameTree(KUHN.rules)


@pytest.fixture(scope="module")
def advantage_totals(tree):
    """Given a strategy: each decision's two actions' summed advantages, over many groups of self-play."""
    at = jax.vmap(lambda view: view.situation)(tree.observations), tree.observations.card
    made = rollouts(TABULAR, 50_000, 2, "self")

    @jax.jit
    def totals(strategy):
        batch = episodes.play(made, None, jnp.zeros((4, 3)).at[at].set(strategy), jax.random.key(0))
        views = batch.trees[0]
        place = jax.vmap(jax.vmap(lambda view: view.situation))(views), views.card, batch.samples.tokens
        compared = {how: advantages.by_seat(batch, batch.terms["game"], 2, how)[0] for how in ("stakes", "group")}
        return jax.tree.map(lambda x: jnp.zeros((4, 3, 2)).at[place].add(x.reshape(len(x), -1))[at], compared)

    return totals


@pytest.mark.slow
def test_the_expected_gradient_of_a_table_is_the_exact_one_which_scaling_each_group_misses(tree, advantage_totals):
    chances = jnp.float32(np.random.default_rng(0).uniform(0.2, 0.8, 12))
    slopes = {how: each[:, 1] / chances - each[:, 0] / (1 - chances) for how, each in advantage_totals(chances).items()}
    exact = own_slopes(tree, chances)
    assert cosine(slopes["stakes"], exact) > 0.997 and cosine(slopes["group"], exact) < 0.98


@pytest.mark.slow
def test_the_trainers_expected_gradient_is_the_exact_policy_gradient(base, tree, advantage_totals):
    """The gradient is linear in the advantages, so one reply can carry those of all the replies like it."""
    prepared = prepare.prepare(replace(STAGE, groups=12, group_size=12), base, seed=0)
    trainer, backbone = prepared.trainer, base.backbone
    adapter, generator = tiny.trained(prepared.start, scale=0.02), trainer.collector.generator
    matches = jax.vmap(lambda state: gameplay.at_state(KUHN, state))(tree.states)

    @jax.jit
    def answered(adapter):
        views = Views(tree.observations, matches.said, jnp.ones(12, bool))
        spoken = generator.generate(
            backbone, adapter, generator.prompts(views, seeds.keys(jax.random.key(0), 12, 12)), 1.0
        )
        games, replies = Seated(matches, jnp.asarray(tree.seats), None), generator.read(spoken)
        wave = trainer.collector.setup.wave(games, spoken, replies, {"game": jnp.zeros(144)}, jnp.zeros(144, int))
        return spoken, replies, unstack(wave, None)

    spoken, replies, batch = answered(adapter)
    actions = np.asarray(replies.picks["action"]).reshape(12, 12) % 2
    firsts = replace(spoken.tree, replies=spoken.tree.replies[:, :1], reply_lengths=spoken.tree.reply_lengths[:, :1])

    def strategy(adapter):
        logits, samples = plain.reply_logits(backbone, adapter, firsts), jax.tree.map(lambda x: x[::12], spoken.samples)
        chance = jnp.exp(plain.masked_logprobs(logits, samples, trainer.objective.writable, 1.0).sum(-1))
        return jnp.where(actions[:, 0], chance, 1 - chance)

    chances, pull_back = jax.vjp(jax.jit(strategy), adapter)
    player = ModelPlayer(generator, replace(base, adapter=adapter), 1.0)
    np.testing.assert_allclose(tree.strategy(KUHN, player), chances, atol=1e-5)

    alike = (actions[:, :, None] == actions[:, None]).sum(-1)
    shares = np.take_along_axis(np.asarray(advantage_totals(chances)["stakes"]), actions, 1) / alike

    @jax.jit
    def ascent(batch):
        credit = jnp.float32(shares / np.abs(shares).max())[None]
        return -ravel_pytree(training.gradient(trainer.objective, backbone, None, adapter, batch, credit)[0])[0]

    assert (alike < 12).all() and cosine(ascent(batch), pull_back(own_slopes(tree, chances))) > 0.99


@pytest.mark.slow(but=["kuhn"])
@pytest.mark.parametrize("name", [name for name in registry.TEXTS if registry.make(name).seats > 1])
def test_what_a_seat_gets_for_being_that_seat_teaches_nothing(name):
    """Pitfall 30: add a different constant to each seat's rewards, and no advantage changes."""
    if name == "diplomacy":
        game, moves = jaxrl_games.make(name, years=1, press=False), ["A MAR - SPA", "A BUD - SER", "A CON - BUL"]
        replies = [{"orders": moves[:count]} for count in (1, 3)]
    else:
        game, path = jaxrl_games.make(name), "action_type" if name == "boardroom" else "action"
        replies = [{path: option} for option in game.form.fields[path].options]
    script = Script(game, *replies, choose=lambda _, view, key: jax.random.randint(key, (), 0, len(replies)))
    made = rollouts(script, 8, 4, "self", seat=None)
    batch = jax.jit(lambda key: episodes.play(made, None, None, key))(jax.random.key(0))
    compare = jax.jit(lambda rewards: advantages.by_seat(batch, rewards, game.rules.num_players, "unscaled")[0])
    spoke = (jax.nn.one_hot(batch.seats, game.rules.num_players) * batch.live[..., None]).any(0)
    kept = batch.live & spoke.all((1, 2))[:, None]  # groups in which every seat had a turn in every game
    plain_, tilted = (compare(batch.terms["game"] + bonus * batch.seats)[kept] for bonus in (0, 7))
    assert set(batch.seats[kept].tolist()) == set(range(game.rules.num_players)) and plain_.any()
    np.testing.assert_allclose(plain_, tilted, atol=1e-4)


def test_each_seat_is_played_as_it_was_cast_and_only_the_policy_is_trained():
    """The policy always bets, the pool never, and the bot with a king alone."""
    made = rollouts(TABULAR, 3000, 1, "self, pool, pool, bot:honest")
    batch = jax.jit(lambda key: episodes.play(made, None, jnp.ones((4, 3)), key, None, jnp.zeros((4, 3))))(
        jax.random.key(0)
    )
    rewards, itself = batch.terms["game"][..., 0], batch.live[1, :, 0]
    assert itself.mean() == pytest.approx(1 / 4, abs=0.03) and batch.live[0].all() and not batch.live[2:].any()
    np.testing.assert_array_equal(rewards[1, itself], -rewards[0, itself])
    assert set(rewards[0, itself].tolist()) == {-2, 2} and set(rewards[0, ~itself].tolist()) == {-2, 1}
    assert (rewards[0, ~itself] == -2).mean() == pytest.approx(1 / 3 * 1 / 3, abs=0.02)


def test_seats_that_move_at_once_read_each_others_words_only_on_the_next_turn():
    game = jaxrl_games.make("boardroom", turns=2)
    mail = {"action_type": "HOLD", "private_emails": [{"to": COMPANIES[6], "text": "Hello"}]}
    made = rollouts(Script(game, mail), 1, 1, "self", {"3": "bot:hold"})
    batch = jax.jit(lambda key: episodes.play(made, None, None, key))(jax.random.key(0))
    assert batch.seats[batch.live].tolist() == [0, 1, 2, 4, 5, 6] * 2
    assert batch.turns[batch.live].tolist() == [0] * 6 + [1] * 6
    assert batch.terms["length"][batch.live].tolist() == [-2] * 6 + [-1] * 6
    written = batch.trees[1].texts["private_emails.0.text"].filled[:12, 0]
    assert not written[:6].any() and (written[6:] == (np.arange(7) != 3)).all()


@pytest.mark.slow
def test_in_self_play_a_models_emails_and_releases_reach_the_others_prompts(base):
    stage = Stage(opponents="self", grouping="episode", groups=1, group_size=2, temperature=2.0,
                  game_options={"turns": 2, "message_tokens": 3})  # fmt: skip
    prepared = prepare.prepare(stage, base, seed=0)
    trainer, batch = prepared.trainer, training.first_batch(prepared)
    samples = {(each["sample"], each["turn"], each["seat"]): each for each in trainer.samples(batch)}
    delivered = quoted = 0
    for (sample, _, seat), each in ((key, each) for key, each in samples.items() if key[1] == 0):
        assert "Email" not in each["prompt"]
        reply, later = json.loads(each["reply"]), [samples[sample, 1, other]["prompt"] for other in range(7)]
        for email in (email for email in reply["private_emails"] if email["text"].strip()):
            line, delivered = f'\nEmail from {COMPANIES[seat]} "{email["text"]}"', delivered + 1
            assert [name for name, text in zip(COMPANIES, later, strict=True) if line in text] == [email["to"]]
        if (release := reply["press_release"]) and release["claim"].strip() and release["marked_truthful"]:
            quoted += 1
            assert all(f'"{release["claim"]}"\n' in text for text in later)
    assert delivered and quoted


def test_the_pool_holds_the_latest_copies_and_draws_only_those_that_exist():
    stage = Stage(pool_size=3, pool_every=2)
    copies, drawn = opponent_pool.begin(stage, {"w": jnp.float32(0)}), []
    for steps in range(1, 9):
        copies = opponent_pool.updated(stage, copies, steps, {"w": jnp.float32(steps)})
        draws = jax.vmap(lambda key, c=copies, s=steps: opponent_pool.drawn(stage, c, s, key))(
            seeds.keys(jax.random.key(0), 40)
        )
        drawn.append(sorted(set(draws["w"].tolist())))
    assert drawn == [[0], [0, 2], [0, 2], [0, 2, 4], [0, 2, 4], [2, 4, 6], [2, 4, 6], [4, 6, 8]]


@pytest.mark.slow
def test_a_run_against_its_pool_resumes_bit_for_bit_and_compiles_once(base, tmp_path):
    """Pitfalls 13 and 24."""
    stage = replace(STAGE, opponents="self,pool,bot:nash", groups=4, steps=6, pool_size=2, pool_every=2, save_every=2,
                    learning_rate=1e-2, validation_batches=1, validation_games=0, best_by="exploitability")  # fmt: skip
    prepared = prepare.prepare(stage, base, seed=0)
    trainer, whole, broken = prepared.trainer, tmp_path / "whole", tmp_path / "broken"
    for run, stop in ((whole, 6), (broken, 3), (broken, 6)):
        training.run([prepared], run, stop)
    adapter, saved = prepared.start, [training.saved(prepared, run, 6) for run in (whole, broken)]
    chex.assert_trees_all_equal(*saved)
    assert (
        metrics(whole) == metrics(broken)
        and trainer.collector.program._cache_size() == trainer.update._cache_size() == 1
    )
    older, newer = (unstack(saved[0][1].progress.pool, place) for place in (0, 1))
    chex.assert_trees_all_equal(newer, saved[0][0])
    assert all((older[path] != newer[path]).any() and (older[path] != adapter[path]).any() for path in adapter)
    best = min(metrics(whole)[1::2], key=lambda row: row["validation/exploitability"])
    assert Checkpoints(whole).find("best") == best["step"]

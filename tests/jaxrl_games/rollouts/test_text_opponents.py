import json
from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import pytest

import jaxrl_games
from jaxrl_games.policies.players import Moves
from jaxrl_games.rollouts import episodes
from jaxrl_games.text import parsing, retokenize
from jaxrl_games.text.retokenize import ReplyFormat, Words
from tests import tiny, training
from tests.endpoint import completion, serving
from tests.scripts import Script, rollouts
from train.recipe import Stage
from train.stages import checks, prepare


@pytest.mark.slow
def test_a_rival_on_the_host_and_one_on_the_device_make_the_same_batch():
    """The policy and its rival each bet with odds of their own, by the keys that they are given."""
    game, key, own, rival = jaxrl_games.make("kuhn"), jax.random.key(0), jnp.float32(0.3), jnp.float32(0.6)
    script = Script(
        game,
        {"action": "check"},
        {"action": "bet"},
        choose=lambda odds, _, key: jnp.int32(jax.random.bernoulli(key, odds)),
    )
    made = rollouts(script, 16, 4, "pool,pool,self,bot:nash", seat=None)

    def on_the_host(matches, seats, keys, asked):
        replies = script.read(script.generate(None, rival, ((seats, None, asked), keys[:, None])))
        return Moves(jax.vmap(game.to_action)(replies), replies, None, None, None), None

    on_device = jax.jit(lambda: episodes.play(made, None, own, key, None, rival))()
    chex.assert_trees_all_equal(episodes.play(made, None, own, key, None, on_the_host), on_device)
    assert len(set(on_device.terms["game"][on_device.live].tolist())) == 4


@pytest.mark.slow
def test_a_model_learns_against_an_endpoint_that_reads_its_words(base):
    def answer(request, _):
        return completion({"message": "No", "action": "final", "price": 399})

    with serving(answer) as (name, log):
        stage = Stage(game="haggle", game_options={"message_tokens": 3}, opponents=name, grouping="episode", groups=1,
                      group_size=24, temperature=4.0, beta=0.0, rewards={"game": 1.0, "length": 0.1})  # fmt: skip
        prepared = prepare.prepare(stage, base, seed=0)
        adapter, _, metrics, batch = training.first_step(prepared)
    samples, heard = (
        list(prepared.trainer.samples(batch)),
        [request["messages"][1]["content"] for request in log.requests],
    )
    later = [each for each in samples if each["turn"]]
    assert later and all('Seller "No"' in each["prompt"] and "final" in each["prompt"] for each in later)
    for each in later:
        (before,) = (one for one in samples if (one["sample"], one["turn"] + 1) == (each["sample"], each["turn"]))
        reply = json.loads(before["reply"])
        assert any(reply["message"].split() == text.split('"')[1].split() for text in heard if '"' in text)
    assert {each["seat"] for each in samples} == {0} and metrics["grad_norm"] > 0
    assert any((adapter[path] != prepared.start[path]).any() for path in adapter)


def test_a_message_crosses_tokenizers_and_forms_as_text(base):
    buyer, words = jaxrl_games.make("haggle", message_tokens=12), Words()
    seller, written = buyer.for_seat(1), json.dumps({"message": "We grew THINK", "action": "final", "price": 7})
    reply = parsing.to_reply(seller.form, seller.parse(written), words.message_ids)
    heard = retokenize.translated(reply, ReplyFormat(seller.form, words), ReplyFormat(buyer.form, base.vocabulary))
    tokens, length, *_ = heard.texts["message"]
    assert tiny.tokenizer().decode(tokens[:length]) == "We grew " and heard.picks["action"] == -1


@pytest.mark.parametrize(
    ("changes", "named"),
    [({"opponents": "self"}, "two sides"), ({"opponents": "nano", "grouping": "fork"}, "episode"),
     ({"opponents": "nano,a/b"}, "one other policy"), ({"opponents": "slef"}, "slef"), ({"seat": 1}, "--opponents")],
)  # fmt: skip
def test_a_seating_that_cannot_work_is_refused(changes, named):
    with pytest.raises(jaxrl_games.UsageError, match=named):
        checks.checked(replace(Stage(game="haggle", grouping="episode"), **changes))

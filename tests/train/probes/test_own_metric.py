"""Cases from records, in which many come from each game."""

from collections import Counter

import numpy as np
import pytest

from jaxrl_games.data import building, feeds, lessons, sources
from tests.hanabi import exports
from tests.jaxrl_games.data.test_data import GAME, built, jsonl
from train.probes import own_metric
from train.recipe import Stage
from train.stages import prepare


@pytest.mark.slow
def test_stored_positions_say_which_of_them_share_a_game(tmp_path):
    data = built(tmp_path, [record for record, _ in exports(60)])
    feed = feeds.Stored(GAME, data, seed=3)
    batches = [feed.batch("test", index, 20) for index in range(2)]
    decks = np.concatenate([batch.state.deck for batch in batches])
    games = feed.games("test", 40)
    assert 1 < len(set(games)) < 10
    np.testing.assert_array_equal(games[:, None] == games, (decks[:, None] == decks).all(-1))


@pytest.mark.slow
def test_each_reply_is_a_case_and_those_of_one_chat_share_a_game(tmp_path, base):
    def chat(number):
        turns = [("user", f"Say {number}."), ("assistant", "No."), ("user", "Please."), ("assistant", "Not today.")]
        return {"messages": [{"role": role, "content": text} for role, text in turns]}

    source = sources.Recorded(None, [jsonl(tmp_path / "chats.jsonl", map(chat, range(100)))])
    data = building.build(source, tmp_path / "set", None, {})
    count = data.summary.examples["test"]
    stage = Stage(kind="sft", game="kuhn", data="chats", batch_size=count, validation_games=0)
    prepared = prepare.prepare(stage, base, 0, [data])
    assert isinstance(prepared.trainer.lessons, lessons.Chats)
    measured = own_metric.measure(prepared, data, prepared.start, 1000)
    assert len(measured.values) == count and set(Counter(measured.games).values()) == {2}
    tokens = prepared.trainer.lessons.batch("test", 0).reply_lengths[:, 0]
    assert all(len(set(tokens[measured.games == game].tolist())) == 2 for game in measured.games)
    loss = prepared.trainer.loss(prepared.start, "test", 0)
    assert -np.average(measured.values, weights=tokens) == pytest.approx(loss)

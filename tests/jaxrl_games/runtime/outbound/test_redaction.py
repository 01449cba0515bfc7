import json
import random
import string
from pathlib import Path

import pytest

from jaxrl_games import UsageError
from jaxrl_games.runtime.outbound.redaction import WITHHELD, check_given, public, public_config, public_text


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("model", "/home/ann/models/small", "./small"),
        ("model", "~/models/small/", "./small"),
        ("model", "../runs/first@best", "./first@best"),
        ("model", "C:\\Users\\ann\\small", "./small"),
        ("model", Path("/home/ann/my models/small"), "./small"),
        ("model", str(Path.home()), "./"),
        ("model", "gs://anns-bucket/run", WITHHELD),
        ("model", "google/gemma-4-E2B-it", "google/gemma-4-E2B-it"),
        ("data", "clients/chats.jsonl", "./chats.jsonl"),
        ("data", "bot:nash", "bot:nash"),
        ("game", "/home/ann/own.py:Game", "own.py:Game"),
        ("game", "openenv:shop=http://10.0.0.7:8000", "openenv:shop"),
        ("rewards", {"game": 1.0, "mine/own.py:key": 2}, {"game": 1.0, "own.py:key": 2}),
        ("opponents", "bot:random,runs-of-ann/first", "bot:random,./first"),
        ("opponents", "openai:/home/ann/m@https://host/account/v1", f"openai:./m@{WITHHELD}"),
        ("lineup", {"1": "self,/home/ann/first"}, {"1": "self,./first"}),
        ("apiKey", 12345, WITHHELD),
        ("auth", {"user": "ann"}, WITHHELD),
        ("pass_rate", {"mean": 0.5}, {"mean": 0.5}),
        ("validation/games/reward", 0.5, 0.5),
        ("thinking_tokens", 8, 8),
    ],
    ids=repr,
)
def test_names_lose_their_folders_and_addresses(key, value, expected):
    assert public({"stages": [{key: value}]}) == {"stages": [{key: expected}]}


def test_of_an_outside_games_options_only_small_numbers_and_switches_are_kept():
    harmless = {"rounds": 3, "noise": 0.5, "hard": True, "sizes": [2, 3]}
    others = {"who": "ann", "account": 4111111111, "pin": 1234, "headers": {"x": 1}, "words": [1, "a"]}
    shown = public({"game": "own.py:Game", "game_options": harmless | others})["game_options"]
    assert shown == harmless | dict.fromkeys(others, WITHHELD)
    with pytest.raises(UsageError, match="--game-options who=VALUE account=VALUE"):
        check_given(shown)


@pytest.mark.parametrize(("game", "options"), [("poker", {"variant": "leduc"}), ("openenv:", {"action": "move"})])
def test_options_whose_meaning_is_known_are_kept(game, options):
    assert public({"game": game, "game_options": options})["game_options"] == options


def test_text_loses_paths_logins_queries_and_quoted_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_API_KEY", "k3y-of-the-judge")
    settings = {"game": "own.py:Game", "game_options": {"code": "x7-91ab", "password": "swordfish", "mode": "classic"}}
    text = f"Play classic. Read {tmp_path}/a.txt, ~/b.txt and https://ann:pw@host/v1?k=1 with x7-91ab or swordfish."
    assert public_text(f"{text} k3y-of-the-judge", settings).replace(WITHHELD, "_") == (
        "Play classic. Read _, _ and https://_@host/v1?_ with _ or _. _"
    )


def test_a_games_own_slashes_are_kept():
    text = 'Say /fold or /call/raise. F SPA/NC - MAO, 1/2/3, and/or </think>. See https://example.org/rules. {"a": "/"}'
    assert public({"system_prompt": text}) == {"system_prompt": text}


def test_a_name_that_equals_a_withheld_option_is_kept():
    stage = {"game": "own.py:Game", "game_options": {"judge": "Qwen/Qwen3-8B"}}
    assert public({"model": "Qwen/Qwen3-8B", "stages": [stage]})["model"] == "Qwen/Qwen3-8B"


def test_a_models_config_loses_only_its_origin(tmp_path):
    own = {"eos_token": "/", "num_key_value_heads": 2, "added": {"3": {"content": f"{tmp_path}/a"}}}
    origin = {"_name_or_path": "small", "vocab_file": "models/small/vocab", "token": "abc", "note": f"in {tmp_path}/a"}
    assert public_config(own | origin | {"text_config": own | origin}) == own | {"text_config": own}


def test_no_secret_survives_under_any_option_name_or_nesting():
    draw = random.Random(0)
    for _ in range(300):
        name, secret = ("".join(draw.choices(string.ascii_letters + string.digits, k=k)) + "7" for k in (5, 12))
        value = secret
        for _ in range(draw.randrange(3)):
            value = draw.choice([[1, value], {name: value}])
        stage = {"game": draw.choice(["a.py:A", "textarena:A-v0", "openenv:"]), "game_options": {name: value}}
        settings = {"stages": [{"system_prompt": f"Use{secret}.", "mix": [stage]}]}
        shown = public(settings)
        assert secret not in json.dumps(shown) and secret in json.dumps(settings)
        assert public(shown) == shown


def test_a_path_with_spaces_is_withheld_whole(tmp_path):
    (folder := tmp_path / "My Projects" / "new game (2)").mkdir(parents=True)
    text = public_text(f"The words are in {folder}, and in {folder.parent}. Play well.")
    assert text == "The words are in <withheld>, and in <withheld>. Play well."

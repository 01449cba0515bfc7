"""The first steps of a game's recipe, beside TRL on the same model, prompts and batch. Each has its own process."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxrl_games import games, matchplay, seeds, templates
from jaxrl_games.errors import UsageError


def measure(game: str, model: str | None, platform: str, repeats: int, peer: str | None) -> Iterator[dict[str, Any]]:
    if peer:
        _check_peer(peer)
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch) / "run"
        flags = ["--game", game, "--platform", platform, "--out", str(run), "--stop-after", str(repeats + 1)]
        flags += ["--kind", "grpo", "--eval-episodes", "0", *(["--model", model] if model else [])]
        # An empty cache, so that the first step pays for compiling.
        _call([sys.executable, "-P", "-m", "train", *flags], JAX_COMPILATION_CACHE_DIR=f"{scratch}/cache")
        first, *steps = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        row: dict[str, Any] = {"name": f"{game} decisions trained on", "unit": "decisions/s"} | _summary(
            steps, "ours", ""
        )
        row["compile_seconds"] = max(first["seconds"] - statistics.median(step["seconds"] for step in steps), 0)
        if peer:
            job = Path(scratch) / "job.json"
            job.write_text(json.dumps(_job(tomllib.loads((run / "recipe.toml").read_text()), platform, repeats + 1)))
            _call([peer, "-P", str(Path(__file__).with_name("trl_peer.py")), str(job), f"{scratch}/peer.json"])
            result = json.loads(Path(scratch, "peer.json").read_text())
            row |= {"peer_name": result["name"]} | _summary(result["steps"][1:], "peer", "peer_")
            row["ratio"] = row["ours"] / row["peer"]
        yield row


def _summary(steps: list[dict[str, Any]], name: str, prefix: str) -> dict[str, Any]:
    rates = [step["decisions"] / step["seconds"] for step in steps]
    return {
        name: statistics.median(rates),
        f"{prefix}low": min(rates),
        f"{prefix}high": max(rates),
        f"{prefix}reply_tokens": statistics.mean(step["completion_length"] for step in steps),
    }


def _job(recipe: dict[str, Any], platform: str, steps: int) -> dict[str, Any]:
    stage = recipe["stages"][0]
    game = games.configure(stage["game"], stage["game_options"], stage["system_prompt"])
    views = matchplay.random_views(game, seeds.stream(0, "benchmark"), steps * stage["groups"])
    chats = [game.chat(templates.to_text(game.prompt(*view, False), str)) for view in views]
    stage["free_tokens"] = stage["free_tokens"] or game.free_tokens
    return {**recipe, **stage, "steps": steps, "chats": chats, "platform": platform}


def _check_peer(python: str) -> None:
    probe = "import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, ['trl', 'peft'])))"
    try:
        subprocess.run([python, "-P", "-c", probe], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        raise UsageError(
            f"{python} has no trl and peft. Run `make .venv-peers/ready`, and add --peer-python .venv-peers/bin/python."
        ) from None


def _call(command: list[str], **environment: str) -> None:
    """The child has reported its own error, if any."""
    if status := subprocess.run(command, stdout=sys.stderr, env=os.environ | environment, check=False).returncode:
        sys.exit(status)

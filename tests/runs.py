"""Run folders made without training: the start of a real run, and a checkpoint with noise in place of learning."""

from dataclasses import replace

from jaxrl_games.policies.checkpoints import Checkpoints
from tests import tiny
from train.recipe import Recipe, Stage
from train.run import directory, init_policy

STAGE = Stage(game_options={"turns": 2, "message_tokens": 2}, free_tokens=8)


def recipe(model, **keys):
    return Recipe(**{"model": str(model), "lora_rank": 4, "lora_alpha": 6.0, "stages": (STAGE,)} | keys)


def fake(out, model, scale=0.05, **keys):
    """Returns the policy that the checkpoint holds."""
    made = recipe(model, **keys)
    policy = init_policy.begin(made)
    with directory.claim(out, made, "cpu"):
        init_policy.record(out, made, policy)
        adapter = tiny.trained(policy.adapter, scale=scale)
        Checkpoints(out, writable=True).save(3, 0.0, adapter=adapter)
    return replace(policy, adapter=adapter)

"""One step of the tiny model on each of several meshes. It needs a process of its own, with eight CPU devices.

python -m tests.platforms.meshes MODEL_FOLDER KIND OUT.pickle data,fsdp,tensor,wave_rows[:layout] ...
"""

import pickle
import sys
from dataclasses import replace
from pathlib import Path

import jax

from models import loading, sharding
from models.config import LoraConfig, Numerics
from tests import tiny, training
from train.recipe import Stage
from train.stages import prepare

COMMON = {"validation_games": 0, "max_grad_norm": 1e9, "playouts": 2, "micro_batch_tokens": 32}
STAGES = {
    "fork": Stage(game_options={"turns": 2, "message_tokens": 3}, groups=3, group_size=4, **COMMON),
    "episode": Stage(game="kuhn", opponents="self,pool", grouping="episode", groups=3, group_size=3, **COMMON),
    "sft": Stage(kind="sft", game="kuhn", data="bot:nash", batch_size=7, **COMMON),
}


def one_step(base, start, stage, shape, layout):
    backbone, _ = loading.load(base.source, base.backbone.lora, Numerics(layout=layout), mesh=sharding.mesh(shape))
    adapter = backbone.place(lambda parameter: start[parameter.path])
    prepared = prepare.prepare(stage, replace(base, backbone=backbone, adapter=adapter), seed=0)
    trainer, (adapter, state, metrics, batch) = prepared.trainer, training.first_step(prepared)
    trainer.step(adapter, state)
    return {
        "replies": [sample["reply"] for sample in trainer.samples(batch)],
        "tokens": jax.device_get(batch.replies if stage.kind == "sft" else batch.samples.tokens),
        "gradient": jax.device_get(jax.tree.map(lambda mean: 10 * mean, state.opt_state.optimiser[1][0].mu)),
        "metrics": jax.device_get(metrics),
        "compilations": trainer.update._cache_size(),
        "weights": sum(x.addressable_shards[0].data.nbytes for x in jax.tree.leaves(backbone)),
    }


if __name__ == "__main__":
    folder, kind, out, *cases = sys.argv[1:]
    model, found = tiny.load(folder, LoraConfig(rank=4, alpha=6.0)), {}
    trained = jax.device_get(tiny.trained(model.adapter))
    for case in cases:
        numbers, _, layout = case.partition(":")
        *sizes, rows = map(int, numbers.split(","))
        found[case] = one_step(
            model, trained, replace(STAGES[kind], wave_rows=rows), sharding.Shape(*sizes), layout or "auto"
        )
    Path(out).write_bytes(pickle.dumps(found))

"""A benchmark, not a test: a full-size Gemma 4 with random weights, through one Boardroom step. Linux only.

python -m tests.peers.full_size write CONFIG.json FOLDER
python -m tests.peers.full_size step FOLDER none|int8|nf4
"""

import json
import math
import shutil
import sys
import threading
import time
from pathlib import Path

import jax
import psutil

from models import sources
from tests import training
from tests.peers.vocabularies import FAMILIES, real_tokenizer
from train import recipe as recipes
from train.algorithms.protocols import Collected
from train.run import init_policy
from train.stages import prepare


def write(config, folder):
    """As the hub has it: one bfloat16 file, with towers and with the shared layers' unused tensors."""
    folder, source = Path(folder), sources.Seeded(config, sources.read_json(Path(config)))
    folder.mkdir()
    for index, layer in enumerate(source.config.layers):
        for name in ("k_proj", "v_proj", "k_norm") * (layer.kv_source is not None):
            own, lender = (f"{source.prefix}layers.{i}.self_attn.{name}.weight" for i in (index, layer.kv_source))
            source.shapes[own] = source.shapes[lender]
    source.shapes |= {f"model.{tower}_tower.weight": (768, 768) for tower in ("vision", "audio")}
    header, end = {}, 0
    for name, shape in source.shapes.items():
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end := end + 2 * math.prod(shape)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(rows.tobytes() for name in source.shapes for _, rows in source.slices(name))
    shutil.copyfile(config, folder / sources.CONFIG)
    (folder / sources.GENERATION).write_text(json.dumps({"eos_token_id": FAMILIES["gemma4"][3]}))
    real_tokenizer("gemma4", folder).save_pretrained(folder)


def step(folder, quantize):
    process, peak, clock = psutil.Process(), [0], [time.perf_counter(), time.process_time()]

    def watch():
        while True:
            memory = process.memory_info()
            peak[0] = max(peak[0], memory.rss - memory.shared)  # anonymous: not the mapped file
            time.sleep(0.01)

    def report(phase, result):
        jax.block_until_ready(result)
        now = [time.perf_counter(), time.process_time()]
        seconds = f"{now[0] - clock[0]:.0f} s ({now[1] - clock[1]:.0f} s of CPU)"
        print(f"{phase}: {seconds}, anonymous memory up to {peak[0] / 1e9:.2f} GB", flush=True)
        clock[:], peak[0] = now, 0
        return result

    threading.Thread(target=watch, daemon=True).start()
    recipe = recipes.load("boardroom", {"model": folder, "quantize": quantize, "dtype": "bfloat16", "groups": 1})
    policy = report("load", init_policy.begin(recipe))
    backbone = policy.backbone
    print(f"weights: {sum(x.nbytes for x in jax.tree.leaves(backbone)) / 1e9:.2f} GB", flush=True)
    prepared = prepare.prepare(recipe.stages[0], policy, recipe.seed)
    trainer, (adapter, state) = prepared.trainer, report("set up", training.begun(prepared))
    inputs = trainer.collector.on_device, backbone, adapter, state.progress, None
    collect = report("compile collect", trainer.collector.program.lower(*inputs).compile())
    batch, _, cache = report("collect", collect(*inputs))
    inputs = backbone, adapter, trainer.reference, state.opt_state, Collected(batch, state.progress, cache)
    update = report("compile update", trainer.update.lower(*inputs).compile())
    print({name: value.item() for name, value in report("update", update(*inputs))[2].items()})


if __name__ == "__main__":
    {"write": write, "step": step}[sys.argv[1]](*sys.argv[2:])

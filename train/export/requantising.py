"""Lines for a model card's snippet, which quantise a base model in PyTorch as `models.packing` did in training."""

from models.packing import NF4_BLOCK

# The 4-bit NormalFloat of QLoRA (Dettmers et al., 2023), appendix E.
NF4_LEVELS = (
    *(-1.0, -0.6961928, -0.5250731, -0.3949175, -0.2844414, -0.1847734, -0.09105, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.3379152, 0.4407098, 0.562617, 0.7229568, 1.0),
)
ROUNDING = {
    "nf4": [
        f"levels = torch.tensor({list(NF4_LEVELS)}, device=weight.device)",
        f"blocks = weight.reshape(-1, math.gcd(weight.shape[1], {NF4_BLOCK}))",
        "scale = blocks.abs().amax(1, keepdim=True).clamp(min=1e-30)",
        "nearest = torch.bucketize(blocks / scale, (levels[1:] + levels[:-1]) / 2)",
        "return (levels[nearest] * scale).reshape(weight.shape)",
    ],
    "int8": [  # with products, as XLA computes it: the largest weight of a row lies on a tie
        "scale = weight.abs().amax(1, keepdim=True).clamp(min=1e-30) * (1 / 127.5)",
        "return (weight * scale.reciprocal()).round().clamp(-128, 127) * scale",
    ],
}


def lines(quantize: str) -> list[str]:
    """They change `model` in place."""
    if quantize == "none":
        return []
    return [
        "",
        f"# The adapter was trained on {quantize} weights, and plays otherwise on the base as it is.",
        *(["import math"] if quantize == "nf4" else []),
        "import torch",
        "",
        "def quantised(weight):",
        *(f"    {line}" for line in ROUNDING[quantize]),
        "",
        "for module in model.get_decoder().layers.modules():",
        "    if isinstance(module, torch.nn.Linear):",
        "        module.weight.data.copy_(quantised(module.weight.data.float()))",
        "",
    ]

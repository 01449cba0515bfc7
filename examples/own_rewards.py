"""A reward term of each kind, for the game in own_game.py.

python -m train --game own_game.py:Game --model nano --rewards own_rewards.py:greed=3
"""

import json
from typing import Any

from jax import Array


def greed(state: Any, action: Array) -> Array:
    """On the device: the share of the pile that was taken."""
    return action / state.pile


def modesty(prompt: str, reply: str) -> float:
    """On the host, because it asks for text. A judge model would be called here."""
    return float(json.loads(reply)["take"] == 1)

"""Writing safetensors files."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file


def save(tensors: Mapping[str, np.ndarray], path: Path) -> None:
    """With the permissions of any new file. The library's own file is private, and a server could not read it."""
    path.touch()
    mode = path.stat().st_mode
    save_file(dict(tensors), path, metadata={"format": "pt"})
    if path.stat().st_mode != mode:  # a mounted drive may refuse even a change that changes nothing
        path.chmod(mode)

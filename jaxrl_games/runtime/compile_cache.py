"""JAX's cache of compiled programs."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

Rest = ParamSpec("Rest")
Entry = TypeVar("Entry")
LEAST_SECONDS = 0.2  # a program that compiles faster is not worth a file


def use(folder: str | None) -> None:
    """Keep programs in `folder`, or else where JAX's own setting says, or else in the user's cache."""
    import jax

    if folder:
        jax.config.update("jax_compilation_cache_dir", folder)
    elif jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(home / "jaxrl-games"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", LEAST_SECONDS)
    _replace_damaged_entries()


@cache
def _replace_damaged_entries() -> None:
    """A kill or a full disk can cut an entry short. JAX never overwrites one, and has no public way to drop it."""
    from jax._src import compilation_cache

    read = _dropping_damage(compilation_cache.get_executable_and_time)
    compilation_cache.get_executable_and_time = read  # type: ignore[assignment]


def _dropping_damage(
    read: Callable[Concatenate[str, Rest], Entry],
) -> Callable[Concatenate[str, Rest], Entry | tuple[None, None]]:
    import jax
    from etils import epath

    def read_or_drop(key: str, /, *args: Rest.args, **keywords: Rest.kwargs) -> Entry | tuple[None, None]:
        try:
            return read(key, *args, **keywords)
        except Exception:  # the decompressor and XLA each have errors of their own
            with suppress(OSError):
                epath.Path(jax.config.jax_compilation_cache_dir, f"{key}-cache").unlink()  # type: ignore[attr-defined]
            return None, None

    return read_or_drop

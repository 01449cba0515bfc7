"""Names as people type them: in another letter case, or with a hyphen for an underscore."""

from collections.abc import Iterable
from typing import Any, TypeVar

Value = TypeVar("Value")


def folded(name: str) -> str:
    return name.strip().lower().replace("-", "_")


class Known:
    """Some names, in their proper spelling."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {folded(name): name for name in names}

    def __call__(self, name: Value) -> Value | str:
        """The proper spelling of `name`. Anything that is not one of the names is left as it is."""
        return self._names.get(folded(name), name) if isinstance(name, str) else name

    def among(self, content: object) -> set[str]:
        """The names that are keys of `content`, if it is a table."""
        return set(map(self, content)).intersection(self._names.values()) if isinstance(content, dict) else set()

    def throughout(self, content: object) -> Any:
        """Decoded JSON or TOML with its keys respelt at every depth. Of two spellings, the proper one counts."""
        if isinstance(content, list):
            return list(map(self.throughout, content))
        if not isinstance(content, dict):
            return content
        return {key if self(key) in content else self(key): self.throughout(each) for key, each in content.items()}

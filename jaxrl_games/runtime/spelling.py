"""Names as people type them: in another letter case, or with a hyphen for an underscore."""

from collections.abc import Iterable
from typing import Any


def folded(name: str) -> str:
    return name.strip().lower().replace("-", "_")


class Known:
    """Some names, in their proper spelling."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {folded(name): name for name in names}

    def __call__(self, name: Any) -> Any:
        """Anything that is not one of them is left as it is."""
        return self._names.get(folded(name), name) if isinstance(name, str) else name

    def among(self, content: Any) -> set[str]:
        """Those that are keys of `content`, if it is a table."""
        return set(map(self, content)).intersection(self._names.values()) if isinstance(content, dict) else set()

    def throughout(self, content: Any) -> Any:
        """With the keys at every depth respelt. Where a table has the proper spelling too, that one counts."""
        if isinstance(content, list):
            return list(map(self.throughout, content))
        if not isinstance(content, dict):
            return content
        return {key if self(key) in content else self(key): self.throughout(each) for key, each in content.items()}

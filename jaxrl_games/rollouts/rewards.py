"""A user's own reward terms. A function is given what its parameters name, and runs on the host if any is text."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxrl_games.runtime import plugins
from jaxrl_games.runtime.errors import UsageError

ON_DEVICE = ("state", "seat", "observation", "action")
ON_HOST = ("prompt", "reply", "state", "seat")
BATCHED = dict(zip(("prompts", "replies", "states", "seats"), ON_HOST, strict=True))


@dataclass(frozen=True)
class Term:
    name: str
    function: Callable[..., Any]
    wants: tuple[str, ...]

    @classmethod
    def load(cls, name: str) -> "Term":
        function = plugins.load(name)
        parameters = [p for p in inspect.signature(function).parameters.values() if p.kind != p.VAR_KEYWORD]
        known = {*ON_DEVICE, *ON_HOST, *BATCHED}
        term = cls(
            plugins.label(name), function, tuple(p.name for p in parameters if p.name in known or p.default is p.empty)
        )
        offered = BATCHED if term.batched else ON_HOST if term.on_host else ON_DEVICE
        if unknown := [each for each in term.wants if each not in offered]:
            raise UsageError(
                f"The reward term {term.name} asks for {unknown[0]!r}.\n"
                f"A JAX function may take {', '.join(ON_DEVICE)}; "
                f"a Python one {', '.join(ON_HOST)}, or lists of those as {', '.join(BATCHED)}."
            )
        return term

    @property
    def batched(self) -> bool:
        return not BATCHED.keys().isdisjoint(self.wants)

    @property
    def on_host(self) -> bool:
        return self.batched or "prompt" in self.wants or "reply" in self.wants

    def traced(self, **given: Any) -> Float[Array, ""]:
        """For one reply."""
        with plugins.blamed(f"The reward term {self.name}"):
            value = jnp.asarray(self.function(**{name: given[name] for name in self.wants}), jnp.float32)
        if value.shape:
            raise UsageError(f"The reward term {self.name} must give one number, not an array of shape {value.shape}.")
        return value

    def hosted(self, cases: Sequence[Mapping[str, Any]]) -> np.ndarray:
        with plugins.blamed(f"The reward term {self.name}"):
            if self.batched:
                found = self.function(**{name: [case[BATCHED[name]] for case in cases] for name in self.wants})
            else:
                found = [self.function(**{name: case[name] for name in self.wants}) for case in cases]
            values = np.asarray(found, np.float32)
        if values.shape != (len(cases),):
            raise UsageError(
                f"The reward term {self.name} must give one number for each of {len(cases)} replies, "
                f"and gave the shape {values.shape}."
            )
        return values


def among(names: Sequence[str] | Mapping[str, Any]) -> tuple[Term, ...]:
    return tuple(Term.load(name) for name in names if plugins.code(name))


def completed(
    terms: Sequence[Term], values: dict[str, Any], live: Any, case: Callable[[tuple[int, ...]], dict[str, Any]]
) -> dict[str, Any]:
    """A batch's `values`, with those of the host's terms filled in from the `case` at each live place, and checked."""
    live, values = np.asarray(jax.device_get(live)), dict(values)
    cases = [case(tuple(at)) for at in np.argwhere(live).tolist()] if any(term.on_host for term in terms) else []
    for term in terms:
        found = term.hosted(cases) if term.on_host else np.asarray(values[term.name])[live]
        if not np.isfinite(found).all():
            raise UsageError(f"The reward term {term.name} gave {found[~np.isfinite(found)][0]}, and must be finite.")
        values[term.name] = np.zeros(live.shape, np.float32)
        values[term.name][live] = found
    return values

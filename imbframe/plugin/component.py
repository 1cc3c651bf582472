"""A named sampler, selector, classifier, codec or token provider, and how to make one."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from imbframe.errors import UserError, suggest

Factory = Callable[..., Any]


@dataclass(frozen=True)
class Component:
    """What a hook may return for a name, where a bare class is not enough.

    Attributes:
        factory: A class or function, or "module:name" to import it only when it is used.
        summary: One line for `plugins list`. By default, the first of the factory's docstring.
        defaults: Keyword arguments, which a user's parameters override.
        samples: Whether this classifier resamples for itself, so that it takes no sampler.
        parts: Parameters that take a classifier, or a list of them, which users give by name.
    """

    factory: Factory | str
    summary: str = ""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    samples: bool = False
    parts: tuple[str, ...] = ()

    def load(self) -> Factory:
        return pkgutil.resolve_name(self.factory) if isinstance(self.factory, str) else self.factory

    def describe(self) -> str:
        if self.summary:
            return self.summary
        try:
            factory = self.load()
        except Exception as error:  # a list of all components must not end at a broken one
            return f"Cannot be imported: {error}"
        return (inspect.getdoc(getattr(factory, "func", factory)) or "").partition("\n")[0]

    def parameters(self) -> dict[str, Any]:
        """Each parameter with its default, which is `inspect.Parameter.empty` if it has none."""
        named = {p.name: p.default for p in self._signature() if "VAR" not in p.kind.name}
        return named | dict(self.defaults)

    def build(self, name: str, chosen: Mapping[str, Any], offered: Mapping[str, Any]) -> Any:
        """Make one from the user's `chosen` parameters, and those `offered` that it has."""
        known = self.parameters()
        if not any(p.kind is p.VAR_KEYWORD for p in self._signature()):
            for key in sorted(chosen.keys() - known.keys()):
                raise UserError(f"{name} has no parameter {key!r}.{suggest(key, known)}")
        taken = {key: value for key, value in offered.items() if key in known}
        try:
            return self.load()(**{**self.defaults, **taken, **chosen})
        except (TypeError, ValueError) as error:
            raise UserError(f"{name} cannot be made with these parameters: {error}") from error

    def _signature(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.load()).parameters.values())

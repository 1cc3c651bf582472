"""Describes how to build a component: a sampler, a classifier, a codec and so on."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from imbframe.errors import UserError, suggest

Factory = Callable[..., Any]


@dataclass(frozen=True)
class Component:
    """A factory with its metadata, which a hook may return in place of a bare class.

    Attributes:
        factory: A class or function, or "module:name" to import it only when it is used.
        summary: One line for `plugins list`. By default, the first line of the factory's docstring.
        defaults: Keyword arguments, which a user's parameters override.
        samples: Whether this classifier does its own resampling, so that no sampler may precede it.
        parts: Parameters that take a classifier, or a list of them, which users give by name.
    """

    factory: Factory | str
    summary: str = ""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    samples: bool = False
    parts: tuple[str, ...] = ()

    def load(self) -> Factory:
        """Return the factory, importing it first if it was given as a string."""
        return pkgutil.resolve_name(self.factory) if isinstance(self.factory, str) else self.factory

    def describe(self) -> str:
        """Return the one-line summary, or the import error if the factory cannot be loaded."""
        if self.summary:
            return self.summary
        try:
            factory = self.load()
        except Exception as error:  # one broken component must not abort the listing
            return f"Cannot be imported: {error}"
        return (inspect.getdoc(getattr(factory, "func", factory)) or "").partition("\n")[0]

    def parameters(self) -> dict[str, Any]:
        """Map each parameter to its default, or to `inspect.Parameter.empty` if it has none."""
        named = {p.name: p.default for p in self._signature() if "VAR" not in p.kind.name}
        return named | dict(self.defaults)

    def build(self, name: str, chosen: Mapping[str, Any], offered: Mapping[str, Any]) -> Any:
        """Create an instance, which is called `name` in error messages.

        `chosen` holds the user's parameters, which must all exist. `offered` holds the engine's,
        which are passed only if the factory has them. The user's override the engine's, which
        override `defaults`.
        """
        known = self.parameters()
        if not any(p.kind is p.VAR_KEYWORD for p in self._signature()):
            for key in sorted(chosen.keys() - known.keys()):
                raise UserError(f"{name} has no parameter {key!r}.{suggest(key, known)}")
        accepted = {key: value for key, value in offered.items() if key in known}
        try:
            return self.load()(**{**self.defaults, **accepted, **chosen})
        except (TypeError, ValueError) as error:
            raise UserError(f"{name} cannot be made with these parameters: {error}") from error

    def _signature(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.load()).parameters.values())

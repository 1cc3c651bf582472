"""Which checks a component must pass, and how a failure is told."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from inspect import Parameter
from typing import Any

from imbframe.errors import UserError
from imbframe.methods.base.tags import takes_raw_features
from imbframe.plugin.conformance.checks import CHECKS
from imbframe.plugin.conformance.subject import Nonconformance, Subject
from imbframe.plugin.registry import BUILT_IN, Entry, Registry

_TO_BUILD = "Its factory must import, and make it from its defaults and the given parameters."


class Uncheckable(UserError):
    """A component cannot be made here, through no fault of its own."""


@dataclass(frozen=True)
class Case:
    """One check of one component."""

    component: str
    check: str
    _test: Callable[[], object]
    _remedy: str

    def __str__(self) -> str:
        return f"{self.component}:{self.check}"

    def run(self) -> None:
        """Raises `Nonconformance` if the component fails."""
        try:
            with warnings.catch_warnings(action="ignore"):  # these rows are meant to be awkward
                self._test()
        except Exception as error:
            seen = str(error) if isinstance(error, Nonconformance) else f"it raised {error!r}"
            seen = ", ".join([seen, *getattr(error, "__notes__", ())])
            message = f"{self.component} fails {self.check}: {seen}. {self._remedy}"
            raise Nonconformance(message) from error


def cases(
    name: str,
    parameters: Mapping[str, Mapping[str, Any]] | None = None,
    registry: Registry | None = None,
) -> list[Case]:
    """The cases of an installed plugin's components, or of the one component `name`.

    `parameters` are by component. It raises if the plugin did not load or a required parameter is
    missing, since pytest would pass over an empty list.

    >>> str(cases("logreg")[0])
    'logreg:shapes'
    """
    registry = registry or Registry()
    for problem in registry.problems_of(name):
        raise UserError(problem)
    return [
        case
        for entry in registry.select(name)
        for case in cases_of(entry, (parameters or {}).get(entry.name, {}))
    ]


def cases_of(entry: Entry, parameters: Mapping[str, Any]) -> list[Case]:
    subject = Subject(entry, parameters)
    try:
        _require_makeable(subject)
        made = subject.make()
    except Uncheckable:
        raise
    except Exception:
        return [Case(entry.name, "building", subject.make, _TO_BUILD)]
    roles = {subject.role(made), *(["mixed"] if takes_raw_features(made) else [])}
    return [
        Case(entry.name, check.name, partial(check.test, subject), check.remedy)
        for check in CHECKS
        if roles & set(check.roles)
    ]


def failures(cases: Iterable[Case]) -> Iterator[str]:
    for case in cases:
        try:
            case.run()
        except Nonconformance as failure:
            yield str(failure)


def _require_makeable(subject: Subject) -> None:
    try:
        defaults = subject.entry.component.parameters() | dict(subject.parameters)
    except ImportError as error:
        if subject.entry.source == BUILT_IN:  # it belongs to an extra
            raise Uncheckable(f"{subject.entry.name} is not installed: {error}") from error
        raise
    if missing := [key for key, value in defaults.items() if value is Parameter.empty]:
        raise Uncheckable(
            f"{subject.entry.name} needs {', '.join(missing)}: "
            "check it from pytest, with cases(name, parameters)."
        )

"""Selects the checks that apply to a component, and reports their failures."""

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

_BUILD_REMEDY = "Its factory must import, and accept its defaults and the given parameters."


class Uncheckable(UserError):
    """Raised when a component cannot be checked: it needs a parameter or an optional extra."""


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
        """Run the check, and raise `Nonconformance` if the component fails it."""
        try:
            with warnings.catch_warnings(action="ignore"):  # the data are edge cases on purpose
                self._test()
        except Exception as error:
            observed = str(error) if isinstance(error, Nonconformance) else f"it raised {error!r}"
            observed = ", ".join([observed, *getattr(error, "__notes__", ())])
            message = f"{self.component} fails {self.check}: {observed}. {self._remedy}"
            raise Nonconformance(message) from error


def cases(
    name: str,
    parameters: Mapping[str, Mapping[str, Any]] | None = None,
    registry: Registry | None = None,
) -> list[Case]:
    """Return the cases for an installed plugin's components, or for the one component `name`.

    `parameters` maps a component's name to its parameters. This raises if the plugin did not load
    or a required parameter is missing, because pytest would silently skip an empty list.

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
    """Return the cases for one component, or a single failing case if it cannot be built."""
    subject = Subject(entry, parameters)
    try:
        _require_buildable(subject)
        instance = subject.build()
    except Uncheckable:
        raise
    except Exception:
        return [Case(entry.name, "building", subject.build, _BUILD_REMEDY)]
    roles = {subject.role(instance), *(["mixed"] if takes_raw_features(instance) else [])}
    return [
        Case(entry.name, check.name, partial(check.test, subject), check.remedy)
        for check in CHECKS
        if roles & set(check.roles)
    ]


def failures(cases: Iterable[Case]) -> Iterator[str]:
    """Run the cases, and yield the message of each that fails."""
    for case in cases:
        try:
            case.run()
        except Nonconformance as failure:
            yield str(failure)


def _require_buildable(subject: Subject) -> None:
    try:
        defaults = subject.entry.component.parameters() | dict(subject.parameters)
    except ImportError as error:
        if subject.entry.source == BUILT_IN:  # it needs an optional extra
            raise Uncheckable(f"{subject.entry.name} is not installed: {error}") from error
        raise
    if missing := [key for key, value in defaults.items() if value is Parameter.empty]:
        raise Uncheckable(
            f"{subject.entry.name} needs {', '.join(missing)}: "
            "check it from pytest, with cases(name, parameters)."
        )

"""Defines the commands under `imbframe plugins`."""

import inspect
import logging
from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

lazy from imbframe.cli.compilation import watch_compilation
lazy from imbframe.cli.terminal import show, table
lazy from imbframe.plugin.conformance.case import Uncheckable, cases_of, failures
lazy from imbframe.plugin.registry import Registry
lazy from imbframe.plugin.template import write_plugin

log = logging.getLogger(__name__)

app = typer.Typer(help="List, check and write plugins.", no_args_is_help=True)


@app.command("list")
def list_components(
    name: Annotated[str | None, typer.Argument(help="Show this component's parameters.")] = None,
) -> None:
    """Show each component, and where it comes from."""
    registry = Registry()
    entries = [registry.find(name)] if name else list(registry)
    rows = [(e.name, e.kind, e.source, e.component.describe()) for e in entries]
    show(table(["name", "kind", "source", "summary"], rows))
    if name:
        defaults = [
            (key, "required" if value is inspect.Parameter.empty else repr(value))
            for key, value in entries[0].component.parameters().items()
        ]
        show("", table(["parameter", "default"], defaults))
    for problem in registry.problems:
        log.warning("%s", problem)


@app.command()
def check(
    name: Annotated[
        str | None, typer.Argument(help="A component or a plugin. By default, everything.")
    ] = None,
) -> None:
    """Run the conformance kit, and say what to fix. Exits with 1 if anything fails."""
    watch_compilation()
    registry = Registry()
    problems = registry.problems_of(name) if name else registry.problems
    for problem in problems:
        show(f"FAIL  {problem}")
    failed = bool(problems)
    if name and failed:
        raise typer.Exit(1)
    for entry in registry.select(name) if name else registry:
        try:
            cases = cases_of(entry, {})
        except Uncheckable as reason:
            show(f"skip  {reason}")
            continue
        faults = [f"FAIL  {message}" for message in failures(cases)]
        show(*faults or [f"ok    {entry.name} passes {len(cases)} of {len(cases)} checks"])
        failed |= bool(faults)
    raise typer.Exit(int(failed))


@app.command()
def new(
    name: Annotated[Path, typer.Argument(help="The folder to write, named as the classifier.")],
) -> None:
    """Write an installable plugin, with a small stream learner, a feature builder and tests."""
    model = write_plugin(name, Registry())
    print(f"Wrote {name}. Next:\n")
    print(f"    pip install -e {quote(str(name.resolve()))}")
    print(f"    imbframe plugins check {model}")
    print(f"    imbframe evaluate FILE.csv --model {model}")

"""`imbframe plugins`."""

import inspect
import logging
from typing import Annotated

import typer

log = logging.getLogger(__name__)

app = typer.Typer(help="List, check and write plugins.", no_args_is_help=True)


@app.command("list")
def list_components(
    name: Annotated[str | None, typer.Argument(help="Show this component's parameters.")] = None,
) -> None:
    """Show each sampler, selector, classifier and codec, and where it comes from."""
    from imbframe.cli.terminal import show, table
    from imbframe.plugin.registry import Registry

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

"""Defines the command line's entry point. Commands import heavy modules only when they run."""

import atexit
import gc
import logging
import sys
from typing import Annotated
lazy from importlib.metadata import version as installed_version

import typer

from imbframe.cli import demo, evaluate, feed, plugins, predict, run, state
from imbframe.errors import UserError
lazy from imbframe.daemon import logs

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (demo.demo, run.run, run.check, evaluate.evaluate, predict.predict, feed.feed):
    app.command(short_help=command.__doc__)(command)  # otherwise Click truncates the summary
app.add_typer(plugins.app, name="plugins")
app.add_typer(state.app, name="state")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(installed_version("imbframe"))
        raise typer.Exit


@app.callback()
def _imbframe(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Classify imbalanced, drifting streams. Start with: imbframe demo"""
    logs.configure("bare")


def main() -> None:
    """Run the command line. A user's error is logged as one line, and exits with status 1."""
    # Imports and records create many objects but few cycles, so collect garbage seldom, and not at
    # exit. This saves a fifth of a short command's time.
    gc.set_threshold(50_000, 10, 10)
    atexit.register(gc.freeze)
    try:
        app(prog_name="imbframe")
    except (UserError, OSError) as error:
        log = logging.getLogger("imbframe")
        log.error("%s", error, exc_info=log.isEnabledFor(logging.DEBUG))
        sys.exit(1)

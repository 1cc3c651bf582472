"""The command line's entry point. Each command imports its heavy parts only when it runs."""

import atexit
import gc
import logging
import sys
from typing import Annotated

import typer

from imbframe.cli import demo, evaluate, feed, plugins, run, state
from imbframe.errors import UserError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (demo.demo, run.run, run.check, evaluate.evaluate, feed.feed):
    app.command(short_help=command.__doc__)(command)  # which would else be cut at the line's end
app.add_typer(plugins.app, name="plugins")
app.add_typer(state.app, name="state")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("imbframe"))
        raise typer.Exit


@app.callback()
def _imbframe(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Classify imbalanced, drifting streams. Start with: imbframe demo"""
    from imbframe.daemon import logs

    logs.configure("bare")


def main() -> None:
    # Imports and records make objects by the thousand but few cycles, so sweep seldom, and not at
    # the exit. That is a fifth of a short command's time.
    gc.set_threshold(50_000, 10, 10)
    atexit.register(gc.freeze)
    try:
        app(prog_name="imbframe")
    except (UserError, OSError) as error:
        log = logging.getLogger("imbframe")
        log.error("%s", error, exc_info=log.isEnabledFor(logging.DEBUG))
        sys.exit(1)

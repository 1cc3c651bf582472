"""Defines the command `imbframe demo`."""

from typing import Annotated

from typer import Option

lazy from imbframe.cli.demo.display import run_demo


def demo(
    rows: Annotated[int, Option(metavar="N", min=3000, help="How many records.")] = 90_000,
) -> None:
    """Watch the daemon learn a drifting stream of payments, on an embedded broker."""
    run_demo(rows)

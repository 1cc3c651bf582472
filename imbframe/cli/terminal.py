"""Prints the commands' tables and progress bars."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from imbframe.daemon.logs import printable


def table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    """Build a table with numbers aligned right. Text is never interpreted as Rich markup."""
    rows = list(rows)
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for i, name in enumerate(columns):
        numeric = any(isinstance(row[i], int | float) for row in rows)
        result.add_column(_text(name), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        result.add_row(*map(_text, row))
    return result


def fitted(table: Table) -> Table:
    """Narrow a table that is too wide: first to a word a line in its titles, then to less space."""
    console = _console()
    unbounded = console.options.update_width(10_000)
    for padding in (0, 1), (0, 1, 0, 0), (0, 0):
        if console.measure(table, options=unbounded).maximum > console.width:
            table.padding = padding
            for column in table.columns:
                column.header = Text("\n".join(str(column.header).rsplit(" ", 1)))
    return table


def show(*parts: Any) -> None:
    """Print strings and Rich objects."""
    console = _console()
    for part in parts:
        console.print(_text(part) if isinstance(part, str) else part)


@contextmanager
def progress() -> Iterator[Callable[[str, float | None], None]]:
    """Show a progress bar. Yields `update(description, fraction done or None)`."""
    console = Console(stderr=True)
    columns = BarColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("starting", total=None)
        yield lambda text, done: bar.update(
            task, description=printable(text), completed=done, total=None if done is None else 1
        )


def _console() -> Console:
    """Outside a terminal, lines wrap at 200 columns."""
    console = Console(highlight=False)
    console.width = console.width if console.is_terminal else 200
    return console


def _text(value: Any) -> Text:
    if isinstance(value, float):
        return Text("-" if value != value else f"{value:.3f}")
    return Text(f"{value:,}" if type(value) is int else printable(str(value)))

"""Defines the command-line options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from imbframe.errors import UserError


def option(metavar: str, meaning: str, *names: str, **more: Any) -> Any:
    """Declare a Typer option whose help text, `meaning`, states any default itself."""
    return Option(*names, metavar=metavar, help=meaning, show_default=False, **more)


def check_output(output: Path, file: Path) -> None:
    """Raise now, and not after all the work, if a file cannot or must not be written."""
    if output.is_dir() or not output.parent.is_dir():
        raise UserError(f"{output} cannot be written. Give a file in a directory that exists.")
    if output.resolve() == file.resolve():
        raise UserError(f"{output} is the input. Write to another file.")


File = Annotated[
    Path,
    Argument(metavar="FILE", help="CSV, TSV, JSON Lines, Parquet, ARFF or KEEL; - for stdin."),
]
Config = Annotated[Path | None, option("CONFIG.toml", "A settings file.")]
Brokers = Annotated[str | None, option("HOST:PORT", "Kafka's bootstrap servers.")]
Input = Annotated[list[str] | None, option("TOPIC", "A topic of records; repeatable.")]
Output = Annotated[str | None, option("TOPIC", "The topic for the answers.")]
Labels = Annotated[
    list[str] | None, option("TOPIC", "A topic of labels that arrive late; repeatable.")
]
Time = Annotated[
    str | None, option("FIELD", "The record's event time. [default: inferred]", "--time")
]
Entities = Annotated[
    list[str] | None,
    option("FIELD", "An id to keep a profile for, such as a card; repeatable. [default: inferred]"),
]
Name = Annotated[
    str | None, option("NAME", "The consumer group. [default: imbframe.OUTPUT]", "--name")
]
Role = Annotated[str | None, option("all|learner|scorer", "[default: all]")]
Id = Annotated[str | None, option("FIELD", "The record's identifier. [default: id]", "--id")]
Label = Annotated[str | None, option("FIELD", "The record's class. [default: label]")]
Models = Annotated[
    list[str] | None,
    option(
        "SPEC",
        "[sampler+][selector+]classifier. The first is the champion; others are challengers. "
        "[default: blend]",
    ),
]
Chunk = Annotated[int | None, option("N", "Labelled rows learned at a time. [default: 1000]")]
Keep = Annotated[
    list[str] | None, option("COLUMN", "Copy a column to the predictions; repeatable.")
]
Reasons = Annotated[int | None, option("N", "Give up to N reasons with each alert. [default: 0]")]
State = Annotated[Path | None, option("DIR", "The state directory. [default: imbframe-state]")]

Format = Annotated[str | None, option("NAME", "The file's format, if its content is unclear.")]
Delimiter = Annotated[str | None, option("CHAR", "The character between cells; or tab, or space.")]
Decimal = Annotated[str | None, option("MARK", "The decimal mark: . or ,")]
Header = Annotated[
    bool | None, Option("--header/--no-header", help="Whether a row names the columns.")
]
DateOrder = Annotated[str | None, option("ORDER", "How dates are written: dmy, mdy or ymd.")]
Encoding = Annotated[str, Option(metavar="NAME", help="The file's text encoding.")]

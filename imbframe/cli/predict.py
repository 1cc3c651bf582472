"""`imbframe predict`."""

from pathlib import Path
from typing import Annotated

from imbframe.cli import options
from imbframe.cli.options import check_output, option
lazy from imbframe.cli import terminal
lazy from imbframe.cli.compilation import watch_compilation
lazy from imbframe.cli.prediction import write_predictions
lazy from imbframe.cli.source import table_options
lazy from imbframe.cli.startup import command_settings
lazy from imbframe.io.tables import open_table
lazy from imbframe.trained.checkpoint import open_checkpoint


def predict(
    file: options.File,
    predictions: Annotated[Path, option("OUT.csv", "Where the answers go.", "--predictions")],
    state: options.State = None,
    reasons: options.Reasons = None,
    version: Annotated[
        str | None, option("VERSION", "A version or model id from the history.", "--version")
    ] = None,
    keep: options.Keep = None,
    config: options.Config = None,
    format: options.Format = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
    date_order: options.DateOrder = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Answer a file's rows as the daemon would after its last checkpoint. It may be running."""
    check_output(predictions, file)

    given = command_settings(config, state=state, reasons=reasons)
    watch_compilation()
    continuation = open_checkpoint(given.state, given, version, evicts=True)
    settings, model = continuation.predictor.schema.settings, continuation.predictor.model
    layout = table_options(settings, format, delimiter, decimal, header, date_order, encoding)
    with open_table(file, layout) as table:
        rows = write_predictions(table, continuation, predictions, keep or [])
    terminal.show(f"{model.name}, version {model.version}, has answered {rows:,} rows.")

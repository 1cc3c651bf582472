"""`imbframe evaluate`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from imbframe.cli import options
from imbframe.cli.options import option
from imbframe.errors import UserError
lazy from imbframe.cli.compilation import watch_compilation
lazy from imbframe.cli.destination import open_destination
lazy from imbframe.cli.evaluation import Evaluation
lazy from imbframe.cli.plan import Flags
lazy from imbframe.cli.source import table_options
lazy from imbframe.cli.startup import command_settings
lazy from imbframe.io.tables import open_table


def evaluate(
    file: options.File,
    label: options.Label = None,
    id: options.Id = None,
    time: options.Time = None,
    entity: options.Entities = None,
    model: options.Models = None,
    chunk: options.Chunk = None,
    folds: Annotated[int | None, option("K", "Cross-validate instead, in K folds.", min=2)] = None,
    delay: Annotated[
        str | None, option("ROWS|DURATION", "Give each label so long after its row: 5000, or 7d.")
    ] = None,
    label_time: Annotated[
        str | None, option("COLUMN", "When each label became known. Where it is empty, --delay.")
    ] = None,
    baseline: Annotated[
        list[str] | None, option("COLUMN", "Another system's scores or verdicts; repeatable.")
    ] = None,
    amount: Annotated[str | None, option("COLUMN", "Money, to measure how much is caught.")] = None,
    capacity: Annotated[
        str | None, option("N/PERIOD", "Measure reviews of the top scores, as in 100/day.")
    ] = None,
    json: Annotated[bool, Option("--json", help="Print one line of JSON a model.")] = False,
    predictions: Annotated[
        Path | None, option("OUT.csv", "Write the champion's predictions.")
    ] = None,
    keep: options.Keep = None,
    report: Annotated[Path | None, option("OUT.html", "Write a report, as one page.")] = None,
    state: Annotated[
        Path | None, option("DIR", "Save the models, for `run` to start from.")
    ] = None,
    config: options.Config = None,
    format: options.Format = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
    date_order: options.DateOrder = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Measure models on a file, as the daemon would run them: predict each row, then learn it."""
    for flag, given in {
        "chunk": chunk,
        "delay": delay != "0" and delay,
        "label-time": label_time,
        "baseline": baseline,
        "amount": amount,
        "capacity": capacity,
        "keep": keep,
        "predictions": predictions,
        "report": report,
        "state": state,
    }.items():
        if folds and given:
            raise UserError(f"--{flag} is for a stream in order, and does not go with --folds.")
    if keep and not predictions:
        raise UserError("--keep copies a column to the predictions. Add --predictions OUT.csv.")
    for output in filter(None, (predictions, report)):
        options.check_output(output, file)
    if report and not find_spec("matplotlib"):
        raise UserError(
            "--report needs matplotlib. Install the extra 'report': in imbframe's folder, "
            'pip install ".[report]".'
        )

    settings = command_settings(
        config, label=label, id=id, time=time, entity=entity, model=model, chunk=chunk
    )
    layout = table_options(settings, format, delimiter, decimal, header, date_order, encoding)
    flags = Flags(delay, label_time, baseline or [], amount, capacity, keep or [])
    watch_compilation(settings.model)
    with open_table(file, layout) as table, open_destination(state, settings) as saved_to:
        evaluation = Evaluation(table, saved_to.settings, as_json=json)
        if folds:
            evaluation.cross_validate(folds)
        else:
            evaluation.replay(flags, predictions, report, file.name, saved_to)

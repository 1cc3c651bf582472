"""`imbframe feed`."""

from typing import Annotated

from imbframe.cli import options
from imbframe.cli.options import option
from imbframe.errors import UserError
lazy from imbframe.cli import terminal
lazy from imbframe.cli.source import FileSource, table_options
lazy from imbframe.cli.startup import command_settings
lazy from imbframe.daemon.runtime import build_cluster
lazy from imbframe.io.kafka.feed import AtEventTime, Feeder, Pace, at_rate
lazy from imbframe.io.tables import open_table


def feed(
    file: options.File,
    topic: Annotated[str, option("TOPIC", "Where the records go.", "--topic")],
    brokers: options.Brokers = None,
    labels: Annotated[str | None, option("TOPIC", "Send the labels apart, to this topic.")] = None,
    delay: Annotated[int, option("N", "Send each label N rows after its row.", min=0)] = 0,
    rate: Annotated[
        float | None, option("N", "Rows a second. [default: no limit]", min=1e-3)
    ] = None,
    speed: Annotated[
        float | None, option("N", "Pace rows by their event times, N times as fast.", min=1e-6)
    ] = None,
    key: Annotated[
        str | None, option("FIELD", "The messages' key, such as a card. [default: the id]", "--key")
    ] = None,
    partition: Annotated[
        int | None, option("N", "Use one partition, to keep order.", min=0)
    ] = None,
    label: options.Label = None,
    id: options.Id = None,
    time: options.Time = None,
    config: options.Config = None,
    format: options.Format = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
    date_order: options.DateOrder = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Send a file's rows to a Kafka topic, as one JSON object each."""
    if delay and not labels:
        raise UserError("--delay needs a topic for the labels. Give --labels.")
    if rate and speed:
        raise UserError("--rate and --speed both set the pace. Give one.")

    settings = command_settings(config, brokers=brokers, label=label, id=id, time=time)
    settings.require("brokers")
    layout = table_options(settings, format, delimiter, decimal, header, date_order, encoding)
    with open_table(file, layout) as table, terminal.progress() as advance:
        source = FileSource(table, settings)
        # The label and the id go under the names that the daemon, with these settings, looks for.
        names = {source.find_column(settings.id): settings.id}
        is_named = "label" in settings.model_fields_set
        if labels or is_named or table.label or source.find_column(settings.label):
            names[source.label_column()] = settings.label

        pace: Pace | None = at_rate(rate) if rate else None
        if speed:
            column = settings.time and source.column(settings.time, "the time with --time")
            if not (clock := source.clock(settings.model_copy(update={"time": column}))):
                raise UserError("--speed needs an event time. Name its column with --time.")
            pace = AtEventTime(clock, speed)
        key = key and source.column(key, "the key with --key")

        cluster = build_cluster(settings, "feed")
        cluster.connect(settings.connect_timeout)
        feeder = Feeder(
            cluster,
            topic,
            settings.id,
            settings.label,
            labels,
            delay,
            pace,
            partition,
            names.get(key, key),
        )
        sent = 0
        for sent in feeder.send(batch.renamed(names).records() for batch in source.batches):
            advance(f"{sent:,} rows", table.progress())
    print(f"Sent {sent:,} rows to {topic}.")

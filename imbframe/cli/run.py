"""`imbframe run`."""

import signal
from pathlib import Path
from typing import Annotated

from typer import Argument

from imbframe.cli.options import Brokers, Chunk, Id, Label, Models, State, text


def run(
    config: Annotated[
        Path | None, Argument(metavar="[CONFIG.toml]", help="A settings file.")
    ] = None,
    brokers: Brokers = None,
    input: Annotated[list[str] | None, text("TOPIC", "A topic of records; repeatable.")] = None,
    output: Annotated[str | None, text("TOPIC", "The topic for the answers.")] = None,
    labels: Annotated[str | None, text("TOPIC", "A topic of labels that come late.")] = None,
    id: Id = None,
    label: Label = None,
    model: Models = None,
    chunk: Chunk = None,
    state: State = None,
    name: Annotated[
        str | None, text("NAME", "The consumer group. [default: imbframe.OUTPUT]", "--name")
    ] = None,
    metrics_port: Annotated[int | None, text("N", "The port of /metrics. [default: 9747]")] = None,
    role: Annotated[str | None, text("all|learner|scorer", "[default: all]")] = None,
    delivery: Annotated[
        str | None, text("at-least-once|exactly-once", "[default: at-least-once]")
    ] = None,
    log_format: Annotated[str | None, text("text|json", "[default: text]")] = None,
) -> None:
    """Answer each record of Kafka topics, learn from the labelled ones, and export metrics."""
    flags = locals().copy()
    from imbframe.cli.terminal import announce_compilation
    from imbframe.daemon import logs
    from imbframe.daemon.run import run as run_daemon
    from imbframe.daemon.settings import load_settings
    from imbframe.daemon.vitals import Vitals

    settings = load_settings(flags.pop("config"), **flags)
    logs.configure(settings.log_format, settings.log_level, settings.secrets)
    announce_compilation()
    vitals = Vitals()

    def stop(*_: object) -> None:
        vitals.ask_to_stop()
        if not vitals.started:
            raise SystemExit(0)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    run_daemon(settings, vitals)

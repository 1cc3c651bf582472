"""`imbframe run`, and `imbframe check`, which takes the same flags."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from imbframe.cli import options
from imbframe.cli.options import option
from imbframe.errors import counted
lazy from imbframe.cli.compilation import watch_compilation
lazy from imbframe.cli.signals import stopping_on_signals
lazy from imbframe.daemon import logs
lazy from imbframe.daemon.check import Preflight
lazy from imbframe.daemon.health import Health
lazy from imbframe.daemon.run import run as run_daemon
lazy from imbframe.daemon.settings import Settings, load_settings


def _flags(
    config: Annotated[
        Path | None, typer.Argument(metavar="[CONFIG.toml]", help="A settings file.")
    ] = None,
    brokers: options.Brokers = None,
    input: options.Input = None,
    output: options.Output = None,
    labels: options.Labels = None,
    id: options.Id = None,
    label: options.Label = None,
    time: options.Time = None,
    entity: options.Entities = None,
    model: options.Models = None,
    chunk: options.Chunk = None,
    reasons: options.Reasons = None,
    state: options.State = None,
    name: options.Name = None,
    metrics_port: Annotated[
        int | None, option("N", "The port of /metrics. [default: 9747]")
    ] = None,
    role: options.Role = None,
    delivery: Annotated[
        str | None, option("at-least-once|exactly-once", "[default: at-least-once]")
    ] = None,
    log_format: Annotated[str | None, option("text|json", "[default: text]")] = None,
) -> None:
    """The parameters that `run` and `check` share."""


def _with_daemon_flags(work: Callable[[Settings], None]) -> Callable[..., None]:
    """A command that has the parameters of `_flags`, and gives `work` the settings."""

    def command(**flags: Any) -> None:
        work(load_settings(flags.pop("config"), **flags))

    command.__name__, command.__doc__ = work.__name__, work.__doc__
    signature = inspect.signature(_flags)
    command.__signature__ = signature  # type: ignore[attr-defined]
    command.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
    return command


@_with_daemon_flags
def run(settings: Settings) -> None:
    """Answer each record of Kafka topics, learn from the labelled ones, and export metrics."""
    logs.configure(settings.log_format, settings.log_level, settings.secrets)
    watch_compilation(settings.model)
    with stopping_on_signals(health := Health()):
        run_daemon(settings, health)


@_with_daemon_flags
def check(settings: Settings) -> None:
    """Try the settings of `run` on the cluster, and list every problem. Publishes nothing."""
    level = "debug" if settings.log_level == "debug" else "warning"
    logs.configure("bare", level, settings.secrets)
    problems = 0
    for status, message in Preflight(settings).run():
        print(f"{status:6}{logs.printable(message, settings.secrets)}", flush=True)
        problems += status == "FAIL"
    found = counted(problems, "problem") if problems else "No problems"
    print(f"\n{found} for --role {settings.role}.")
    raise typer.Exit(int(problems > 0))

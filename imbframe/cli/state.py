"""`imbframe state`."""

from datetime import UTC, datetime
from typing import Annotated, Any

import typer
lazy import msgspec

from imbframe.cli import options
lazy from imbframe.cli.startup import command_settings
lazy from imbframe.cli.terminal import show, table
lazy from imbframe.daemon.seek import parse_target, seek
lazy from imbframe.daemon.summary import summarise
lazy from imbframe.engine.history import roll_back
lazy from imbframe.io.state import StateFile

app = typer.Typer(
    help="Look into a daemon's state, or move it to another model or offset.", no_args_is_help=True
)


@app.command("show")
def show_state(
    state: options.State = None,
    config: options.Config = None,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Describe the last checkpoint. The daemon may be running."""
    directory = command_settings(config, state=state).state
    with StateFile(directory, create=False, read_only=True) as store:
        summary = summarise(store)
    if json:
        print(msgspec.json.encode(summary).decode())
        return
    summary["derived_features"] = len(summary["derived_features"])
    lists = {name: summary.pop(name) for name in ("models", "positions", "history")}
    show(*(f"{name.replace('_', ' ')}: {_plain(name, value)}" for name, value in summary.items()))
    for name, rows in lists.items():
        if rows:
            cells = [[_plain(*item) for item in row.items()] for row in rows]
            show("", f"{name}:", table(list(rows[0]), cells))


@app.command()
def rollback(
    version: Annotated[str, typer.Argument(help="A version or model id that `state show` lists.")],
    state: options.State = None,
    config: options.Config = None,
) -> None:
    """Go back to earlier models, after bad labels. The daemon must be stopped."""
    with StateFile(command_settings(config, state=state).state, create=False) as store:
        entry = roll_back(store, version)
        store.commit()
    print(f"The models are back as of {_plain('time', entry['time'])}. Start the daemon again.")


@app.command("seek")
def seek_offsets(
    to: Annotated[
        str, typer.Argument(metavar="PLACE", help="earliest, latest, an offset, or an ISO time.")
    ],
    topic: Annotated[
        list[str] | None, options.option("TOPIC", "Move only this topic; repeatable.", "--topic")
    ] = None,
    partition: Annotated[
        list[int] | None, options.option("N", "Move only this partition; repeatable.", min=0)
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the offsets.")] = False,
    state: options.State = None,
    config: options.Config = None,
    brokers: options.Brokers = None,
    input: options.Input = None,
    name: options.Name = None,
    role: options.Role = None,
) -> None:
    """Skip ahead in the topics, or go back to replay them. The daemon must be stopped."""
    target = parse_target(to)
    settings = command_settings(
        config, state=state, brokers=brokers, input=input, name=name, role=role
    )
    moves = seek(settings, target, topic or [], partition or [], dry_run=dry_run)
    rows = [(*move[:2], "-" if move.old is None else move.old, move.new) for move in moves]
    show(table(["topic", "partition", "from", "to"], rows), "")
    show("Nothing was changed." if dry_run else "The next start reads on from there.")


def _plain(name: str, value: Any) -> Any:
    if name == "time" and value:
        return f"{datetime.fromtimestamp(value, UTC):%Y-%m-%d %H:%M:%S} UTC"
    if isinstance(value, dict):
        value = [f"{key} ({inner})" for key, inner in value.items()]
    return ", ".join(map(str, value)) if isinstance(value, list) else value

"""Turns the flags of a backtest into its delay, clock, measures and settings, for one file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from imbframe.cli.source import FileSource
from imbframe.engine.evaluation.baselines import Baseline
from imbframe.engine.evaluation.capacity import Capacity
from imbframe.engine.evaluation.delays import Delay
from imbframe.engine.evaluation.recorder import Measures
from imbframe.engine.fields.event_time import FileClock
from imbframe.engine.labels.thinning import NEWEST_SHARE
from imbframe.engine.settings import EngineSettings, LateLabelSettings
from imbframe.errors import UserError, excerpt
from imbframe.values.column_statistics import SAMPLE_ROWS
from imbframe.values.durations import duration_text, read_duration

NO_MAX_AGE = 36_525 * 86_400.0  # a century


@dataclass(frozen=True)
class Flags:
    """The flags that only a backtest has, as they were typed."""

    delay: str | None = None
    label_time: str | None = None
    baseline: Sequence[str] = ()
    amount: str | None = None
    capacity: str | None = None
    keep: Sequence[str] = ()


class Plan:
    """How one file is to be replayed.

    Args:
        is_kept: Whether the state is to be saved.
        wants_dates: Whether the event time is of use, if there is one, even where nothing needs it.

    Attributes:
        kept: The columns that are copied to the predictions.
        ages_rows: Whether rows age by the `clock`. Measuring alone does not make them.
        given: The settings as they were given.
        settings: The engine's.
    """

    def __init__(
        self,
        source: FileSource,
        settings: EngineSettings,
        flags: Flags,
        *,
        is_kept: bool,
        wants_dates: bool,
    ) -> None:
        self._source, self.given, self.flags = source, settings, flags
        self._has_max_age = "max_age" in settings.late_labels.model_fields_set
        self.delay = _read_delay(flags.delay)
        if flags.label_time:
            name = self._side_column(flags.label_time, "the label time with --label-time")
            self.delay = replace(self.delay, column=(name, source.parser(name, "timestamp")))
        baselines = [self._side_column(n, "a baseline with --baseline") for n in flags.baseline]
        self.measures = Measures(
            tuple(Baseline(n, source.parser(n, "number")) for n in dict.fromkeys(baselines)),
            source.amount_column(flags.amount) if flags.amount else None,
            None if flags.capacity is None else Capacity.parse(flags.capacity),
        )
        self.kept = list(dict.fromkeys(source.column(n, "it with --keep") for n in flags.keep))

        hidden = [*baselines, *(self.delay.column or ())[:1]]
        features = settings.features.model_copy(
            update={"exclude": settings.features.exclude + hidden}
        )
        settings = settings.model_copy(update={"features": features})
        ages = bool(self._has_max_age or settings.time or is_kept or self.delay.is_timed)
        self.clock = self._clock(settings) if ages or flags.capacity or wants_dates else None
        self.ages_rows = ages and bool(self.clock)
        self.settings = settings.model_copy(update={"late_labels": self._late_labels()})

    def _side_column(self, name: str, remedy: str) -> str:
        """A column that is to be kept from the models."""
        found = self._source.column(name, remedy)
        if role := {self.given.time: "event time", self.given.label: "label"}.get(found):
            raise UserError(f"The column {found!r} is the {role}. Name another as {remedy}.")
        return found

    def _clock(self, settings: EngineSettings) -> FileClock | None:
        clock = self._source.clock(settings)
        needs = {
            "--label-time": (self.delay.column, ""),
            f"--delay {self.flags.delay}": (self.delay.is_timed, ", or give the delay in rows"),
            "--capacity": (self.measures.capacity, ""),
            "late_labels.max_age": (self._has_max_age, ", or leave that setting out"),
        }
        for what, (is_given, alternative) in needs.items():
            if is_given and not clock:
                raise UserError(
                    f"{what} needs an event time, but no one column of timestamps rises with the "
                    f"rows. Name one with --time{alternative}."
                )
        return clock

    def _late_labels(self) -> LateLabelSettings:
        """No row is dropped before its label is due, unless the settings say so."""
        late, delay = self.given.late_labels, self.delay
        room = int(((delay.rows or 0) + self.given.chunk + 2 * SAMPLE_ROWS) / NEWEST_SHARE)
        changes: dict[str, Any] = {"max_rows": room, "sources": [], "audit": 0}
        if not self.ages_rows:
            return late.model_copy(update=changes | {"default": None})
        changes["max_rows"] = max(room, late.max_rows)
        if late.default is None and not self._has_max_age:
            changes["max_age"] = (
                NO_MAX_AGE if delay.column else max(late.max_age, delay.seconds or 0)
            )
        elif late.default is None and (delay.seconds or 0) > late.max_age:
            raise UserError(
                f"--delay {self.flags.delay} is longer than late_labels.max_age, which is "
                f"{duration_text(late.max_age)}, so its labels would be dropped. Raise max_age."
            )
        return late.model_copy(update=changes)


def _read_delay(text: str | None) -> Delay:
    if text is None:
        return Delay()
    try:
        if text.strip()[-1:].isalpha():
            return Delay(seconds=read_duration(text))
        if (rows := int(text)) >= 0:
            return Delay(rows=rows)
    except ValueError:
        pass
    raise UserError(
        f"--delay {excerpt(text)} is no number of rows and no duration. Write it as in 5000, 36h "
        'or "7 days".'
    )

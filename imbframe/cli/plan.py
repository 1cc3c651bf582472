"""Turns the flags of a backtest into its delay, clock, measures and settings, for one file."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from imbframe.cli.source import FileSource
from imbframe.engine.evaluation.baselines import Baseline
from imbframe.engine.evaluation.capacity import Capacity
from imbframe.engine.evaluation.delays import Delay
from imbframe.engine.evaluation.prequential import PrequentialEvaluator
from imbframe.engine.evaluation.recorder import Measures
from imbframe.engine.fields.event_time import FileClock
from imbframe.engine.labels.thinning import NEWEST_SHARE
from imbframe.engine.redaction import without_secrets
from imbframe.engine.settings import EngineSettings, LateLabelSettings
from imbframe.errors import UserError, excerpt
from imbframe.values.column_statistics import SAMPLE_ROWS
from imbframe.values.durations import duration_text, read_duration

log = logging.getLogger(__name__)

_CENTURY = 36_525 * 86_400.0
_MISPLACED_SHARE = 0.05  # of the rows, from which the file counts as out of order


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
        self._source, self._given, self._flags = source, settings, flags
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

    def report_timing(self, evaluator: PrequentialEvaluator) -> None:
        """Warn of what the file's times have done to its labels."""
        schedule, max_age = evaluator.schedule, self._given.late_labels.max_age
        if self.clock and self.clock.misplaced > _MISPLACED_SHARE * evaluator.rows:
            message = "%s rows are out of order by over an hour. Sort the file by %s."
            log.warning(message, f"{self.clock.misplaced:,}", self.clock.name)
        if schedule.premature:
            message = "%s label times are before their rows. Those labels came just after the rows."
            log.warning(message, f"{schedule.premature:,}")
        if self.delay.column and schedule.untimed and not evaluator.engine.join.has_default:
            log.warning(
                "%s labels have no label time, and came after --delay. If they are all of one "
                "class, name it as default in [late_labels]: the models then allow for the others' "
                "labels coming sooner.",
                f"{schedule.untimed:,}",
            )
        longest = max(schedule.longest, self.delay.seconds or 0)
        if schedule.dropped:
            log.warning(
                "%s labels came after late_labels.max_age, which is %s, so their rows were neither "
                "learned nor scored. Raise it to keep them.",
                *(f"{schedule.dropped:,}", duration_text(max_age)),
            )
        elif max_age < longest <= self.settings.late_labels.max_age:
            log.warning(
                "Labels came up to %s late, and all were used. The daemon waits only %s, unless "
                "you set late_labels.max_age.",
                *map(duration_text, (longest, max_age)),
            )
        if dropped := evaluator.engine.join.pending.row_outcomes["unsampled"] * self.ages_rows:
            message = "%s waiting rows were dropped for want of room. Raise late_labels.max_rows."
            log.warning(message, f"{dropped:,}")

    def description(self) -> dict[str, str]:
        """The main settings, the flags, and any other settings that were given. None is secret."""
        given, shown = self._given, set(EngineSettings.model_fields) - {"entity_key"}
        main = given.model_dump(include={"model", "label", "chunk", "seed"})
        main["time"] = self.clock.name if self.clock else None
        if self.ages_rows and (self.delay or given.late_labels.default is not None):
            main["late_labels.max_age"] = self.settings.late_labels.max_age
        flags = {f"--{name.replace('_', '-')}": v for name, v in vars(self._flags).items() if v}
        others = without_secrets(given.model_dump(include=shown, exclude_defaults=True))
        values = main | flags | dict(_flattened(others))
        if seconds := values.get("late_labels.max_age"):
            values["late_labels.max_age"] = _age_text(seconds)
        return {name: _setting_text(value) for name, value in values.items() if value is not None}

    def _side_column(self, name: str, remedy: str) -> str:
        """A column that is to be kept from the models."""
        found = self._source.column(name, remedy)
        if role := {self._given.time: "event time", self._given.label: "label"}.get(found):
            raise UserError(f"The column {found!r} is the {role}. Name another as {remedy}.")
        return found

    def _clock(self, settings: EngineSettings) -> FileClock | None:
        clock = self._source.clock(settings)
        needs = {
            "--label-time": (self.delay.column, ""),
            f"--delay {self._flags.delay}": (self.delay.is_timed, ", or give the delay in rows"),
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
        late, delay = self._given.late_labels, self.delay
        room = int(((delay.rows or 0) + self._given.chunk + 2 * SAMPLE_ROWS) / NEWEST_SHARE)
        changes: dict[str, Any] = {"max_rows": room, "sources": [], "audit": 0}
        if not self.ages_rows:
            return late.model_copy(update=changes | {"default": None})
        changes["max_rows"] = max(room, late.max_rows)
        if late.default is None and not self._has_max_age:
            changes["max_age"] = _CENTURY if delay.column else max(late.max_age, delay.seconds or 0)
        elif late.default is None and (delay.seconds or 0) > late.max_age:
            raise UserError(
                f"--delay {self._flags.delay} is longer than late_labels.max_age, which is "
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


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _age_text(seconds: float) -> str:
    if seconds >= _CENTURY:
        return "no limit"
    is_round = seconds >= 1 and read_duration(duration_text(seconds).replace(",", "")) == seconds
    return duration_text(seconds) if is_round else f"{seconds:,.12g} seconds"


def _setting_text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_setting_text, value)) or "none"
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)

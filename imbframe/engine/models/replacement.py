"""The pipeline that is tried beside the serving one, when the stream has new features."""

from collections.abc import Callable, Set
from typing import Any

from imbframe.engine.fields.layout import Feature, Layout
from imbframe.engine.models.comparison import PairedComparison
from imbframe.engine.models.pipeline import Pipeline

_SETTLING_CHUNKS = 10  # before further new features restart a trial
_TRIAL_CHUNKS, _TRIAL_ROWS = 50, 300  # after both of which a replacement that trails is given up
_SHORTER, _STALE = 0.25, 4  # those for derived features; the multiple at which any is given up
_LONGEST_TRIAL = 1000  # chunks
_FIRST_PAUSE = 100  # chunks before the same features are tried again; it then doubles


class Replacement:
    """A trial of a pipeline with the live features, and the memory of those that have failed.

    Attributes:
        pipeline: The one on trial, if any.
        comparison: Of that one with the serving one.
    """

    def __init__(self) -> None:
        self.pipeline: Pipeline | None = None
        self.comparison, self._chunks = PairedComparison(), 0
        self._failed: set[Feature] = set()
        self._changes: set[Feature] = set()  # the features that the trial adds or drops
        self._failures = 0

    def is_due(self, new: Set[Feature], layout: Layout, *, is_warm: bool) -> bool:
        """Whether to start a trial, which would add or drop the `new` features.

        One that `is_warm` would start from a sample of earlier rows.
        """
        if self.pipeline is None:
            is_rested = 2 * self._chunks >= _FIRST_PAUSE << min(self._failures, 10)
            return bool(new - self._failed or (new and is_rested))
        has_lost_features = not set(layout.live).issuperset(self.pipeline.features)
        is_replaceable = has_lost_features or self._chunks >= _SETTLING_CHUNKS or is_warm
        return is_replaceable and not new <= {*self.pipeline.features, *self._changes}

    def start(self, pipeline: Pipeline | None, changes: Set[Feature] = frozenset()) -> None:
        self.pipeline, self.comparison, self._chunks = pipeline, PairedComparison(), 0
        self._changes = set(changes)

    def end_chunk(self, layout: Layout) -> bool:
        """Count a chunk. Returns whether the trial has now been given up.

        One of derived features is shorter, since it starts from history and others will follow.
        """
        self._chunks += 1
        scale = _SHORTER if self._changes and self._changes <= layout.derived else 1
        length = min(self._chunks / _TRIAL_CHUNKS, self.comparison.rows / _TRIAL_ROWS) / scale
        is_stale = length >= _STALE and scale < 1
        is_over = is_stale or (length >= 1 and not self.comparison.is_ahead)
        is_lost = is_over or self._chunks >= _LONGEST_TRIAL
        if not (self.pipeline and is_lost):
            return False
        self._failed, self._failures = {*self.pipeline.features, *self._changes}, self._failures + 1
        self.start(None)
        return True

    def get_state(self) -> dict[str, Any]:
        return {
            "pipeline": self.pipeline.get_state() if self.pipeline else None,
            "comparison": self.comparison.chunks,
            "chunks": self._chunks,
            "failed": sorted(self._failed),
            "changes": sorted(self._changes),
            "failures": self._failures,
        }

    def set_state(self, state: dict[str, Any], restore: Callable[[Any], Pipeline | None]) -> None:
        self.pipeline, self._chunks = restore(state["pipeline"]), state["chunks"]
        self.comparison = PairedComparison(state["comparison"])
        self._failed = {(name, is_category) for name, is_category in state["failed"]}
        self._changes = {(name, is_category) for name, is_category in state["changes"]}
        self._failures = state["failures"]

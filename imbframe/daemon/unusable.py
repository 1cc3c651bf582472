"""Whether a daemon can use any of its recent records."""

import numpy as np

from imbframe.daemon.decoder import Decoded
from imbframe.daemon.logs import printable
from imbframe.engine.answers import Outcome
from imbframe.engine.rows import NULL
from imbframe.io.kafka.errors import NotReady

UNUSABLE_RECORDS = 100  # in a row, after which the daemon is not ready
_NO_FEATURE = "it has none of the model's features, so its answer is null"


class UnusableRecords:
    """Counts the latest messages in a row that were dead letters, or of no use to the model."""

    def __init__(self) -> None:
        self._count, self._cause = 0, ""

    @property
    def reason(self) -> NotReady | None:
        message = (
            f"None of the last {self._count:,} records could be used. The latest: {self._cause}"
        )
        return NotReady("records", message) if self._count >= UNUSABLE_RECORDS else None

    def add(self, decoded: Decoded, outcome: Outcome) -> None:
        causes = decoded.faults | {
            int(decoded.indices[i]): why for i, why in outcome.rejected.items()
        }
        last_usable = -1
        for answers in outcome.answers:
            # Before there is a model, a null answer is the right one.
            is_usable = (answers.predictions.codes != NULL) | (answers.predictions.versions == 0)
            indices = decoded.indices[answers.indices]
            causes |= dict.fromkeys(indices[~is_usable].tolist(), _NO_FEATURE)
            last_usable = np.max(indices[is_usable], initial=last_usable)
        latest = [index for index in causes if index > last_usable]
        self._count = len(latest) + (self._count if last_usable < 0 else 0)
        self._cause = printable(causes[max(latest)]) if latest else self._cause

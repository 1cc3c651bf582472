"""A challenger: a model that is trained and scored, but whose predictions are not published."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np

from imbframe.compiled import Floats, Ints
from imbframe.engine.fields.layout import Layout
from imbframe.engine.labels.classes import ClassList
from imbframe.engine.models.errors import ModelError
from imbframe.engine.models.promotion import ChampionComparison
from imbframe.engine.models.saved_models import SavedModels
from imbframe.engine.models.served import ServedModel
from imbframe.engine.rows import DEFERRED, REQUESTED, Predictions, Rows, last_index_of
from imbframe.engine.store import Store
from imbframe.errors import UserError
from imbframe.methods.base.chunker import Chunk

_MAX_QUEUED_JOBS = 32  # beyond them, rows are skipped

Request = tuple[Ints, "Future[Predictions | None]"]  # the keys of pending rows, and the result


class Challenger:
    """Runs a model's jobs in order: with `background`, on a thread, so the champion never waits.

    Its predictions for inline-labelled rows are deferred until just before it learns their chunk.
    Pending rows it predicts as they come, or it would know more than the champion did.
    """

    def __init__(self, model: ServedModel, champion: str, *, background: bool) -> None:
        self.model = model
        self.comparison = ChampionComparison(model.spec.settings.chunk, champion)
        self._faults = 0  # its failures and skipped rows, as of its last test
        self._jobs: SimpleQueue[Any] | None = SimpleQueue() if background else None
        self._requests: list[Request] = []  # those not collected yet
        self._recent_requests: deque[Request] = deque(maxlen=2 * _MAX_QUEUED_JOBS)
        self._saving: Future[Store | None] | None = None
        self._restoring = False
        self._restore_error: ModelError | None = None
        self._thread = threading.Thread(target=self._run_jobs, name=model.name, daemon=True)
        if self._jobs:
            self._thread.start()

    def load(self, saved: SavedModels) -> None:
        if compared := saved.comparison(self.model):
            self.comparison.set_state(compared)
        if state := saved.read(self.model):
            self._restoring = True
            self.model.expect(state)
            self._submit(partial(self._restore, state))  # it may involve a slow fit

    def request_predictions(self, keys: Ints, X: Floats) -> None:
        self._requests.append((keys, self._submit_or_skip(partial(self.model.predict, X), len(X))))
        self._recent_requests.append(self._requests[-1])

    def collect_predictions(self) -> list[tuple[Ints, Predictions]]:
        """The keys and results of the requests that have finished; nulls for a failed one."""
        requests, self._requests, results = self._requests, [], []
        for request in requests:
            if request[1].done():
                results.append((request[0], self._result(request)))
            else:
                self._requests.append(request)
        return results

    def test(self, chunk: Chunk, rows: Rows) -> None:
        """Update its metrics with `rows`, which `chunk` holds as it would learn them."""
        self._submit_or_skip(partial(self._test, chunk, rows, [*self._recent_requests]), len(chunk))

    def test_then_train(
        self,
        chunk: Chunk,
        rows: Rows,
        classes: ClassList,
        blind_classes: list[int],
        history: Chunk | None,
    ) -> None:
        requests = [*self._recent_requests]

        def job() -> None:
            scores = self._test(chunk, rows, requests)
            self.model.metrics.end_chunk(rows.keys[:0], rows.weights[:0], blind_classes)
            self.model.learn(chunk, rows.numbers, classes, scores, history)

        self._submit_or_skip(job, len(chunk))

    def set_layout(self, layout: Layout) -> None:
        self._submit(partial(setattr, self.model, "layout", layout))

    def set_champion(self, name: str) -> None:
        self._submit(partial(self.comparison.restart, name))

    def correct_labels(self, rows: Rows, old: Ints, new: Ints) -> None:
        predictions, metrics = rows.predictions_of(self.model.name), self.model.metrics
        self._submit_or_skip(
            partial(metrics.correct_labels, rows.keys, old, new, predictions), len(rows)
        )

    def poll(self) -> None:
        if self._restore_error:
            raise UserError(
                f"A saved challenger cannot be restored: {self._restore_error}. Fix that, or take "
                "it out of the models."
            )
        if self._jobs and not self._thread.is_alive():  # as when a plugin calls `sys.exit`
            raise UserError(
                f"The challenger {self.model.name} has ended its thread. Fix it, or take it "
                "out of the models."
            )
        if self._jobs and self._jobs.empty():
            self._submit(self.model.poll)

    def begin_save(self, saved: SavedModels, timeout: float) -> None:
        self.finish_save(saved, timeout)  # one that an earlier checkpoint could not wait for
        self._saving = self._saving or self._submit(self._collect_state)

    def finish_save(self, saved: SavedModels, timeout: float) -> None:
        """Write its state. If it is still busy, the older stays until the next checkpoint."""
        if self._saving and wait([self._saving], timeout).done:
            with self.model.log_errors():
                saved.write(self._saving.result() or {})
            self._saving = None

    def await_idle(self, timeout: float) -> bool:
        """Whether it has finished all its jobs in this time. One that lags is not waited for."""
        is_lagging = self._restoring or (self._jobs and self._jobs.qsize() > _MAX_QUEUED_JOBS // 4)
        return not is_lagging and bool(wait([self._submit(int)], timeout).done)

    def close(self) -> None:
        if self._jobs:
            self._jobs.put(None)

    def _restore(self, state: dict[str, Any]) -> None:
        try:
            self.model.set_state(state)
            self._restoring = False
        except ModelError as error:
            self._restore_error = error

    def _test(self, chunk: Chunk, rows: Rows, requests: list[Request]) -> Floats | None:
        """Update the metrics, making any deferred predictions. Returns the scores of those."""
        predictions, fresh = rows.predictions_of(self.model.name), None
        if requests and REQUESTED in predictions.codes:  # labels came before the requests' results
            found = last_index_of(np.concatenate([keys for keys, _ in requests]), rows.keys)
            predictions = _filled(predictions, REQUESTED, [*map(self._result, requests)], found)
        if DEFERRED in predictions.codes:
            fresh = Predictions.null(self.model.name, len(rows))
            with self.model.log_errors():
                fresh = self.model.predict(chunk.X)
            predictions = _filled(predictions, DEFERRED, [fresh], np.arange(len(rows)))
        self.model.metrics.add(chunk.y, predictions, rows.keys, rows.weights)
        self._compare(chunk, rows, predictions)
        self.model.on_score(rows, chunk.y, predictions)
        return fresh.scores if fresh else None

    def _compare(self, chunk: Chunk, rows: Rows, own: Predictions) -> None:
        """Add rows to the comparison with the champion. A failure or a skip resets its streak."""
        self.comparison.add(
            replace(chunk, weights=rows.weights), rows.predictions_of(self.comparison.champion), own
        )
        counts, earlier = self.model.stats.counts, self._faults
        self._faults = counts["failed"] + counts["skipped_rows"]
        if self._faults > earlier:
            self.comparison.reset_streak()

    def _result(self, request: Request) -> Predictions:
        return request[1].result() or Predictions.null(self.model.name, len(request[0]))

    def _collect_state(self) -> Store:
        """Nothing while it is being restored: a state that fails to must not be written over."""
        comparison = {f"comparison/{self.model.name}": self.comparison.get_state()}
        return {} if self._restoring else {**self.model.sections(), **comparison}

    def _submit_or_skip(self, job: Callable[[], Any], rows: int) -> Future[Any]:
        """Submit a job, or skip its rows if the queue is full."""
        if self._jobs and self._jobs.qsize() >= _MAX_QUEUED_JOBS:
            self.model.stats.counts["skipped_rows"] += rows
            skipped: Future[None] = Future()
            skipped.set_result(None)
            return skipped
        return self._submit(job)

    def _submit(self, job: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        if self._jobs:
            self._jobs.put((job, future))
        else:
            self._run(job, future)
        return future

    def _run_jobs(self) -> None:
        assert self._jobs is not None
        while item := self._jobs.get():
            self._run(*item)

    def _run(self, job: Callable[[], Any], future: Future[Any]) -> None:
        result = None
        with self.model.log_errors():
            result = job()
        future.set_result(result)


def _filled(
    predictions: Predictions, code: int, parts: list[Predictions], found: Ints
) -> Predictions:
    """Replace each prediction of this code with that at its `found` in the parts, unless −1."""
    size, is_filled = len(found), (predictions.codes == code) & (found >= 0)
    rows = np.where(is_filled, size + found, np.arange(size))
    return Predictions.concatenate([predictions, *parts])[rows]

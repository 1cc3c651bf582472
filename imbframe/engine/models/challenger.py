"""A challenger: a model that is trained and scored, but whose predictions are not published."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np

from imbframe.compiled import Bools, Floats, Ints
from imbframe.engine.models.served import ModelError, ServedModel
from imbframe.engine.rows import DEFERRED, Predictions, Rows
from imbframe.engine.store import Store
from imbframe.errors import UserError
from imbframe.methods.base.chunker import Chunk

_MAX_QUEUED_JOBS = 32  # beyond them, rows are skipped


class Challenger:
    """Runs a model's jobs in order: with `background`, on a thread, so the champion never waits.

    Its predictions for inline-labelled rows are deferred until just before it learns their chunk.
    Pending rows it predicts as they come, or it would know more than the champion did.
    """

    def __init__(self, model: ServedModel, *, background: bool) -> None:
        self.model = model
        self._jobs: SimpleQueue[Any] | None = SimpleQueue() if background else None
        self._requests: list[tuple[Ints, Future[Predictions | None]]] = []
        self._saving: Future[Store | None] | None = None
        self._restoring = False
        self._restore_error: ModelError | None = None
        self._thread = threading.Thread(target=self._run_jobs, name=model.name, daemon=True)
        if self._jobs:
            self._thread.start()

    def load(self, store: Store) -> None:
        self.model.metrics.load(store)
        if state := self.model.saved_state(store):
            self._restoring = True
            self._submit(partial(self._restore, state))  # it may involve a slow fit

    def request_predictions(self, keys: Ints, X: Floats) -> None:
        self._requests.append((keys, self._offer(partial(self.model.predict, X), len(X))))

    def collect_predictions(self) -> list[tuple[Ints, Predictions]]:
        """The keys and results of the requests that have finished; nulls for a failed one."""
        requests, self._requests, results = self._requests, [], []
        for keys, future in requests:
            if future.done():
                null = partial(Predictions.null, self.model.name, len(keys))
                results.append((keys, future.result() or null()))
            else:
                self._requests.append((keys, future))
        return results

    def score(self, chunk: Chunk, rows: Rows) -> None:
        """Score it on rows, which `chunk` holds as it would learn them."""
        self._offer(partial(self._score, chunk, rows), len(chunk))

    def score_and_learn(
        self, chunk: Chunk, rows: Rows, class_keys: Sequence[str], categorical: Bools
    ) -> None:
        learn = partial(self.model.learn, chunk, class_keys, categorical)
        self._offer(lambda: learn(self._score(chunk, rows)), len(chunk))

    def correct_labels(self, keys: Ints, y: Ints) -> None:
        self._offer(partial(self.model.metrics.correct_labels, keys, y), 0)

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

    def begin_save(self) -> None:
        self._saving = self._saving or self._submit(self._sections)

    def finish_save(self, store: Store, timeout: float) -> None:
        """Write its state. If it is still busy, the older stays until the next checkpoint."""
        if self._saving and wait([self._saving], timeout).done:
            with self.model.log_errors():
                store.update(self._saving.result() or {})
            self._saving = None

    def close(self) -> None:
        if self._jobs:
            self._jobs.put(None)

    def _restore(self, state: dict[str, Any]) -> None:
        try:
            self.model.set_state(state)
            self._restoring = False
        except ModelError as error:
            self._restore_error = error

    def _score(self, chunk: Chunk, rows: Rows) -> Floats | None:
        """Make any deferred predictions, and update the metrics. Returns the chunk's scores."""
        earlier, fresh = rows.predictions_of(self.model.name), None
        if (is_deferred := earlier.codes == DEFERRED).any():
            fresh = Predictions.null(self.model.name, len(rows))
            with self.model.log_errors():
                fresh = self.model.predict(chunk.X)
            both = Predictions.concatenate([earlier, fresh])
            merged = both[np.arange(len(rows)) + len(rows) * is_deferred]
            rows = replace(rows, predictions={self.model.name: merged})
        self.model.score(rows, chunk.y)
        return fresh.scores if fresh else None

    def _sections(self) -> Store:
        sections: Store = {}
        if not self._restoring:  # state that could not be restored must not be written over
            self.model.save(sections)
        return sections

    def _offer(self, job: Callable[[], Any], rows: int) -> "Future[Any]":
        """Submit a job, or skip its rows if the queue is full."""
        if self._jobs and self._jobs.qsize() >= _MAX_QUEUED_JOBS:
            self.model.stats.counts["skipped_rows"] += rows
            skipped: Future[None] = Future()
            skipped.set_result(None)
            return skipped
        return self._submit(job)

    def _submit(self, job: Callable[[], Any]) -> "Future[Any]":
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

    def _run(self, job: Callable[[], Any], future: "Future[Any]") -> None:
        result = None
        with self.model.log_errors():
            result = job()
        future.set_result(result)

"""A model that is scored but does not publish, and so must never hold up the one that does."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np

from imbframe.compiled import Bools, Floats, Ints
from imbframe.engine.models.served import ModelError, ServedModel
from imbframe.engine.rows import NOT_YET, Rows, padded, said_by, unsaid
from imbframe.engine.store import Store
from imbframe.errors import UserError

_BACKLOG = 32  # jobs; beyond them, rows are skipped


class Challenger:
    """Runs a contender's work in order: on a thread of its own if `background`, else at once.

    It answers labelled rows a chunk at a time, just before it learns them. Rows whose labels are
    late it answers as they come, or it would be judged with more hindsight than the first model.
    """

    def __init__(self, contender: ServedModel, *, background: bool) -> None:
        self.contender, self.column = contender, said_by(contender.name)
        self._jobs: SimpleQueue[Any] | None = SimpleQueue() if background else None
        self._asked: list[tuple[Ints, Future[Any]]] = []
        self._saving: Future[Store | None] | None = None
        self._restoring = False
        self._unfit: ModelError | None = None
        self._thread = threading.Thread(target=self._serve, name=contender.name, daemon=True)
        if self._jobs:
            self._thread.start()

    def load(self, store: Store) -> None:
        self.contender.board.load(store)
        if state := store.get(f"model/{self.contender.name}"):
            self.contender.check(state)
            self._restoring = True
            self._submit(partial(self._restore, state))  # it may involve a slow fit

    def ask(self, keys: Ints, X: Floats) -> None:
        """Have it answer rows that are waiting for labels; `answers` yields them later."""
        self._asked.append((keys, self._offer(lambda: self.contender.answer(X)[0], len(X))))

    def answers(self) -> Iterator[tuple[Ints, Floats]]:
        asked, self._asked = self._asked, []
        for keys, future in asked:
            if future.done():
                yield keys, unsaid(len(keys)) if future.result() is None else future.result()
            else:
                self._asked.append((keys, future))

    def take(self, rows: Rows, y: Ints, keys: Sequence[str], kinds: Bools | None) -> None:
        """Score labelled rows and, if given the `kinds` of their columns, learn them."""
        self._offer(partial(self._take, rows, y, keys, kinds), len(y))

    def amend(self, keys: Ints, truth: Ints) -> None:
        self._offer(partial(self.contender.board.amend, keys, truth), 0)

    def poll(self) -> None:
        if self._unfit:
            raise UserError(
                f"A saved challenger cannot be restored: {self._unfit}. Fix that, or take it out "
                "of the models."
            )
        if self._jobs and not self._thread.is_alive():  # as when a plugin calls `sys.exit`
            raise UserError(
                f"The challenger {self.contender.name} has ended its thread. Fix it, or take it "
                "out of the models."
            )
        if self._jobs and self._jobs.empty():
            self._submit(self.contender.poll)

    def begin_save(self) -> None:
        self._saving = self._saving or self._submit(self._collect)

    def finish_save(self, store: Store, patience: float) -> None:
        """If it is still busy, its older state stays, and the next checkpoint gets this one."""
        if self._saving and wait([self._saving], patience).done:
            with self.contender.log_errors():
                store.update(self._saving.result() or {})
            self._saving = None

    def close(self) -> None:
        if self._jobs:
            self._jobs.put(None)

    def _restore(self, state: dict[str, Any]) -> None:
        try:
            self.contender.set_state(state)
            self._restoring = False
        except ModelError as error:
            self._unfit = error

    def _take(self, rows: Rows, y: Ints, keys: Sequence[str], kinds: Bools | None) -> None:
        contender, scores = self.contender, None
        earlier = rows.get(self.column, unsaid(len(y)))
        if (unasked := earlier[:, :1] == NOT_YET).any():
            now = unsaid(len(y))
            with contender.log_errors():
                now, scores = contender.answer(rows["x"])
            width = max(now.shape[1], earlier.shape[1])
            earlier = np.where(unasked, padded(now, width), padded(earlier, width))
        contender.board.add(y, earlier, rows["key"])
        if kinds is not None:
            contender.learn(rows["x"], y, keys, kinds, scores)

    def _collect(self) -> Store:
        sections: Store = {}
        if not self._restoring:  # state that could not be restored must not be written over
            self.contender.save(sections)
        return sections

    def _offer(self, job: Callable[[], Any], rows: int) -> "Future[Any]":
        if self._jobs and self._jobs.qsize() >= _BACKLOG:
            self.contender.work.events["skipped_rows"] += rows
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

    def _serve(self) -> None:
        assert self._jobs is not None
        while item := self._jobs.get():
            self._run(*item)

    def _run(self, job: Callable[[], Any], future: "Future[Any]") -> None:
        result = None
        with self.contender.log_errors():
            result = job()
        future.set_result(result)

"""A state file with a write-behind buffer, so that answers need not wait for the disk."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any, override

from imbframe.io.state import StateFile
from imbframe.io.threads import Task
from imbframe.packing import unpack

_BUFFER_BYTES = 64 << 20

Changes = dict[str, bytes | None]  # packed sections; None deletes one


class WriteBehindStateFile(StateFile):
    """Buffers changes, which `begin_commit` has a thread write and commit in one transaction.

    Meanwhile, sections that the transaction does not touch are read through a second connection.

    Attributes:
        uncommitted_bytes: The size of the sections that were set since the last `begin_commit`.
    """

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._reader = self._cleanup.enter_context(closing(sqlite3.connect(self.path)))
        self._buffer: Changes = {}
        self._buffered_bytes = self.uncommitted_bytes = 0
        self._in_transaction: set[str] = set()
        self._commit: Task[float] | None = None
        self._cleanup.callback(lambda: self._commit and self._commit.wait(inf))

    @property
    def is_committing(self) -> bool:
        return bool(self._commit and not self._commit.done)

    def begin_commit(self) -> Task[float]:
        """Start to commit all changes so far. The task's result is the seconds that it took."""
        self._await_commit()
        self.uncommitted_bytes = 0
        self._commit = Task("checkpoint", partial(self._write_and_commit, self._take_buffer()))
        return self._commit

    @override
    def commit(self) -> None:
        self.begin_commit()
        self._await_commit()

    @override
    def rollback(self) -> None:
        """Drop the changes since the last `begin_commit`."""
        self._await_commit()
        self._buffer, self._buffered_bytes, self._in_transaction = {}, 0, set()
        self.uncommitted_bytes = 0
        super().rollback()

    @override
    def __getitem__(self, name: str) -> Any:
        if name in self._buffer:
            if (body := self._buffer[name]) is None:
                raise KeyError(name)
            return unpack(body)
        if self.is_committing and name not in self._in_transaction:
            return self._read(name, self._reader)
        self._await_commit()
        return super().__getitem__(name)

    @override
    def __setitem__(self, name: str, value: Any) -> None:
        self._buffer[name] = body = self._packed(name, value)
        self._buffered_bytes += len(body)
        self.uncommitted_bytes += len(body)
        if self._buffered_bytes > _BUFFER_BYTES:
            self._await_commit()
            self._write_all(self._take_buffer())

    @override
    def __delitem__(self, name: str) -> None:
        self._buffer[name] = None

    @override
    def __iter__(self) -> Iterator[str]:
        self._await_commit()
        names = dict.fromkeys(super().__iter__(), b"") | self._buffer
        return iter(sorted(name for name, body in names.items() if body is not None))

    def _take_buffer(self) -> Changes:
        changes, self._buffer, self._buffered_bytes = self._buffer, {}, 0
        self._in_transaction |= changes.keys()
        return changes

    def _write_all(self, changes: Changes) -> None:
        while changes:
            self._write(*changes.popitem())

    def _write_and_commit(self, changes: Changes) -> float:
        start = monotonic()
        self._write_all(changes)
        super().commit()
        return monotonic() - start

    def _await_commit(self) -> None:
        """Raises if it has failed."""
        if self._commit:
            self._commit.wait(inf)
            self._commit.check()
            self._commit, self._in_transaction = None, set()

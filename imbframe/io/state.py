"""The state file: named sections in SQLite, which all change together at a commit."""

import fcntl
import os
import shutil
import sqlite3
import zlib
from collections.abc import Iterator, MutableMapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from imbframe.engine.store import Store, Unsavable
from imbframe.errors import UserError
from imbframe.packing import pack, unpack

FORMAT = 2
FILE_NAME = "state.sqlite"
ADDED = "added"  # a state's folder for models that were trained while its daemon may have run
_APPLICATION_ID = 0x696D6266
_CHECKED_WHOLE = 256 << 20  # bytes; a larger file is checked section by section, as it is read
# SQLite refuses a value of over 1 GB, so a larger section goes on in rows of its own. Their names
# are the section's, this separator and a number, and they have no checksum.
_ROW_BYTES, _CONTINUED = 256 << 20, "\x1f"
_CONTINUATIONS = "sections WHERE name > ?1 || char(31) AND name < ?1 || char(32)"


class StateFile(MutableMapping[str, Any]):
    """The state's sections, as a mapping in one SQLite file. A writer locks the directory."""

    def __init__(self, directory: Path, *, create: bool = True, read_only: bool = False) -> None:
        self.path, self.format = directory / FILE_NAME, FORMAT
        with ExitStack() as stack, self._explained():
            if not (create or self.path.exists()):
                raise UserError(
                    f"{directory} holds no {FILE_NAME}. Name its directory with --state."
                )
            if not read_only:
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._lock(stack.enter_context((directory / "lock").open("a")).fileno())
                if not self.path.exists():
                    self._create()
                self._make_private()
            connection = sqlite3.connect(self.path, check_same_thread=False)
            self._db = stack.enter_context(closing(connection))
            self._verify()
            self._db.execute("PRAGMA journal_size_limit = 16777216")
            # So that the secrets which a migration takes out do not stay in free pages.
            self._db.execute(f"PRAGMA secure_delete = {'ON' if self.format < FORMAT else 'FAST'}")
            if read_only:
                self._db.execute("BEGIN")  # see one checkpoint, while the daemon writes the next
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def __getitem__(self, name: str) -> Any:
        return self._read(name, self._db)

    def __setitem__(self, name: str, value: Any) -> None:
        self._write(name, self._packed(name, value))

    def __delitem__(self, name: str) -> None:
        self._write(name, None)

    def __iter__(self) -> Iterator[str]:
        rows = self._run("SELECT name FROM sections ORDER BY name")
        return (name for (name,) in rows if _CONTINUED not in name)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def commit(self) -> None:
        """Make the changes take effect. The file then has the current format."""
        if self.format < FORMAT:
            self._run(f"PRAGMA user_version = {FORMAT}")
        with self._explained():
            self._db.commit()
        self.format = FORMAT

    def rollback(self) -> None:
        self._db.rollback()

    def size(self) -> int:
        return self.path.stat().st_size

    def _read(self, name: str, db: sqlite3.Connection) -> Any:
        run = partial(self._run, db=db)
        for checksum, body in run("SELECT checksum, body FROM sections WHERE name = ?", name):
            rest = run(f"SELECT body FROM {_CONTINUATIONS} ORDER BY name", name)
            parts = [body, *(part for (part,) in rest)]
            is_whole = all(isinstance(part, bytes) for part in parts)
            if not is_whole or _checksum(name, body := b"".join(parts)) != checksum:
                raise self._damaged(f"its section {name!r} fails its checksum")
            return unpack(body)
        raise KeyError(name)

    @staticmethod
    def _packed(name: str, value: Any) -> bytes:
        try:
            return pack(value)
        except (TypeError, OverflowError) as error:
            raise Unsavable(f"{name} cannot be saved: {error}.") from error

    def _write(self, name: str, packed: bytes | None) -> None:
        """Replace a section or, with None, delete it."""
        self._run(f"DELETE FROM {_CONTINUATIONS}", name)
        if packed is None:
            self._run("DELETE FROM sections WHERE name = ?", name)
            return
        body = memoryview(packed)
        self._run(
            "INSERT INTO sections VALUES (?, ?, ?) ON CONFLICT (name) "
            "DO UPDATE SET checksum = excluded.checksum, body = excluded.body",
            *(name, _checksum(name, body), body[:_ROW_BYTES]),
        )
        for start in range(_ROW_BYTES, len(body), _ROW_BYTES):
            row = f"{name}{_CONTINUED}{start:016d}", body[start : start + _ROW_BYTES]
            self._run("INSERT INTO sections VALUES (?, NULL, ?)", *row)

    def _lock(self, descriptor: int) -> None:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"Another imbframe process is using {self.path.parent}. "
                "Stop it, or give this one its own --state."
            ) from None

    def _create(self) -> None:
        """Under another name first, so that an empty file can only mean damage."""
        draft = self.path.with_suffix(".new")
        draft.unlink(missing_ok=True)
        draft.touch(0o600)  # SQLite gives its log the same mode
        with closing(sqlite3.connect(draft)) as db:
            db.executescript(f"""
                PRAGMA page_size = 16384;
                PRAGMA application_id = {_APPLICATION_ID};
                PRAGMA user_version = {FORMAT};
                CREATE TABLE sections (name TEXT PRIMARY KEY, checksum INTEGER, body BLOB);
                PRAGMA journal_mode = WAL;
            """)
        for suffix in ("-wal", "-shm"):  # those of a file that has been deleted
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)
        draft.rename(self.path)

    def _make_private(self) -> None:
        """It holds rows of the users' data, and the directory may be one that others can read."""
        for path in (Path(f"{self.path}{suffix}") for suffix in ("", "-wal", "-shm")):
            with suppress(FileNotFoundError, PermissionError):  # a volume may have another owner
                path.chmod(0o600)

    def _verify(self) -> None:
        if self._run("PRAGMA application_id") != [(_APPLICATION_ID,)]:
            raise self._damaged("it is empty, or not imbframe's")
        self.format = int(self._run("PRAGMA user_version")[0][0])
        if self.format > FORMAT:
            raise UserError(
                f"{self.path} has format {self.format}, and this release reads up to {FORMAT}. "
                "Upgrade imbframe."
            )
        if self.size() <= _CHECKED_WHOLE and self._run("PRAGMA integrity_check") != [("ok",)]:
            raise self._damaged("it fails SQLite's integrity check")

    def _run(self, statement: str, *values: Any, db: sqlite3.Connection | None = None) -> list[Any]:
        with self._explained():
            return (db or self._db).execute(statement, values).fetchall()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_ERROR:
                raise self._damaged(str(error)) from error
            raise UserError(
                f"{self.path} cannot be used: {error}. Check the disk's free space and the "
                "directory's permissions, then start again: the last checkpoint is whole."
            ) from error
        except sqlite3.DataError as error:  # a limit of SQLite's, and no fault of the file
            raise Unsavable(f"{self.path} cannot hold the state: {error}.") from error
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            raise self._damaged(str(error)) from error

    def _damaged(self, cause: str) -> UserError:
        return UserError(
            f"{self.path} is damaged: {cause}. Restore a copy, or move the directory away and "
            'start with on_lost_state = "relearn".'
        )


@contextmanager
def new_state(directory: Path) -> Iterator[StateFile]:
    """A state that holds nothing yet, and is committed if all goes well."""
    with StateFile(directory) as state:
        if len(state):
            raise UserError(f"{directory} already holds a state. Move it away, or name another.")
        yield state
        state.commit()


@contextmanager
def added_models(directory: Path, *, read_only: bool = False) -> Iterator[Store]:
    """Open the models that `evaluate --state` left for the state's next start.

    Unless `read_only`, they are then deleted.
    """
    if not (path := directory / ADDED / FILE_NAME).exists():
        yield {}
        return
    with StateFile(path.parent, read_only=read_only) as added:
        yield added
        if not read_only:
            shutil.rmtree(path.parent)


def check_writable(directory: Path) -> None:
    """Raise unless a daemon could keep its state there. Nothing is created."""
    nearest = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UserError(
            f"{nearest} is no directory that can be written to. Choose another --state."
        )


def _checksum(name: str, body: bytes | memoryview) -> int:
    return zlib.crc32(body, zlib.crc32(name.encode()))

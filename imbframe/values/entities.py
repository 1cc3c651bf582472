"""An entity, such as a card or a device, as a keyed hash of its id."""

from hashlib import blake2b
from typing import Any

import numpy as np

from imbframe.compiled import Floats
from imbframe.values.cache import BoundedCache
from imbframe.values.categories import category_text

_MISSING = bytes(8)


class EntityHasher:
    """Hashes ids to 64 bits with keyed BLAKE2b. Spellings of one category are one entity.

    >>> hasher = EntityHasher(b"secret")
    >>> hasher.digest(17) == hasher.digest(" 17.0") != EntityHasher(b"other").digest(17)
    True
    """

    def __init__(self, key: bytes) -> None:
        self._keyed = blake2b(key=blake2b(key).digest(), digest_size=8)
        self.salt = int.from_bytes(self._keyed.digest(), signed=True)  # for quicker hashes
        self.digest = BoundedCache(self._digest).__getitem__

    def encode(self, values: list[Any]) -> tuple[Floats, list[int]]:
        """(2, rows): each hash's halves, or NaN; and the rows that hold an object or a list."""
        unreadable = []
        try:
            digests = b"".join(map(self.digest, values))
        except TypeError:
            unreadable = [row for row, v in enumerate(values) if isinstance(v, dict | list)]
            digests = b"".join(
                self.digest(None if isinstance(v, dict | list) else v) for v in values
            )
        halves = np.frombuffer(digests, "<u4").reshape(-1, 2).T
        return np.where(halves.any(axis=0), halves, np.nan), unreadable

    def _digest(self, value: Any) -> bytes:
        if isinstance(value, bytes):  # no record holds bytes, so this has been hashed already
            return value
        if not (text := category_text(value)):
            return _MISSING
        own = self._keyed.copy()
        own.update(text.encode(errors="surrogatepass"))
        return own.digest()

"""What a learner and its scorers exchange: the layout of the profiles, and rows of them."""

from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec
import numpy as np

from imbframe.engine.features.stage import FeatureStage
from imbframe.plugin.features import Key


class TableLayout(msgspec.Struct, frozen=True):
    """One table of profiles.

    Attributes:
        sizes: The bytes of a row, by array.
        label_free: The arrays that records update, and labels do not.
    """

    key: Key
    capacity: int
    sizes: dict[str, int]
    label_free: list[str]


class ProfileLayout(NamedTuple):
    """The tables that some features need, and a name that no other layout has."""

    id: str
    tables: list[TableLayout]

    @classmethod
    def of(cls, stage: FeatureStage, features: set[str]) -> ProfileLayout | None:
        """None if these features need no profiles."""
        profiles, tables = stage.profiles, dict[Key, TableLayout]()
        for group in (own for own in profiles.groups if not features.isdisjoint(own.features)):
            for key, dtype in group.state.items():
                empty = TableLayout(key, profiles.tables[key].capacity, {}, [])
                table, name = tables.setdefault(key, empty), profiles.array_name(group, key)
                table.sizes[name] = np.dtype(dtype).itemsize
                table.label_free.extend([] if group.uses_labels else [name])
        # Arrays are numbered within a state, and the salt tells the entity keys of states apart.
        arrays = sorted((own.key, *item) for own in tables.values() for item in own.sizes.items())
        described = msgspec.msgpack.encode([stage.salt, arrays])
        return (
            cls(blake2b(described, digest_size=8).hexdigest(), [*tables.values()])
            if tables
            else None
        )


class ProfileRows(NamedTuple):
    """Some rows of a table.

    Attributes:
        table: Its index in the layout.
        places: The hashes of the rows' keys; the slots of a ring buffer; or for the whole stream's
            profile, which can be large, the numbers of blocks of its bytes.
        arrays: (rows, bytes), by name.
    """

    table: int
    places: Any
    arrays: dict[str, Any]

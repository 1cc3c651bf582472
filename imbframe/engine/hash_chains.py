"""Kernels of a hash table with chaining, whose entries are the slots of an array of keys."""

import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Ints, kernel

Links = NDArray[np.int32]  # slot + 1, so that 0 ends a chain


@kernel
def find(heads: Links, links: Links, keys: Ints, key: int) -> int:
    slot = heads[key % len(heads)] - 1
    while slot >= 0 and keys[slot] != key:
        slot = links[slot] - 1
    return int(slot)


@kernel
def link(heads: Links, links: Links, key: int, slot: int) -> None:
    links[slot], heads[key % len(heads)] = heads[key % len(heads)], slot + 1


@kernel
def unlink(heads: Links, links: Links, key: int, slot: int) -> None:
    before = heads[key % len(heads)] - 1
    if before == slot:
        heads[key % len(heads)] = links[slot]
        return
    while links[before] - 1 != slot:
        before = links[before] - 1
    links[before] = links[slot]

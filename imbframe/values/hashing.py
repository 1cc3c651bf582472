"""The steps that the quick, unkeyed hashes share. Their results are saved, and must not change."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Ints, inlined

MULTIPLIER = 0x2545F4914F6CDD1D  # that of xorshift64*; it spreads low bits over the high ones


@inlined
def splitmix(bits: Any) -> Any:
    """The mixing step of splitmix64, on an unsigned integer."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def as_code_points(texts: Sequence[str]) -> tuple[NDArray[np.uint32], Ints]:
    """Texts for a kernel: all their code points in one array, and each one's length."""
    code_points = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
    return code_points, np.fromiter(map(len, texts), np.int64, len(texts))

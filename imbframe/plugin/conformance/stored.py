"""What a stream learner's state is after a checkpoint, and which part of it would not survive."""

from typing import Any

import numpy as np

from imbframe.plugin.conformance.subject import Nonconformance, require


def stored(value: Any, path: str = "state") -> Any:
    """`value` as `set_state` gets it back: tuples as lists, numpy's scalars as Python's."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray):
        require(value.dtype.kind in "biufU", f"{path} is an array of {value.dtype}")
        return np.array(value, order="C")
    if type(value) in (list, tuple):
        return [stored(item, f"{path}[{i}]") for i, item in enumerate(value)]
    if type(value) is dict:
        for key in value:
            require(isinstance(key, str | int | np.integer), f"{path} has the key {key!r}")
        return {stored(k, path): stored(v, f"{path}[{k!r}]") for k, v in value.items()}
    if type(value) is int:
        require(-(2**63) <= value < 2**64, f"{path} is an integer of more than 64 bits")
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    raise Nonconformance(f"{path} is of the type {type(value).__name__}")

"""What a stream learner's state is after a checkpoint, and which part of it would not survive."""

from typing import Any

from imbframe.packing import pack, unpack
from imbframe.plugin.conformance.subject import Nonconformance


def stored(value: Any, path: str = "state") -> Any:
    """`value` as `set_state` gets it back: tuples as lists, numpy's scalars as Python's."""
    try:
        return unpack(pack(value))
    except (TypeError, OverflowError) as error:
        inner = value.items() if isinstance(value, dict) else ()
        for key, part in enumerate(value) if isinstance(value, list | tuple) else inner:
            stored(part, f"{path}[{key!r}]")
        raise Nonconformance(f"{path} cannot be saved: {error}") from None

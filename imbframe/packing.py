"""Plain values and arrays as bytes: MessagePack, in which nothing can stand for code."""

from typing import Any

import msgspec
import numpy as np

_ARRAY = 1  # the extension type


def pack(value: Any) -> bytes:
    return _ENCODER.encode(value)


def unpack(data: bytes | memoryview) -> Any:
    """Raises `ValueError` or `TypeError` for bytes that `pack` did not write."""
    return _DECODER.decode(data)


def _pack_numpy(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufU":
        what = f"an array of {value.dtype}" if hasattr(value, "dtype") else type(value).__name__
        raise TypeError(f"state may hold plain values and arrays of numbers or text, not {what}")
    parts = value.dtype.str, value.shape, np.ascontiguousarray(value).data
    return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode(parts))


def _unpack_array(code: int, data: memoryview) -> Any:
    dtype, shape, values = _PARTS.decode(data)
    return np.frombuffer(values, dtype).reshape(shape).copy()  # frombuffer refuses objects


_PARTS = msgspec.msgpack.Decoder(tuple[str, list[int], memoryview])
_ENCODER = msgspec.msgpack.Encoder(enc_hook=_pack_numpy)
_DECODER = msgspec.msgpack.Decoder(ext_hook=_unpack_array)

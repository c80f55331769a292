"""Collections of keys, as users hold them."""

from collections.abc import Iterable
from os import PathLike
from typing import Any, SupportsIndex, TypeAlias
from uuid import UUID

import numpy as np

from ._columns import has_null, type_name
from ._native import Keys

Key: TypeAlias = str | bytes | SupportsIndex | UUID | PathLike[str]
KeyList: TypeAlias = Iterable[Key] | Keys

INT64 = np.dtype(np.int64)


def spell(keys: KeyList) -> Keys:
    """Takes any iterable of keys, or an array, tensor or data frame's column of them."""
    # The usual case comes first: the checks below add a twentieth to a gather.
    if type(keys) is np.ndarray and keys.dtype is INT64 and keys.strides == (8,):
        return Keys.of_integers(keys)
    if isinstance(keys, Keys):
        return keys
    if isinstance(keys, str | bytes | bytearray):
        raise TypeError(f"expected several keys, not one {type(keys).__name__}")
    if not hasattr(keys, "__array__"):
        return Keys(keys)
    column: Any = keys
    if has_null(column):
        raise ValueError("one of the keys is null")
    array = np.asarray(column.cpu() if hasattr(column, "is_cuda") else column)
    if array.ndim != 1:
        raise ValueError(f"an array of keys has one dimension, not shape {array.shape}")
    kind = array.dtype.kind
    if kind == "i" or (kind == "u" and array.itemsize < 8):
        return Keys.of_integers(np.ascontiguousarray(array, np.int64))
    names = array.tolist()
    # Arrow's UUIDs reach NumPy as their 16 bytes.
    if kind == "O" and "arrow.uuid" in type_name(column):
        names = [UUID(bytes=it) if isinstance(it, bytes) else it for it in names]
    return Keys(names)

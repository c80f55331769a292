"""The ways in which a caller may hand over records."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any

import numpy as np

from ._arrays import DEFAULT_FIELD, Array, Field, is_tensor, to_field
from ._columns import library_of, to_array
from ._native import Keys


def named_fields(record: Any, keywords: Mapping[str, Any]) -> Mapping[str, Any]:
    """The fields of a mapping or of a lone array, and those given as keywords."""
    if record is None:
        return keywords
    named = record if isinstance(record, Mapping) else {DEFAULT_FIELD: record}
    if twice := keywords.keys() & named.keys():
        raise ValueError(f"field {twice.pop()!r} is given twice")
    return {**named, **keywords}


def to_fields(named: Mapping[str, Any]) -> list[Field]:
    return [to_field(name, value) for name, value in named.items()]


def unboxed(name: str, column: Any) -> Any:
    """A data frame's column as an array or a list of rows, and anything else as it is."""
    if library_of(column) == "datasets":
        column = column[:]
    if not hasattr(column, "__array__") or is_tensor(column):
        return column
    array = to_array(name, column)
    return list(array) if array.dtype == object and array.ndim == 1 else array


def is_ragged(column: Any) -> bool:
    """Whether a column is a list of rows, each an array of its own."""
    if not isinstance(column, list | tuple) or not column:
        return False
    return isinstance(column[0], Sized)


def _alike(name: str, rows: Sequence[Any]) -> list[Array]:
    """Lists as arrays of one dtype, where NumPy would make floats of `[]` and integers
    of `[1]` beside `[0.5]`. An empty one is also as wide as all the others."""
    arrays = [to_field(name, row).array for row in rows]
    filled = [it for it in arrays if it.size]
    dtypes = {it.dtype for it in filled} or {np.dtype(np.float64)}
    if len(dtypes) > 1:
        values = [value for it in filled for value in it.reshape(-1).tolist()]
        dtypes = {to_field(name, values).array.dtype}
    if len(widths := {it.shape[1:] for it in filled}) == 1:
        empty = np.empty((0, *widths.pop()))
        arrays = [it if len(it) else empty for it in arrays]
    dtype = dtypes.pop()
    return [it.astype(dtype, copy=False) for it in arrays]


def _rows(name: str, column: Any) -> list[Field]:
    if not is_ragged(column):
        whole = to_field(name, column)
        parts = whole.array if whole.shape else ()
        return [Field(name, whole.dtype, it.shape, it.reshape(-1)) for it in parts]
    if all(isinstance(row, list | tuple) for row in column):
        column = _alike(name, column)
    return [to_field(name, row) for row in column]


def _contents(record: Sequence[Field]) -> list[tuple[str, Sequence[int], bytes]]:
    return [(field.dtype, field.shape, field.flat.tobytes()) for field in record]


def to_records(named: Mapping[str, Any], keys: Keys) -> list[Sequence[Field]]:
    """A record for each key, from its row of these columns."""
    columns, count = {name: _rows(name, it) for name, it in named.items()}, len(keys)
    for name, rows in columns.items():
        if len(rows) != count:
            raise ValueError(f"field {name!r} has {len(rows)} rows for {count} keys")
    records: list[Sequence[Field]] = list(zip(*columns.values(), strict=True))
    # The store checks this for rows of one shape, and takes these as single records.
    firsts: dict[str | bytes, int] = {}
    for row, record in enumerate(records):
        first = firsts.setdefault(keys[row], row)
        if first != row and _contents(records[first]) != _contents(record):
            raise ValueError(
                f"rows {first} and {row} differ, and both have the key"
                f" `{keys.display(row)}`"
            )
    return records

"""Lists and data frames' columns as arrays, without what NumPy would lose on the way.

The libraries are known by their objects' modules, so that none has to be installed.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Up to here, a float64 holds every integer.
EXACT = 2**53


def library_of(value: object) -> str:
    return type(value).__module__.partition(".")[0]


def type_name(column: object) -> str:
    """What its library calls the type of a column's elements."""
    return str(getattr(column, "dtype", getattr(column, "type", "")))


def _columns(value: Any) -> list[Any]:
    """The columns of a frame or a table, and none of anything else."""
    library = library_of(value)
    if library not in ("pandas", "polars", "pyarrow") or not hasattr(
        type(value), "columns"
    ):
        return []
    if library == "pandas":
        return [column for _, column in value.items()]
    return value.get_columns() if library == "polars" else value.columns


def _arrow_has_null(array: Any) -> bool:
    if hasattr(array, "chunks"):
        return any(map(_arrow_has_null, array.chunks))
    if not hasattr(array, "null_count"):
        return not array.is_valid or (
            hasattr(array, "values") and _arrow_has_null(array.values)
        )
    if array.null_count:
        return True
    if hasattr(array, "storage"):
        return _arrow_has_null(array.storage)
    if hasattr(array, "dictionary"):
        return _arrow_has_null(array.dictionary_decode())
    return hasattr(array, "value_lengths") and _arrow_has_null(array.flatten())


def _polars_has_null(series: Any) -> bool:
    polars = sys.modules["polars"]
    if series.null_count():
        return True
    if series.dtype not in (polars.List, polars.Array):
        return False
    # An empty list would explode into a null.
    lists = series.list if series.dtype == polars.List else series.arr
    filled = series.filter(lists.len() > 0)
    return len(filled) > 0 and _polars_has_null(filled.explode())


def _pandas_has_null(column: Any) -> bool:
    if hasattr(column.dtype, "pyarrow_dtype"):
        return _arrow_has_null(sys.modules["pyarrow"].array(column))
    # Among NumPy's own floats, NaN is a value.
    is_plain = isinstance(column.dtype, np.dtype) or type_name(column).startswith(
        "float"
    )
    return not is_plain and bool(column.isna().any())


_HAS_NULL = {
    "pyarrow": _arrow_has_null,
    "polars": _polars_has_null,
    "pandas": _pandas_has_null,
}


def has_null(value: Any) -> bool:
    """Whether a column or a frame has a null, which NumPy would turn into NaN."""
    check = _HAS_NULL.get(library_of(value))
    if check is None or not hasattr(value, "__array__"):
        return False
    return any(map(check, _columns(value) or [value]))


def _is_rounded(value: Any, array: NDArray[Any]) -> bool:
    """Whether an integer in `value` is another number among the floats of `array`."""
    if columns := _columns(value):
        pairs = zip(columns, array.T, strict=True)
        return any(_is_rounded(np.asarray(it).tolist(), floats) for it, floats in pairs)
    is_large = np.abs(array.real) >= EXACT
    given = np.asarray(value, object)
    return any(
        isinstance(it, int | np.integer) and int(it) != stored
        for it, stored in zip(given[is_large], array[is_large].tolist(), strict=True)
    )


def to_array(name: str, value: Any) -> NDArray[Any]:
    """`np.asanyarray`, but for a null or an integer that it would change."""
    if has_null(value):
        raise ValueError(
            f"field {name!r} has a null, which a tensor cannot hold; fill or drop it"
        )
    try:
        array = np.asanyarray(value)
    except ValueError as error:
        raise ValueError(f"field {name!r} is not an array: {error}") from error
    if (
        array.dtype not in (np.float64, np.complex128)
        or type_name(value).lower().startswith(("float", "double", "complex"))
        or not (np.abs(array.real) >= EXACT).any()
    ):
        return array
    if isinstance(value, list | tuple):
        # NumPy makes floats of unsigned hashes, if only some of them fit an int64.
        given = np.asarray(value, object)
        if all(isinstance(it, int | np.integer) and it >= 0 for it in given.flat):
            return given.astype(np.uint64)
    if _is_rounded(value, array):
        raise ValueError(
            f"field {name!r} has an integer that {array.dtype} would round;"
            " give it one integer dtype, or split the field"
        )
    return array

"""Arrays and tensors as the store's fields, and back."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._columns import to_array
from ._native import Rows

Array: TypeAlias = NDArray[Any]

DEFAULT_FIELD = "data"

# What NumPy lacks, by the name that PyTorch and ml_dtypes share.
EXOTIC = {"bf16": "bfloat16", "f8e4m3": "float8_e4m3fn", "f8e5m2": "float8_e5m2"}
_PLAIN = {
    "bool": "?",
    **{f"{kind}{8 * size}": f"<{kind}{size}" for kind in "ui" for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": f"<f{size}" for size in (2, 4, 8)},
    "c64": "<c8",
    "c128": "<c16",
}
_BITS = {"bf16": "<i2", "f8e4m3": "i1", "f8e5m2": "i1"}
# Burn's own types, which are read as what they are laid out like.
ALIASES = {"flex32": "f32", "bool32": "u32"}

# The NumPy type that holds the bits of each of the store's.
CARRIERS = {name: np.dtype(code) for name, code in (_PLAIN | _BITS).items()}
CARRIERS |= {alias: CARRIERS[name] for alias, name in ALIASES.items()}

_BY_DTYPE = {CARRIERS[name]: name for name in _PLAIN}
_BY_EXOTIC_NAME = {theirs: ours for ours, theirs in EXOTIC.items()}


class Field(NamedTuple):
    """A tensor as the native module takes it."""

    name: str
    dtype: str
    shape: Sequence[int]
    flat: Array

    @property
    def array(self) -> Array:
        return self.flat.reshape(self.shape)


def is_tensor(value: object) -> bool:
    # Whoever has a tensor has imported PyTorch.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _tensor_bits(name: str, tensor: Any) -> tuple[str, Array]:
    torch = sys.modules["torch"]
    exotic = _BY_EXOTIC_NAME.get(str(tensor.dtype).removeprefix("torch."))
    try:
        if exotic is None:
            return bits(name, tensor.numpy(force=True))
        carrier = torch.int16 if tensor.element_size() == 2 else torch.int8
        return exotic, tensor.detach().resolve_neg().view(carrier).numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise TypeError(f"field {name!r} cannot be stored: {error}") from error


def bits(name: str, value: Any) -> tuple[str, Array]:
    """The store's dtype for `value`, and its elements, without a copy where it can."""
    if type(value) is not np.ndarray:
        if is_tensor(value):
            return _tensor_bits(name, value)
        if isinstance(value, np.ma.MaskedArray):
            raise TypeError(f"field {name!r} would lose its mask; store `.filled()`")
        if isinstance(value, bytes | bytearray):
            return "u8", np.frombuffer(value, np.uint8)
        value = np.asarray(to_array(name, value))
    if not value.dtype.isnative:
        value = value.byteswap().view(value.dtype.newbyteorder("="))
    if dtype := _BY_DTYPE.get(value.dtype):
        return dtype, value
    if dtype := _BY_EXOTIC_NAME.get(value.dtype.name):
        return dtype, value.view(CARRIERS[dtype])
    raise TypeError(
        f"field {name!r} has dtype {value.dtype}, and a store holds booleans and numbers"
        " of up to 64 bits; encode text as bytes, and fill in any None"
    )


def to_field(name: str, value: Any) -> Field:
    if not isinstance(name, str):
        raise TypeError(f"a field's name is a str, not {type(name).__name__}")
    dtype, array = bits(name, value)
    flat = np.ascontiguousarray(array, CARRIERS[dtype]).reshape(-1)
    return Field(name, dtype, array.shape, flat)


def to_numpy(dtype: str, carrier: Array) -> Array:
    if dtype not in EXOTIC:
        return carrier
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError(
            f"NumPy has no {EXOTIC[dtype]}: install ml_dtypes, or read tensors with"
            " firebox.torch"
        ) from None
    return carrier.view(np.dtype(getattr(ml_dtypes, EXOTIC[dtype])))


def stored_fields(rows: Rows, row: int) -> list[Field]:
    """Read-only views of a record, or the error for one that is missing or damaged."""
    return [
        Field(name, dtype, shape, np.frombuffer(view, CARRIERS[dtype]))
        for (name, dtype, shape), view in rows.views(row)
    ]

"""From keys to one array for each field."""

import cmath
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from ._arrays import ALIASES, CARRIERS, EXOTIC, Array, bits, is_tensor
from ._native import Handle, Keys, Rows

Side: TypeAlias = Literal["left", "right"]
Names: TypeAlias = str | Iterable[str]
Pad: TypeAlias = bool | Names | Mapping[str, Side]
# The dtype and the shape of a row, by field.
Layout: TypeAlias = dict[str, tuple[str, Sequence[int]]]
# Gives an array of a dtype's bits the type that the caller wants, without a copy.
Convert: TypeAlias = Callable[[str, Array], Any]

LENGTHS = ".lengths"
_WHOLE = ("bool", "u", "i")
# The largest finite value of each float that Python's own exceeds.
_LARGEST = {
    "f8e4m3": 448.0,
    "f8e5m2": 57344.0,
    "f16": 65504.0,
    "bf16": (2 - 2**-7) * 2.0**127,
    "f32": (2 - 2**-23) * 2.0**127,
    "c64": (2 - 2**-23) * 2.0**127,
}


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _require(names: Iterable[str], fields: Iterable[str], argument: str) -> None:
    for name in names:
        if name not in fields:
            raise KeyError(
                f"`{argument}`: there is no field {name!r}, only {list(fields)}"
            )


def check_side(side: str) -> None:
    if side not in ("left", "right"):
        raise ValueError(f"padding is on the 'left' or the 'right', not {side!r}")


def _sides(pad: Pad, layout: Layout) -> dict[str, Side]:
    """The side on which each padded field is padded."""
    if isinstance(pad, bool):
        return {name: "right" for name, (_, shape) in layout.items() if pad and shape}
    sides: dict[str, Side] = dict(
        pad if isinstance(pad, Mapping) else dict.fromkeys(listed(pad), "right")
    )
    _require(sides, layout, "pad")
    for side in sides.values():
        check_side(side)
    return sides


def _holds(dtype: str, value: complex) -> bool:
    """Whether a dtype has this value or, if it is a float, one that it rounds to."""
    if value.imag and not dtype.startswith("c"):
        return False
    if dtype == "bool":
        return value in (0, 1)
    if dtype.startswith(_WHOLE):
        limits = np.iinfo(CARRIERS[dtype])
        return limits.min <= value.real <= limits.max and value == int(value.real)
    if cmath.isinf(value):
        return dtype != "f8e4m3"
    largest = _LARGEST.get(dtype, sys.float_info.max)
    return cmath.isnan(value) or max(abs(value.real), abs(value.imag)) <= largest


def _padding(name: str, dtype: str, pad_value: Any, like: Any) -> complex | Array:
    """`pad_value` as an element of the array that carries the bits of `like`."""
    value = pad_value.item() if hasattr(pad_value, "item") else pad_value
    if not isinstance(value, int | float | complex):
        raise TypeError(f"`pad_value` is a number, not {type(value).__name__}")
    if not _holds(ALIASES.get(dtype, dtype), value):
        raise ValueError(
            f"field {name!r} is {dtype}, which cannot hold the `pad_value` {value}"
        )
    if dtype.startswith(_WHOLE):
        return int(value.real)
    if dtype in EXOTIC:
        # Older PyTorch cannot fill a tensor of 8-bit floats, but can make one.
        one = [float(value.real)]
        made = like.new_tensor(one) if is_tensor(like) else np.array(one, like.dtype)
        return bits(name, made)[1]
    return value if dtype.startswith("c") else float(value.real)


def _note_write(tensor: Any) -> None:
    """Tells autograd, so that a `backward` that needs the old values raises."""
    if not tensor.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(tensor)


def _callers_array(
    name: str, out: Any, dtype: str, shape: tuple[int, ...], padded: bool
) -> Array:
    """`out` as an array over the same memory, if it can take the field."""
    wrong = f"`out` for field {name!r}"
    if is_tensor(out):
        if not out.is_cpu or out.is_conj() or out.is_neg() or out.grad_fn is not None:
            raise ValueError(f"{wrong} must be a plain tensor on the CPU")
    elif not isinstance(out, np.ndarray):
        raise TypeError(f"{wrong} must be an array, not {type(out).__name__}")
    given, array = bits(name, out)
    if padded and array.ndim > 1:
        shape = (shape[0], max(shape[1], array.shape[1]), *shape[2:])
    if (given, array.shape) != (ALIASES.get(dtype, dtype), shape):
        raise ValueError(f"{wrong} is {given} {array.shape}, expected {dtype} {shape}")
    flags = array.flags
    is_same = is_tensor(out) or out.dtype.isnative
    if not (flags.c_contiguous and flags.writeable and is_same):
        raise ValueError(
            f"{wrong} must be writable, C-contiguous and in native byte order"
        )
    if is_tensor(out):
        _note_write(out)
    return array


def stack(
    rows: Rows,
    count: int,
    layout: Layout,
    sides: Mapping[str, Side],
    pad_value: complex,
    convert: Convert,
    out: Mapping[str, Any],
) -> dict[str, Any]:
    """A batch of records that were looked up already. Unlike a gather, it can pad."""
    batch = {}
    for name, (dtype, row_shape) in layout.items():
        side = sides.get(name)
        lengths = rows.lengths(name) if side else []
        shape = (count, max(lengths), *row_shape[1:]) if side else (count, *row_shape)
        if name in out:
            array = _callers_array(name, out[name], dtype, shape, padded=bool(side))
        else:
            array = np.empty(shape, CARRIERS[dtype])
        batch[name] = out[name] if name in out else convert(dtype, array)
        if side:
            if name + LENGTHS in layout:
                raise ValueError(f"the lengths of {name!r} would hide a field's name")
            array[...] = _padding(name, dtype, pad_value, batch[name])
            batch[name + LENGTHS] = convert("i64", np.array(lengths, np.int64))
        rows.copy((name, dtype, array.shape[1:], array.reshape(-1)), side)
    return batch


def read(
    handle: Handle,
    keys: Keys,
    fields: Names | None,
    out: Mapping[str, Any] | None,
    pad: Pad,
    pad_value: complex,
    convert: Convert,
) -> dict[str, Any]:
    if out is not None and not isinstance(out, Mapping):
        raise TypeError("`out` maps names of fields to arrays: out={'data': array}")
    names, batch = None if fields is None else listed(fields), {}

    def allocate(name: str, dtype: str, shape: list[int]) -> Array:
        if out and name in out:
            batch[name] = out[name]
            return _callers_array(name, out[name], dtype, tuple(shape), padded=False)
        array = np.empty(shape, CARRIERS[dtype])
        batch[name] = convert(dtype, array)
        return array

    if pad:
        rows = handle.look_up(keys)
        layout: Layout = {name: (dtype, it) for name, dtype, it in rows.layout(names)}
        sides = _sides(pad, layout)
        _require(out or (), layout, "out")
        batch = stack(rows, len(keys), layout, sides, pad_value, convert, out or {})
    else:
        handle.gather(keys, names, allocate)
        if out:
            _require(out, batch, "out")
    return batch

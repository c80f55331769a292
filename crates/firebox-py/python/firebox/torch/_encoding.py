"""Any value as bytes that are the same in every process, for a digest."""

import io
import os
import pickle
from types import FunctionType
from typing import Any

import numpy as np
import torch

from .._arrays import Array
from .._native import Digests, content_version

SCALARS = (type(None), bool, int, float, str, bytes)


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """The values of a tensor that may be sparse or quantized."""
    tensor = tensor.detach()
    return tensor.dequantize() if tensor.is_quantized else tensor.to_dense()


def as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    plain = tensor.detach().resolve_conj().resolve_neg()
    # One value is contiguous with any stride, and `view` takes only a stride of one.
    flat = plain.contiguous().as_strided([plain.numel()], [1])
    return flat.view(torch.uint8)


def describe_array(array: torch.Tensor | Array) -> tuple[str, tuple[int, ...], int]:
    """Its type, its shape and a hash of its values."""
    if isinstance(array, torch.Tensor):
        values = as_bytes(dense(array).cpu()).numpy()
    else:
        values = array
    return str(array.dtype), tuple(array.shape), content_version(values.tobytes())


def describe_function(function: FunctionType) -> tuple[Any, ...]:
    """Its name and, since lambdas and closures share theirs, what tells those apart."""
    name, code = function.__qualname__, function.__code__
    if "<" not in name:
        return (name,)
    values = [*code.co_consts, *(function.__defaults__ or ())]
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # The variable has no value yet.
            continue
    scalars = [repr(it) for it in values if isinstance(it, SCALARS)]
    return name, code.co_code, code.co_names, scalars


class _Pickler(pickle.Pickler):
    """Replaces what `pickle` writes by its address, by chance, or not at all."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, SCALARS):
            return None
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            return "objects", value.tolist()
        if isinstance(value, torch.Tensor | np.ndarray):
            return describe_array(value)
        if isinstance(value, set | frozenset):
            return "set", sorted(map(encode, value))
        if isinstance(value, os.PathLike):
            digests = Digests(1)
            digests.add_path(0, value)
            return "path", digests.values()
        if isinstance(value, FunctionType):
            return describe_function(value)
        return ("class", value.__qualname__) if isinstance(value, type) else None


def encode(value: Any) -> bytes:
    """Raises `TypeError` for what cannot be pickled, such as an open file."""
    if isinstance(value, str):
        return b"s" + value.encode(errors="surrogatepass")
    written = io.BytesIO()
    pickler = _Pickler(written, protocol=4)
    # Otherwise the bytes would tell whether equal parts are one object or two.
    pickler.fast = True
    try:
        pickler.dump(value)
    except (pickle.PicklingError, RecursionError, ValueError) as error:
        raise TypeError(str(error)) from error
    return written.getvalue()

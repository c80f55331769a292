"""Stores from PyTorch: batches of tensors, a data set, and a cache for a frozen module."""

from typing import TYPE_CHECKING

from .._native import StaleCacheError
from ._dataset import Dataset
from ._filling import Counters
from ._keys import Versioned
from ._structure import Padded
from ._tensors import gather

__all__ = [
    "Cached",
    "Counters",
    "Dataset",
    "Padded",
    "StaleCacheError",
    "Versioned",
    "gather",
]

if TYPE_CHECKING:
    from ._cached import Cached
else:
    # It imports PyTorch's compiler, which takes seconds, and a data set needs none.
    def __getattr__(name: str) -> object:
        if name != "Cached":
            raise AttributeError(f"module 'firebox.torch' has no attribute {name!r}")
        from ._cached import Cached

        return Cached

"""Stores from PyTorch: batches of tensors, a data set, and a cache for a frozen module."""

from .._native import StaleCacheError
from ._cached import Cached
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

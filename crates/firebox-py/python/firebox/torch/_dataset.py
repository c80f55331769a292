"""A store as a data set that is read a batch at a time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, SupportsIndex

import torch
from torch.utils import data
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from .._batch import Names, Pad, listed, read
from .._keys import KeyList, spell
from .._store import Folder, Store
from ._tensors import to_tensor

Batch = dict[str, torch.Tensor]


class Row(dict[str, torch.Tensor]):
    """One item. Its type leads `default_collate` to `_collate`."""


def _row(batch: Batch, index: int) -> Row:
    return Row({name: column[index] for name, column in batch.items()})


class ReadTogether(list[Row]):
    """A batch as the list of its rows, which are made only when something needs them.

    `default_collate` looks at the length and the first row, and at nothing else.
    """

    def __init__(self, batch: Batch, count: int) -> None:
        self._batch: Batch | None = batch
        self._count, self._first = count, _row(batch, 0)
        self._as_read = dict(self._first)

    def untouched(self) -> Batch | None:
        """The batch, unless its rows were asked for or the first one was changed."""
        first, as_read = self._first, self._as_read
        is_same = first.keys() == as_read.keys() and all(
            first[name] is as_read[name] for name in first
        )
        return self._batch if is_same else None

    def fill(self) -> None:
        if self._batch is not None:
            batch, self._batch = self._batch, None
            others = (_row(batch, index) for index in range(1, self._count))
            list.extend(self, [self._first, *others])

    def __len__(self) -> int:
        return list.__len__(self) if self._batch is None else self._count

    def __getitem__(self, index: Any) -> Any:
        if self._batch is not None and type(index) is int and index == 0:
            return self._first
        self.fill()
        return list.__getitem__(self, index)

    def __radd__(self, other: list[Row]) -> list[Row]:
        return [*other, *self]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def _after_filling(method: Callable[..., Any]) -> Callable[..., Any]:
    def filled(*arguments: Any, **options: Any) -> Any:
        for argument in arguments:
            if isinstance(argument, ReadTogether):
                argument.fill()
        return method(*arguments, **options)

    return filled


# A list's own methods would see an empty one.
for _name, _method in vars(list).items():
    is_on_items = callable(_method) and hasattr(_method, "__objclass__")
    is_general = _name in ("__getattribute__", "__class_getitem__", "__sizeof__")
    if is_on_items and not is_general and _name not in vars(ReadTogether):
        setattr(ReadTogether, _name, _after_filling(_method))


def _collate(rows: Any, *, collate_fn_map: Any = None) -> Any:
    if isinstance(rows, ReadTogether) and (batch := rows.untouched()) is not None:
        return batch
    for name, first in rows[0].items():
        if not isinstance(first, torch.Tensor):
            continue
        for other in (row[name] for row in rows):
            # `torch.stack` would promote the dtypes, and not know the field's name.
            if (other.dtype, other.shape) != (first.dtype, first.shape):
                raise ValueError(
                    f"field {name!r} is {first.dtype} {list(first.shape)} in one item and"
                    f" {other.dtype} {list(other.shape)} in another; items that differ in"
                    " length need `pad=` or a `collate_fn` that pads"
                )
    return collate([dict(row) for row in rows], collate_fn_map=collate_fn_map)


# The extension point that `collate` documents. It spares taking a batch apart and
# stacking it again, which costs many times as much as reading it.
default_collate_fn_map[Row] = _collate


class Dataset(data.Dataset[Batch]):
    """The records of `keys`, in that order, each a dict of tensors.

    A `DataLoader` reads each batch with one gather, in its workers too. Missing keys
    are reported at once. The other arguments are those of `Store.gather`.

    Args:
        store: A store, or a folder to open read-only.
        keys: By default, all that the store has.
    """

    def __init__(
        self,
        store: Store | Folder,
        keys: KeyList | None = None,
        fields: Names | None = None,
        *,
        pad: Pad = False,
        pad_value: complex = 0,
    ) -> None:
        self.store = store if isinstance(store, Store) else Store(store, read_only=True)
        self._keys = spell(self.store if keys is None else keys)
        self._fields = None if fields is None else listed(fields)
        self._pad = pad if isinstance(pad, bool | Mapping) else listed(pad)
        self._pad_value = pad_value
        self.store._handle.require(self._keys)
        # A wrong argument should fail here, and not in a worker.
        if len(self):
            self._read([0])

    def _read(self, indices: Any) -> Batch:
        indices = indices.tolist() if hasattr(indices, "tolist") else indices
        keys = self._keys.take(indices)
        handle, padding = self.store._handle, (self._pad, self._pad_value)
        return read(handle, keys, self._fields, None, *padding, to_tensor)

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, index: SupportsIndex | Sequence[int] | slice) -> Batch:
        """One item or, for a slice or several indices, a batch."""
        if isinstance(index, slice):
            return self._read(range(len(self))[index])
        if isinstance(index, Sequence) or getattr(index, "ndim", 0) > 0:
            return self._read(index)
        return {name: column[0] for name, column in self._read([index]).items()}

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        # A DataLoader prefers this method, which would pass over a subclass's items.
        if type(self).__getitem__ is not Dataset.__getitem__:
            return [self[index] for index in indices]
        if not len(indices):
            return []
        try:
            return ReadTogether(self._read(indices), len(indices))
        except ValueError:
            # Rows that make no batch are for the `collate_fn` to pad, or to refuse.
            return [_row(self._read([index]), 0) for index in indices]

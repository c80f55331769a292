"""A module's arguments for a whole batch, from which the rows to compute are taken."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch

from ._structure import Padded, map_leaves


def _length(leaf: Any) -> int | None:
    """`None` for a scalar, a string and all else that has no rows."""
    values = leaf.values if isinstance(leaf, Padded) else leaf
    has_rows = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
    return len(values) if has_rows else None


@dataclass(frozen=True)
class Inputs:
    """What has `count` rows has one for each key. All else is the same for all rows."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    count: int
    names: Sequence[str]
    """Of the first of `args`."""
    has_columns: bool = False
    """Whether a square list holds columns, and not rows."""

    def has_rows(self, leaf: Any) -> bool:
        return _length(leaf) == self.count

    def is_square(self, leaf: Any) -> bool:
        """Whether it lists `count` tensors of `count` rows, and so may be either."""
        if not isinstance(leaf, list) or not 1 < len(leaf) == self.count:
            return False
        return all(isinstance(it, torch.Tensor) and self.has_rows(it) for it in leaf)

    def _is_list_of_rows(self, value: Any) -> bool:
        # `default_collate` gives a tuple of tensors as a list, and strings as a tuple.
        if not isinstance(value, list | tuple):
            return False
        if not all(isinstance(part, torch.Tensor | Padded | Mapping) for part in value):
            return True
        if self.has_columns and self.is_square(value):
            return False
        return isinstance(value, list) and len(value) == self.count

    def _map(self, change: Callable[[str, Any], Any]) -> Self:
        def changed(name: object, value: Any) -> Any:
            return map_leaves(value, change, self._is_list_of_rows, str(name))

        names = [*self.names, *range(len(self.names), len(self.args))]
        kwargs = {name: changed(name, value) for name, value in self.kwargs.items()}
        return replace(self, args=list(map(changed, names, self.args)), kwargs=kwargs)

    def leaves(self) -> dict[str, Any]:
        """By their dotted paths, which start with the argument's name."""
        found: dict[str, Any] = {}

        def note(path: str, leaf: Any) -> Any:
            # The keys 0 and "0" of one mapping have one path.
            while path in found:
                path += "'"
            found[path] = leaf
            return leaf

        self._map(note)
        return found

    @property
    def device(self) -> torch.device | None:
        leaves = self.leaves().values()
        values = (it.values if isinstance(it, Padded) else it for it in leaves)
        batches = (it for it in values if isinstance(it, torch.Tensor) and it.ndim)
        return next((it.device for it in batches), None)

    def check_rows(self) -> None:
        """Fails unless it is clear how to `select` from every argument."""
        count = self.count
        for path, leaf in self.leaves().items():
            if (length := _length(leaf)) not in (None, count):
                raise ValueError(f"input `{path}` has {length} rows for {count} keys")
            if self.is_square(leaf):
                raise ValueError(
                    f"input `{path}` lists {count} tensors of {count} rows, which may be"
                    " rows or columns; pass columns as a tuple, or load rows with `fetch`"
                )

    def select(self, rows: list[int]) -> Self:
        """A copy of these rows, which the module may change in place."""

        def take(_: str, leaf: Any) -> Any:
            if isinstance(leaf, Padded):
                return Padded(leaf.values[rows], leaf.lengths[rows], leaf.side)
            if isinstance(leaf, list | tuple):
                return [leaf[row] for row in rows]
            return leaf[rows] if self.has_rows(leaf) else leaf

        return replace(self._map(take), count=len(rows))


def loaded_inputs(
    load: Callable[[list[int]], Any], rows: list[int], names: Sequence[str]
) -> Inputs:
    """What a caller's `load` gives: one argument, a tuple of them or a mapping."""

    def spread(rows: list[int]) -> Inputs:
        loaded = load(rows)
        if isinstance(loaded, Mapping):
            return Inputs((), loaded, len(rows), names)
        args = loaded if isinstance(loaded, tuple) else (loaded,)
        return Inputs(args, {}, len(rows), names)

    inputs = spread(rows)
    square = {path for path, it in inputs.leaves().items() if inputs.is_square(it)}
    # For a single row, a list of rows is a leaf of one item, and a list of columns is none.
    if square and not square <= spread(rows[:1]).leaves().keys():
        return replace(inputs, has_columns=True)
    return inputs

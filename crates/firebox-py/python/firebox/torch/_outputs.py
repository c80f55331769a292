"""A module's output as records, and records as that output again."""

from dataclasses import dataclass
from typing import Any

import torch

from .._arrays import DEFAULT_FIELD, Field, to_field
from .._batch import LENGTHS, Layout, Side, stack
from .._native import Rows
from ._frozen import HALVES
from ._structure import Padded, map_leaves
from ._tensors import to_tensor

STORAGES = {"exact": None, "f16": torch.float16, "bf16": torch.bfloat16}


def _any_by_row(flags: torch.Tensor, padded: Padded | None) -> torch.Tensor:
    """Whether each row has a flag set, outside its padding."""
    if padded is not None:
        mask = padded.mask.cpu()
        flags = flags & mask.reshape(mask.shape + (1,) * (flags.ndim - 2))
    return flags.unsqueeze(-1).flatten(1).any(1)


def _cut(whole: Field, padded: Padded | None) -> list[Field]:
    rows = list(whole.array)
    if padded is not None:
        cuts = zip(rows, padded.lengths.tolist(), strict=True)
        is_right = padded.side == "right"
        rows = [row[:n] if is_right else row[len(row) - n :] for row, n in cuts]
    return [Field(whole.name, whole.dtype, row.shape, row.reshape(-1)) for row in rows]


@dataclass
class Form:
    """The structure of a module's output, and how each of its tensors is stored."""

    template: Any
    dtypes: dict[str, torch.dtype]
    layout: Layout
    sides: dict[str, Side]
    device: torch.device | None = None

    @property
    def has_halves(self) -> bool:
        return any(dtype in HALVES for dtype in self.dtypes.values())

    def fits(self, rows: Rows) -> bool:
        """Whether the first of these records has this form. Another call's may not."""

        def fixed(layout: Layout) -> dict[str, Any]:
            return {
                name: (dtype, list(shape[1:] if name in self.sides else shape))
                for name, (dtype, shape) in layout.items()
            }

        stored: Layout = {
            name: (dtype, shape) for name, dtype, shape in rows.layout(None)
        }
        return fixed(stored) == fixed(self.layout)

    def assemble(self, rows: Rows, count: int, device: torch.device | None) -> Any:
        device = device or self.device
        batch = stack(rows, count, self.layout, self.sides, 0, to_tensor, {})

        def fill(path: str, leaf: Any) -> Any:
            if leaf is None:
                return None
            name = path or DEFAULT_FIELD
            values = batch[name].to(device, self.dtypes[name])
            if name not in self.sides:
                return values
            return Padded(values, batch[name + LENGTHS].to(device), self.sides[name])

        return map_leaves(self.template, fill)


class Computed:
    """What the module gave for `count` rows, rounded to the type of the storage."""

    def __init__(self, output: Any, count: int, storage: torch.dtype | None) -> None:
        self._storage = storage
        self.records: list[list[Field]] = [[] for _ in range(count)]
        self.form = Form(None, {}, {}, {})
        self.form.template = map_leaves(output, self._add)
        if not self.form.layout:
            raise TypeError("the module's output holds no tensor")

    def _add(self, path: str, leaf: Any) -> torch.Tensor | None:
        """Adds a leaf to each record, and returns what stands for it in the template."""
        if leaf is None:
            return None
        name, count = path or DEFAULT_FIELD, len(self.records)
        padded = leaf if isinstance(leaf, Padded) else None
        values = leaf if padded is None else padded.values
        if not isinstance(values, torch.Tensor):
            raise TypeError(
                f"output `{name}` is a {type(values).__name__}, and only tensors are"
                " cached; pass a `forward` that returns what you need"
            )
        if values.shape[:1] != (count,):
            shape = tuple(values.shape)
            raise ValueError(
                f"output `{name}` has shape {shape} for {count} input rows"
            )
        self.form.dtypes[name] = values.dtype
        self.form.device, values = values.device, values.cpu()
        if self._storage is not None and values.is_floating_point():
            exact, values = values, values.to(self._storage)
            if _any_by_row(values.isinf() & ~exact.isinf(), padded).any():
                raise ValueError(
                    f"output `{name}` has a value beyond the range of {self._storage};"
                    " choose another `storage`"
                )
        whole = to_field(name, values)
        self.form.layout[name] = (whole.dtype, whole.shape[1:])
        if padded is not None:
            self.form.sides[name] = padded.side
        for record, field in zip(self.records, _cut(whole, padded), strict=True):
            record.append(field)
        return torch.empty(0, device="cpu")

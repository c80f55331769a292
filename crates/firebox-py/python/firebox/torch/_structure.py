"""A module's inputs and outputs: tensors in tuples, lists, mappings and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, Self

import torch

from .._batch import Side, check_side


@dataclasses.dataclass(frozen=True)
class Padded:
    """A batch whose rows differ in length along dimension 1. No padding is stored.

    It comes back as long as its longest row, with zeros on the same side.
    """

    values: torch.Tensor
    lengths: torch.Tensor
    side: Side = "right"

    def __post_init__(self) -> None:
        check_side(self.side)
        # Without a device, `as_tensor` would move even a tensor to the default one.
        device = self.lengths.device if torch.is_tensor(self.lengths) else "cpu"
        lengths = torch.as_tensor(self.lengths, device=device)
        shape = tuple(self.values.shape)
        object.__setattr__(self, "lengths", lengths)
        if len(shape) < 2 or lengths.shape != shape[:1] or lengths.is_floating_point():
            raise ValueError(
                f"values of shape {shape} need a second dimension and one integer length"
                f" a row, not {lengths.dtype} {tuple(lengths.shape)}"
            )
        if ((lengths < 0) | (lengths > shape[1])).any():
            raise ValueError(
                f"a length is not from 0 to {shape[1]}: {lengths.tolist()}"
            )

    @classmethod
    def from_mask(
        cls, values: torch.Tensor, mask: torch.Tensor, side: Side = "right"
    ) -> Self:
        """Takes an attention mask, and checks that it is padded on `side`."""
        is_kept = mask != 0
        padded = cls(values, is_kept.sum(1), side)
        if not torch.equal(padded.mask, is_kept):
            raise ValueError(
                f"the mask is not that of these values with padding on the {side} alone;"
                " pass the tokenizer's `padding_side` as `side`"
            )
        return padded

    @property
    def mask(self) -> torch.Tensor:
        """True where a row has a value."""
        steps = torch.arange(self.values.shape[1], device=self.lengths.device)
        return (steps if self.side == "right" else steps.flip(0)) < self.lengths[
            :, None
        ]


def map_leaves(
    value: Any,
    change: Callable[[str, Any], Any],
    is_leaf: Callable[[Any], bool] = lambda _: False,
    path: str = "",
) -> Any:
    """A copy of `value` with each leaf changed. A leaf's path joins names with dots."""

    def child(name: object, part: Any) -> Any:
        return map_leaves(
            part, change, is_leaf, f"{path}.{name}" if path else str(name)
        )

    if isinstance(value, Padded) or is_leaf(value):
        return change(path, value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if field.init]
        parts = {name: child(name, getattr(value, name)) for name in names}
        return dataclasses.replace(value, **parts)
    if isinstance(value, Mapping):
        changed = copy.copy(value) if isinstance(value, MutableMapping) else {}
        changed.update({name: child(name, part) for name, part in value.items()})
        return changed
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(child, value._fields, value))
    if isinstance(value, tuple | list):
        return type(value)([child(index, part) for index, part in enumerate(value)])
    return change(path, value)

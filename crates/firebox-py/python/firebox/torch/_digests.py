"""The digest of each row of a module's arguments, whatever batch the row is in."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._arrays import Array, Field, to_field
from .._native import Digests
from ._encoding import dense, encode
from ._inputs import Inputs
from ._structure import Padded

# What an `attention_mask` masks in transformers, whatever its padding holds.
SEQUENCES = ("input_ids", "inputs_embeds", "position_ids", "token_type_ids")


def _as_batch(path: str, leaf: Any) -> Field | None:
    """A tensor or an array of numbers, in host memory."""
    if isinstance(leaf, torch.Tensor):
        return to_field(path, dense(leaf))
    is_numbers = type(leaf) is np.ndarray and leaf.dtype.kind in "biufc"
    return to_field(path, leaf) if is_numbers else None


@dataclass(frozen=True)
class Mask:
    """An argument that says where the arguments beside it are padded."""

    prefix: str
    """Of the paths that it speaks for, such as `decoder_`."""
    is_kept: Array
    """False before the first step of a row that is not masked, and after the last."""
    is_from_tokenizer: bool

    @staticmethod
    def of(batch: Field) -> "Mask | None":
        path, values = batch.name, batch.array
        if values.ndim != 2 or not values.size or not np.isin(values, (0, 1)).all():
            return None
        if path.endswith("attention_mask"):
            prefix, kept = path.removesuffix("attention_mask"), values != 0
        elif path.endswith("key_padding_mask"):
            prefix = path.removesuffix("key_padding_mask").removesuffix("_")
            kept = values == 0
        else:
            return None
        kept[~kept.any(1)] = True
        from_start = np.logical_or.accumulate(kept, 1)
        from_end = np.logical_or.accumulate(kept[:, ::-1], 1)[:, ::-1]
        is_from_tokenizer = path.endswith("attention_mask") and values.dtype.kind == "i"
        return Mask(prefix, from_start & from_end, is_from_tokenizer)

    def pads(self, batch: Field) -> bool:
        """A shape may fit by chance, so all its masked steps must also be alike."""
        if not batch.name.startswith(self.prefix):
            return False
        if tuple(batch.shape[:2]) != self.is_kept.shape:
            return False
        if self.is_from_tokenizer and batch.name.removeprefix(self.prefix) in SEQUENCES:
            return True
        padding = batch.array[~self.is_kept]
        return bool((padding == padding[:1]).all())


def _steps(is_kept: Array) -> list[list[int]]:
    """The start and the end of each row's steps."""
    starts = is_kept.argmax(1) if is_kept.size else np.zeros(len(is_kept), int)
    return np.stack([starts, starts + is_kept.sum(1)], 1).tolist()


def _masks(batches: Mapping[str, Field | None]) -> list[Mask]:
    """Those that speak for the fewest paths come first."""
    named = (it for path, it in batches.items() if it and path.endswith("_mask"))
    masks = filter(None, map(Mask.of, named))
    return sorted(masks, key=lambda mask: -len(mask.prefix))


def digest_rows(inputs: Inputs) -> list[int]:
    """Raises `TypeError` if an argument cannot be hashed."""
    digests, leaves = Digests(inputs.count), inputs.leaves()
    batches = {
        path: _as_batch(path, leaf.values if isinstance(leaf, Padded) else leaf)
        for path, leaf in leaves.items()
        if inputs.has_rows(leaf)
    }
    masks = _masks(batches)
    for path, leaf in sorted(leaves.items()):
        digests.add_to_all(encode(path))
        batch = batches.get(path)
        if batch and isinstance(leaf, Padded):
            digests.add_rows(batch, _steps(leaf.mask.cpu().numpy()))
        elif batch:
            mask = next((mask for mask in masks if mask.pads(batch)), None)
            digests.add_rows(batch, _steps(mask.is_kept) if mask else None)
        elif path in batches:
            # Iterating over a data frame would give the names of its columns.
            rows = leaf if isinstance(leaf, list | tuple) else np.asanyarray(leaf)
            for row, item in enumerate(rows):
                digests.add_bytes(row, _encode(path, item))
        else:
            digests.add_to_all(_encode(path, leaf))
    return digests.values()


def _encode(path: str, value: Any) -> bytes:
    try:
        return encode(value)
    except TypeError as error:
        raise TypeError(
            f"input `{path}` cannot be hashed ({error}); let `forward` get it in another"
            " way and name it in the tag, or set `trust_keys`"
        ) from error

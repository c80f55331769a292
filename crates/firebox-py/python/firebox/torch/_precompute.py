"""Filling a cache with a whole data set."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._arrays import Array
from .._native import DIGEST_FIELD, SETTINGS_FIELD, Run, StaleCacheError, shuffled
from ._dataset import Batch, Dataset
from ._filling import HIT, Filler, Load
from ._frozen import LOCK
from ._inputs import Inputs
from ._keys import BatchKeys

SCAN_ROWS = 4096


class Precomputed(Dataset):
    """Notices a record that another run has replaced with one of another input."""

    def __init__(self, filler: Filler, keys: BatchKeys, digests: Array) -> None:
        self._digests, self._settings = digests, np.uint64(filler.settings)
        fields = [*filler.form.layout, DIGEST_FIELD, SETTINGS_FIELD]
        super().__init__(filler.store, keys.keys, fields, pad=filler.form.sides)

    def _read(self, indices: Any) -> Batch:
        batch = super()._read(indices)
        rows = np.asarray(indices.tolist() if hasattr(indices, "tolist") else indices)
        differs = batch.pop(DIGEST_FIELD).numpy() != self._digests[rows]
        differs |= batch.pop(SETTINGS_FIELD).numpy() != self._settings
        if differs.any():
            raise StaleCacheError(
                f"the record of key `{self._keys.display(rows[differs.argmax()])}` was"
                " replaced after `precompute`, with that of another input or setting;"
                " give each data set keys or a tag of its own"
            )
        return batch


def _batches(rows: Sequence[int], size: int) -> Iterator[list[int]]:
    return (list(rows[start : start + size]) for start in range(0, len(rows), size))


def _load_among(load: Load, rows: list[int], some: list[int]) -> Inputs:
    return load([rows[at] for at in some])


def _hits(filler: Filler, keys: BatchKeys) -> Array:
    """Verifies every record of trusted keys: whether each is a hit."""
    pieces = _batches(range(len(keys)), SCAN_ROWS)
    states = b"".join(filler.look_up(keys.take(rows))[1] for rows in pieces)
    return np.frombuffer(states, np.uint8) == HIT


def precompute(filler: Filler, keys: BatchKeys, load: Load, batch_size: int) -> Dataset:
    Run.check_versions(keys)
    needs_inputs = filler.needs_inputs(keys)
    digests = np.zeros(len(keys) if needs_inputs else 0, np.uint64)

    def go_through(positions: Sequence[int], only_check: bool = False) -> None:
        for rows in _batches(positions, batch_size):
            of_rows = partial(_load_among, load, rows)
            answer = filler.answer(keys.take(rows), of_rows, only_check=only_check)
            if answer.refusal:
                raise ValueError(f"cannot precompute: {answer.refusal}")
            if answer.digests:
                digests[rows] = answer.digests

    if needs_inputs:
        is_stored = np.frombuffer(filler.store._handle.contains(keys.keys), bool)
        to_load: Sequence[int] = range(len(keys))
    else:
        is_stored = _hits(filler, keys)
        to_load = np.flatnonzero(~is_stored).tolist()
    stored = np.flatnonzero(is_stored)
    with LOCK:
        filler.counters.hits += len(keys) - len(to_load)
        wanted, checks = filler.run.restart_check(), filler.counters.checks
    sample = stored[shuffled(len(stored), wanted)]
    go_through(sorted(sample.tolist()), only_check=True)
    try:
        first = to_load[:batch_size]
        go_through(first)
        if filler.counters.checks == checks:
            # A random module should fail now, and not after hours.
            go_through(first[:wanted], only_check=True)
        go_through(to_load[batch_size:])
    finally:
        filler.store.flush()
    if needs_inputs:
        return Precomputed(filler, keys, digests)
    return Dataset(filler.store, keys.keys, pad=filler.form.sides)

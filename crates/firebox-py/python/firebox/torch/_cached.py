"""A frozen module that runs once for each input."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import torch
from torch import nn

from .._keys import KeyList
from .._native import DEFAULT_CHECKED_HITS, Fingerprint
from .._store import Folder, Store, logger
from ._dataset import Dataset
from ._filling import Counters, Filler, Options
from ._frozen import LOCK, Frozen, Watch
from ._inputs import Inputs, loaded_inputs
from ._keys import BatchKeys, Versioned
from ._outputs import STORAGES
from ._precompute import precompute

# For so many states of the module's settings, a store stays open.
MOST_OPEN = 8

Load = Callable[[list[int]], Any]


class Cached(nn.Module):
    """Keeps a frozen module's outputs in `folder`, and computes only what is not there.

    A hit needs the key and the digest of the input that made the record. Each output
    row must depend on the same input row alone. The wrapper has no parameters, so
    optimizers and checkpoints do not see the module.

    Args:
        tag: Names what the weights do not show, such as the preprocessing.
        forward: Called as `forward(module, *args, **kwargs)` in place of the module.
        storage: `"f16"` and `"bf16"` round floats, for hits and misses alike.
        trust_keys: States that a key always names the same input, so that a hit loads
            and compares none. An edited input then gets its old output.
        checked_hits: The random hits that are computed again, to check the cache.
        tolerance: How far a checked float may be off, as a share of its row's largest.
        keep_non_finite: Stores and serves rows that hold NaN or +inf.

    The other arguments are those of `firebox.open`.
    """

    def __init__(
        self,
        folder: Folder,
        tag: str,
        module: nn.Module,
        forward: Callable[..., Any] | None = None,
        *,
        storage: Literal["exact", "f16", "bf16"] = "exact",
        trust_keys: bool = False,
        checked_hits: int = DEFAULT_CHECKED_HITS,
        tolerance: float | None = None,
        keep_non_finite: bool = False,
        read_only: bool = False,
        background: bool = True,
        mapped: bool = True,
        disk_cap: int | None = None,
        lock_timeout: float | None = None,
    ) -> None:
        super().__init__()
        if storage not in STORAGES:
            raise ValueError(f"`storage` is one of {list(STORAGES)}, not {storage!r}")
        if checked_hits < 1:
            raise ValueError("`checked_hits` is at least 1: it shows the output's form")
        if tolerance is not None and not tolerance >= 0:
            raise ValueError(f"`tolerance` is a share from 0, not {tolerance}")
        self.counters = Counters()
        self._folder, self._tag, self._storage = Path(folder).absolute(), tag, storage
        self._frozen = Frozen(module, forward)
        self._options = Options(
            storage=STORAGES[storage],
            trust_keys=trust_keys,
            checked_hits=checked_hits,
            tolerance=tolerance,
            keep_non_finite=keep_non_finite,
            read_only=read_only,
        )
        self._open_store = partial(
            Store,
            read_only=read_only,
            background=background,
            mapped=mapped,
            disk_cap=disk_cap,
            lock_timeout=lock_timeout,
        )
        self._watch: Watch | None = None
        self._fingerprint: Fingerprint | None = None
        # Of the weights as they are now, by the digest of the module's settings.
        self._fillers: dict[int, Filler] = {}
        self._current()

    def _current(self) -> Filler:
        """The cache of the weights and the settings as they are now."""
        with LOCK:
            fingerprint, settings = self._weights(), self._frozen.settings()
            if settings not in self._fillers:
                store = self._open_store(self._path_for(fingerprint, settings))
                self._fillers[settings] = Filler(
                    store, self._frozen, settings, self._options, self.counters
                )
            return self._fillers[settings]

    def _weights(self) -> Fingerprint:
        old = self._fingerprint
        if old and self._watch and self._watch.holds(self.module):
            return old
        new = self._frozen.fingerprint(self._tag, self._storage)
        if old and old.name(None) != new.name(None):
            self.close()
            self.counters.weight_changes += 1
            if self.counters.weight_changes == 1:
                logger.warning(
                    "the cached module's weights have changed, so it starts another cache,"
                    " %s; a module that is being trained gets one for each step",
                    self._folder / new.name(None),
                )
        self._fingerprint, self._watch = new, Watch(self.module)
        return new

    def _path_for(self, fingerprint: Fingerprint, settings: int) -> Path:
        """The first settings that a run uses get the weights' cache, and others their own."""
        main, own = (self._folder / fingerprint.name(it) for it in (None, settings))
        used = [filler for filler in self._fillers.values() if filler.is_used]
        others = [filler for filler in used if filler.store.path.name != main.name]
        is_taken = len(others) < len(used)
        if len(used) >= MOST_OPEN:
            others[0].store.flush()
            used.remove(others[0])
        self._fillers = {filler.settings: filler for filler in used}
        if not is_taken and not own.exists():
            return main
        if len(used) == MOST_OPEN - 1 and not own.exists():
            logger.warning(
                "the cached module's settings keep changing, and each gets a cache: %s",
                own,
            )
        return own

    @property
    def module(self) -> nn.Module:
        return self._frozen.module

    @property
    def store(self) -> Store:
        """The store of the current weights and settings, which has one record for each key."""
        return self._current().store

    # A store cannot be traced, so a compiled model leaves its graph for these calls.
    @torch.compiler.disable
    def forward(self, keys: KeyList | Versioned, /, *args: Any, **kwargs: Any) -> Any:
        """The module's output for arguments that have a row for each key."""
        batch = BatchKeys.of(keys)
        inputs = Inputs(args, kwargs, len(batch), self._frozen.argument_names)
        inputs.check_rows()
        answer = self._current().answer(batch, inputs.select, inputs)
        device = self._frozen.device or inputs.device
        return answer.form.assemble(answer.rows, len(batch), device)

    @torch.compiler.disable
    def fetch(self, keys: KeyList | Versioned, load: Load) -> Any:
        """The module's output for `keys`, whose inputs `load` gives.

        `load` gets ascending positions in `keys`, and returns the module's argument for
        those rows. A tuple is passed as `*args`, and a mapping as `**kwargs`. Under
        `trust_keys` or `Versioned` keys, it is asked only for the rows to compute.
        """
        batch = BatchKeys.of(keys)
        answer = self._current().answer(batch, self._as_inputs(load))
        return answer.form.assemble(answer.rows, len(batch), self._frozen.device)

    @torch.compiler.disable
    def precompute(
        self, keys: KeyList | Versioned, load: Load, batch_size: int = 64
    ) -> Dataset:
        """Computes what is missing, stale or damaged, and returns the stored records.

        `load` is that of `fetch`. After an interruption, a second call goes on.
        """
        if batch_size < 1:
            raise ValueError(f"`batch_size` is at least 1, not {batch_size}")
        batch = BatchKeys.of(keys)
        return precompute(self._current(), batch, self._as_inputs(load), batch_size)

    def _as_inputs(self, load: Load) -> Callable[[list[int]], Inputs]:
        return partial(loaded_inputs, load, names=self._frozen.argument_names)

    def flush(self) -> None:
        """Waits until all that was computed is durable."""
        for filler in list(self._fillers.values()):
            filler.store.flush()

    def close(self) -> None:
        """Flushes, and ends the run. A later call opens the store again."""
        # A data set from `precompute` may still read it, and closes it in the end.
        self.flush()
        self._fillers, self._fingerprint, self._watch = {}, None, None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        # `.to(device)` of the wrapper, or of a model that has it, moves the module too.
        self._watch = None
        self.module._apply(fn)
        return self

    def __getstate__(self) -> dict[str, Any]:
        self.flush()
        return vars(self) | {"_fillers": {}, "_fingerprint": None, "_watch": None}

"""One cache's store: finding what it lacks, computing that, and checking what it has."""

import errno
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import torch

from .._arrays import Field
from .._native import NON_FINITE_ADVICE, Rows, Run, default_tolerance
from .._store import Store, logger
from ._digests import digest_rows
from ._frozen import LOCK, Frozen
from ._inputs import Inputs
from ._keys import BatchKeys
from ._outputs import Computed, Form

# What `Run.judge` says of a row.
HIT, ABSENT, DAMAGED, STALE = range(4)

# From positions among the keys to the module's arguments for those rows.
Load: TypeAlias = Callable[[list[int]], Inputs]


@dataclass
class Counters:
    hits: int = 0
    misses: int = 0
    stale: int = 0
    """Misses whose record was made from another input, version or setting."""
    damaged: int = 0
    """Misses whose record was damaged."""
    unstored: int = 0
    """Misses that were not stored: not finite, or the store is read-only or full."""
    non_finite: int = 0
    """Rows with a NaN or +inf that the module gave."""
    checks: int = 0
    """Hits that were computed again, to check them."""
    module_calls: int = 0
    weight_changes: int = 0
    """Times that the weights had changed, and another cache was opened."""


@dataclass(frozen=True)
class Options:
    storage: torch.dtype | None
    trust_keys: bool
    checked_hits: int
    tolerance: float | None
    keep_non_finite: bool
    read_only: bool


@dataclass(frozen=True)
class Answer:
    rows: Rows
    form: Form
    digests: list[int] | None
    refusal: str | None
    """Why some of the rows were not stored."""


class Filler:
    """Answers for keys from one store, for one state of the weights and settings."""

    def __init__(
        self,
        store: Store,
        frozen: Frozen,
        settings: int,
        options: Options,
        counters: Counters,
    ) -> None:
        self.store, self.settings, self.counters = store, settings, counters
        self._frozen, self._options = frozen, options
        self.run = Run(settings, options.checked_hits, options.keep_non_finite)
        self.is_used = False
        self._warned: set[str] = set()
        # Known after the first call, which has a miss or a hit to check.
        self.form = Form(None, {}, {}, {})

    def needs_inputs(self, keys: BatchKeys) -> bool:
        """Whether a hit on these keys needs its input loaded, to compare its digest."""
        return not self._options.trust_keys and keys.versions is None

    def look_up(self, keys: BatchKeys) -> tuple[Rows, bytes]:
        rows = self.store._handle.look_up(keys.keys)
        with LOCK:
            return rows, self.run.judge(keys, rows)

    def answer(
        self,
        keys: BatchKeys,
        load: Load,
        at_hand: Inputs | None = None,
        *,
        only_check: bool = False,
    ) -> Answer:
        """A row for each key or, with `only_check`, a check of each hit and no more."""
        self.is_used, loaded = True, None
        if at_hand is None and self.needs_inputs(keys):
            at_hand = loaded = load(list(range(len(keys))))
        # With the inputs at hand, even a version is no reason not to compare them.
        if at_hand is not None and not self._options.trust_keys:
            keys = replace(keys, digests=digest_rows(at_hand))
        rows, states = self.look_up(keys)
        with LOCK:
            new = self.run.note_inputs(keys)
            checks = self.run.pick(keys.keys, states)
        # A key that appears twice is computed once.
        twins: dict[object, list[int]] = {}
        if only_check:
            checks = [row for row, state in enumerate(states) if state == HIT]
        else:
            for row in np.flatnonzero(np.frombuffer(states, np.uint8)).tolist():
                twins.setdefault((keys.keys[row], keys.stamp(row)), []).append(row)
        misses, form, refusal = [first for first, *_ in twins.values()], self.form, None
        if not (only_check or checks or misses or form.fits(rows)):
            # Only an output shows how the fields of a record go together.
            checks = [0]

        if wanted := sorted(checks + misses):
            inputs = loaded if loaded and len(wanted) == len(keys) else load(wanted)
            stamped = keys.take(wanted)
            if misses and stamped.digests is None:
                # So that these records also serve a run that compares digests.
                with suppress(TypeError):
                    stamped = replace(stamped, digests=digest_rows(inputs))
            computed = self._compute(inputs, keys.take(new))
            form, records = computed.form, dict(zip(wanted, computed.records))
            self.form = form
            self._check(rows, {row: records[row] for row in checks}, form)
            missed = [at for at, row in enumerate(wanted) if states[row] != HIT]
            refusal = self._put(stamped.take(missed), [records[row] for row in misses])
            for same in twins.values():
                for row in same:
                    rows.replace(row, records[same[0]])
        with LOCK:
            self.counters.hits += 0 if only_check else len(keys) - len(misses)
            self.counters.misses += len(misses)
            self.counters.stale += sum(states[row] == STALE for row in misses)
            self.counters.damaged += sum(states[row] == DAMAGED for row in misses)
        return Answer(rows, form, keys.digests, refusal)

    def _compute(self, inputs: Inputs, new_keys: BatchKeys) -> Computed:
        try:
            output = self._frozen.run(inputs.args, inputs.kwargs, self.settings)
            with LOCK:
                self.counters.module_calls += 1
            return Computed(output, inputs.count, self._options.storage)
        except Exception:
            # The caller may mend these inputs, and try again.
            with LOCK:
                self.run.forget_inputs(new_keys)
            raise

    def _check(self, rows: Rows, fresh: dict[int, list[Field]], form: Form) -> None:
        if not fresh:
            return
        tolerance = self._options.tolerance
        if tolerance is None:
            tolerance = default_tolerance(
                form.has_halves or self._frozen.rounds_coarsely
            )
        with LOCK:
            for row, record in fresh.items():
                self.counters.checks += 1
                self.run.check(rows, row, record, tolerance, str(self.store.path))

    def _put(self, keys: BatchKeys, records: list[list[Field]]) -> str | None:
        """Returns why some of the records were left out, if any were."""
        rows, refusal = list(range(len(records))), None
        faulty = {row for row in rows if Run.is_non_finite(records[row])}
        with LOCK:
            self.counters.non_finite += len(faulty)
        if faulty and not self._options.keep_non_finite:
            key = keys.keys.display(min(faulty))
            reason = f"the output for key `{key}` {NON_FINITE_ADVICE}"
            refusal = self._leave_out(len(faulty), "not finite", reason)
            rows = [row for row in rows if row not in faulty]
        if not rows:
            return refusal
        if self._options.read_only:
            reason = f"rows are not stored, as {self.store.path} is read-only"
            return self._leave_out(len(rows), "read-only", reason)
        stored = keys.keys.take(rows)
        try:
            self.store._handle.put(
                stored, [records[row] + self._stamp(keys, row) for row in rows]
            )
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            reason = f"rows are not stored, as the cache is full: {error}"
            return self._leave_out(len(rows), "full", reason)
        with LOCK:
            self.run.stored(stored)
        return refusal

    def _stamp(self, keys: BatchKeys, row: int) -> list[Field]:
        with LOCK:
            parts = self.run.stamp(*keys.stamp(row))
        return [Field(name, "u64", (), np.frombuffer(it, "<u8")) for name, it in parts]

    def _leave_out(self, count: int, cause: str, reason: str) -> str:
        with LOCK:
            self.counters.unstored += count
            if cause not in self._warned:
                self._warned.add(cause)
                logger.warning("%s", reason)
        return reason

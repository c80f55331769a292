"""Running a module as if it were frozen, and noticing when it was not."""

import inspect
import os
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, takewhile
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn

from .._native import Fingerprint
from ._encoding import as_bytes, dense
from ._settings import Settings, Snapshot, mark, parts, uncompiled, uncompiled_path
from ._structure import map_leaves

SAMPLES_A_TENSOR = 16
HALVES = (torch.float16, torch.bfloat16)

# Guards the state of every cache, since several may share a module or a part of one.
# It is not held while inputs are loaded or a module runs.
LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release
    )
# How many runs each module is a part of now, and those of them that were in training.
_runs: Counter[nn.Module] = Counter()
_paused: set[nn.Module] = set()
_settings: WeakKeyDictionary[nn.Module, Settings] = WeakKeyDictionary()


def _weights(module: nn.Module) -> list[torch.Tensor]:
    return [*module.parameters(), *module.buffers()]


def _is_plain(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_quantized


def _line_through(tensor: torch.Tensor) -> torch.Tensor:
    """A view of a few values, along the longest dimension and through the middle."""
    view = torch.atleast_1d(tensor.detach())
    view = view.movedim(view.shape.index(max(view.shape)), -1)
    line = view[tuple(size // 2 for size in view.shape[:-1])]
    return line[:: max(1, len(line) // SAMPLES_A_TENSOR)]


class Watch:
    """Tells cheaply whether a module's weights may have changed since it was made.

    PyTorch counts each tensor's changes, but not those made through `.data`, as a
    moving average makes them. A few values of each tensor stand in for that count.
    """

    def __init__(self, module: nn.Module) -> None:
        # Kept, so that no other tensor can get one of their ids.
        self._tensors = _weights(module)
        self._marks = [mark(tensor) for tensor in self._tensors]
        self._lines = defaultdict(list)
        for tensor in self._tensors:
            if _is_plain(tensor) and tensor.numel():
                self._lines[tensor.device, tensor.dtype].append(_line_through(tensor))
        self._samples = self._sample()

    def _sample(self) -> list[torch.Tensor]:
        return [as_bytes(torch.cat(lines)) for lines in self._lines.values()]

    def holds(self, module: nn.Module) -> bool:
        if [mark(tensor) for tensor in _weights(module)] != self._marks:
            return False
        return all(map(torch.equal, self._sample(), self._samples))


@contextmanager
def _running(module: nn.Module, settings: Settings) -> Iterator[None]:
    """Evaluation mode, which each part leaves only when the last thread is done with it."""
    modules = [part for _, part in parts(module)]
    with LOCK:
        _runs.update(modules)
        for part in modules:
            if part.training:
                part.training = False
                _paused.add(part)
    try:
        yield
        if any(part.training for part in modules):
            raise RuntimeError(
                "the cached module was put in training mode while it ran, so its output"
                " is not stored; give the cache a copy that nothing else uses"
            )
    finally:
        with LOCK:
            _runs.subtract(modules)
            for part in modules:
                if not _runs[part]:
                    del _runs[part]
                    if part in _paused:
                        _paused.remove(part)
                        part.training = True
            if not _runs[module]:
                settings.pin_changes(module)


def _positional_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # TorchScript and C functions have no signature.
        return []
    named = takewhile(lambda it: it.kind <= it.POSITIONAL_OR_KEYWORD, parameters)
    return [it.name for it in named]


class Frozen:
    """The caller's module. It is no `Module`, so its owner's optimizer does not see it."""

    def __init__(self, module: nn.Module, forward: Callable[..., Any] | None) -> None:
        if not isinstance(module, nn.Module):
            raise TypeError(f"expected a torch.nn.Module, not {type(module).__name__}")
        self.module, self._forward = module, forward
        self._plain = uncompiled(module)
        if forward is None:
            self.argument_names = _positional_names(self._plain.forward)
        else:
            self.argument_names = _positional_names(forward)[1:]
        with LOCK:
            self._settings = _settings.setdefault(self._plain, Settings())

    def __getstate__(self) -> tuple[Any, ...]:
        return self.module, self._forward, self._settings.pinned

    def __setstate__(self, state: tuple[nn.Module, Any, Snapshot]) -> None:
        module, forward, pinned = state
        Frozen.__init__(self, module, forward)
        self._settings.pinned.update(pinned)

    def settings(self) -> int:
        """The digest of the module's settings as they are now."""
        with LOCK:
            # During another thread's run they are whatever that has made of them.
            if not _runs[self._plain] or not self._settings.digest:
                self._settings.read(self._plain)
            return self._settings.digest

    @property
    def device(self) -> torch.device | None:
        weights = chain(self.module.parameters(), self.module.buffers())
        return next((tensor.device for tensor in weights), None)

    @property
    def rounds_coarsely(self) -> bool:
        """Whether it computes with 16-bit floats, or may with TF32."""
        return any(it.dtype in HALVES or it.is_cuda for it in _weights(self.module))

    def fingerprint(self, tag: str, storage: str) -> Fingerprint:
        """Hashes each weight's path, type, shape and bytes, as the Rust cache does."""
        fingerprint = Fingerprint(tag, storage)

        def write(path: str, tensor: object) -> None:
            if not isinstance(tensor, torch.Tensor):
                return
            if tensor.is_meta or nn.parameter.is_lazy(tensor):
                raise ValueError(f"weight `{path}` has no values yet; load it first")
            path, values = uncompiled_path(path), as_bytes(dense(tensor).cpu())
            fingerprint.add(path, str(tensor.dtype), tensor.shape, values.numpy())

        # Only the state has quantized weights, and it lacks buffers that do not persist.
        state = self.module.state_dict(keep_vars=True)
        map_leaves(dict(self.module.named_buffers()) | dict(state), write)
        return fingerprint

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any], settings: int) -> Any:
        """Runs it in evaluation mode, outside autograd and the caller's autocast."""
        with ExitStack() as stack:
            with LOCK:
                if self.settings() != settings:
                    raise RuntimeError(
                        "a setting of the cached module changed during a call, in `load`"
                        " or in another thread; change it between calls"
                    )
                stack.enter_context(_running(self._plain, self._settings))
            stack.enter_context(torch.no_grad())
            for kind in {"cpu", (self.device or torch.device("cpu")).type}:
                if torch.amp.is_autocast_available(kind):
                    stack.enter_context(torch.autocast(kind, enabled=False))
            if self._forward is None:
                return self.module(*args, **kwargs)
            return self._forward(self.module, *args, **kwargs)

"""A module's settings: what decides its output and is no weight, such as a stride."""

import enum
import functools
from collections.abc import Iterator, Mapping
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import nn

from .._native import content_version
from ._encoding import SCALARS, describe_array, describe_function

# The attributes of each part, by its path and their names.
Snapshot: TypeAlias = dict[tuple[str, str], Any]

HOOKS = ("_forward_hooks", "_forward_pre_hooks")
# PyTorch's own attributes, and those that only say where a model came from or lies.
IGNORED = vars(nn.Module()).keys() | {
    "_compiled_call_impl",
    "_is_hf_initialized",
    "_is_torch_compile",
    "base_model_name_or_path",
    "hf_device_map",
    "name_or_path",
    "peft_version",
    "transformers_version",
}
# Settings are read at every call, so a vocabulary counts only by its length.
MOST_ITEMS = 256
MOST_DEPTH = 4
ABSENT = ...

# A float is not among these, because NaN differs from itself.
PLAIN = {type(None), bool, int, str}
PRINTABLE = (*SCALARS, enum.Enum, np.generic, torch.dtype, slice, range)
SEQUENCES = (list, tuple)
CONTAINERS = (*SEQUENCES, dict, set, frozenset, Mapping)


def uncompiled(module: nn.Module) -> nn.Module:
    """The module that `torch.compile` has wrapped, or any other itself."""
    return (
        uncompiled(module.get_submodule("_orig_mod"))
        if "_orig_mod" in module._modules
        else module
    )


def uncompiled_path(path: str) -> str:
    return ".".join(name for name in path.split(".") if name != "_orig_mod")


def parts(module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """Like `named_modules`, as if nothing were compiled."""
    for path, part in module.named_modules():
        if "_orig_mod" not in part._modules:
            yield uncompiled_path(path) if "_orig_mod" in path else path, part


def mark(tensor: torch.Tensor) -> tuple[int, int, int]:
    """What changes with a tensor's values, unless they are changed through `.data`."""
    version = 0 if tensor.is_inference() else tensor._version
    has_address = tensor.layout == torch.strided and not tensor.is_quantized
    return id(tensor), version, tensor.data_ptr() if has_address else 0


class Settings:
    """Follows the plain attributes of a module and of its parts.

    One that a run of the module changes, such as a counter or a table that is made at
    first use, is no setting. It keeps the value that it had before.
    """

    def __init__(self) -> None:
        self.pinned: Snapshot = {}
        self.digest = 0
        self._last: Snapshot = {}
        # Large tensors with their descriptions. Kept, so that no other gets their ids.
        self._tensors: dict[tuple[int, int, int], tuple[torch.Tensor, Any]] = {}

    def read(self, module: nn.Module) -> None:
        """Brings `digest` up to date."""
        now = self._snapshot(module)
        if now != self._last:
            self._last = now
            present = (it for it in (now | self.pinned).items() if it[1] is not ABSENT)
            self.digest = content_version(repr(sorted(present)).encode())

    def pin_changes(self, module: nn.Module) -> None:
        """Takes what has changed since `read` for the doing of the module itself."""
        now, last = self._snapshot(module), self._last
        if now != last:
            for key in now.keys() | last.keys():
                if now.get(key, ABSENT) != last.get(key, ABSENT):
                    self.pinned[key] = last.pop(key, ABSENT)

    def _snapshot(self, module: nn.Module) -> Snapshot:
        reader, snapshot = _Reader(self._tensors), {}
        for path, part in parts(module):
            attributes = vars(part)
            snapshot[path, "__class__"] = type(part).__name__
            for name in attributes.keys() - IGNORED:
                key, value = (path, name), attributes[name]
                if key in self.pinned:
                    continue
                if type(value) in PLAIN:
                    snapshot[key] = value
                elif name != "forward" or not hasattr(value, "get_compiler_config"):
                    snapshot[key] = reader.describe(value)
            for name in HOOKS:
                # Their keys count all the hooks of the process.
                if attributes[name] and (path, name) not in self.pinned:
                    snapshot[path, name] = reader.describe([*attributes[name].values()])
        self._tensors = reader.tensors
        return snapshot


class _Reader:
    """Copies values into plain data, whose `repr` is the same in every process."""

    def __init__(self, known: Mapping[Any, tuple[torch.Tensor, Any]]) -> None:
        self.tensors: dict[Any, tuple[torch.Tensor, Any]] = {}
        self._known = known
        # Each layer of a transformer holds the one config.
        self._objects: dict[int, Any] = {}

    def describe(self, value: Any, depth: int = 0, in_object: bool = False) -> Any:
        if type(value) in PLAIN:
            return value
        if isinstance(value, PRINTABLE):
            return type(value).__name__, str(value)
        if id(value) in self._objects and not in_object:
            return self._objects[id(value)]

        def inner(part: Any) -> Any:
            return self.describe(part, depth + 1, in_object)

        kind = type(value).__name__
        if isinstance(value, CONTAINERS):
            if not value or len(value) > MOST_ITEMS or depth >= MOST_DEPTH:
                return kind, len(value)
            if isinstance(value, SEQUENCES):
                return [it if type(it) in PLAIN else inner(it) for it in value]
            items = value.items() if isinstance(value, Mapping) else value
            return sorted(map(inner, items), key=repr)
        if isinstance(value, nn.Module | nn.Parameter | torch.device):
            return kind
        if isinstance(value, torch.Tensor):
            return self._describe_tensor(value)
        if isinstance(value, np.ndarray):
            return (
                inner(value.tolist())
                if value.dtype.hasobject
                else describe_array(value)
            )
        if isinstance(value, functools.partial):
            return inner([value.func, value.args, value.keywords])
        if isinstance(value, MethodType):
            return inner(value.__func__)
        if isinstance(value, FunctionType):
            return describe_function(value)
        if isinstance(value, type | BuiltinFunctionType | ModuleType):
            return value.__name__
        return kind if in_object else self._describe_object(value)

    def _describe_object(self, value: Any) -> Any:
        """A config, a tokenizer or the like, by its own public attributes."""
        public = {
            name: self.describe(part, 1, in_object=True)
            for name, part in getattr(value, "__dict__", {}).items()
            if name not in IGNORED and not name.startswith("_")
        }
        self._objects[id(value)] = type(value).__name__, sorted(public.items())
        return self._objects[id(value)]

    def _describe_tensor(self, tensor: torch.Tensor) -> Any:
        if tensor.is_meta or tensor.is_nested:
            return "tensor"
        if tensor.is_cpu and tensor.numel() <= MOST_ITEMS:
            return describe_array(tensor)
        key = mark(tensor)
        self.tensors[key] = self._known.get(key) or (tensor, describe_array(tensor))
        return self.tensors[key][1]

"""A store as a mapping."""

import logging
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

from ._arrays import Array, stored_fields, to_numpy
from ._batch import Names, Pad, read
from ._keys import Key, KeyList, spell
from ._native import Handle, Keys
from ._records import is_ragged, named_fields, to_fields, to_records, unboxed
from ._reports import Compacted, Damage, Info, Merged, Repaired, Verified

logger = logging.getLogger("firebox")

Folder: TypeAlias = str | os.PathLike[str]
Progress: TypeAlias = Callable[[int, int], object] | None


@dataclass(frozen=True)
class Options:
    read_only: bool
    create: bool
    background: bool
    mapped: bool
    disk_cap: int | None
    lock_timeout: float | None


def _warn_of(damage: list[Damage], fate: str) -> None:
    if damage:
        first = damage[0].message
        logger.warning("%d damaged records %s; first, %s", len(damage), fate, first)


class Store(MutableMapping[Key, dict[str, Array]]):
    """A durable map from keys to records of named arrays, in the folder `path`.

    Any number of threads and processes may use one store. Each call that writes is
    atomic and, without `background`, durable when it returns.

    Args:
        read_only: Refuses writes, and needs no right to write the folder.
        create: Whether a missing or empty folder becomes a store.
        background: Queues writes. They are readable at once, and durable after `flush`.
        mapped: With `False`, reads with system calls, for network file systems.
        disk_cap: Refuses a put that would take the files past this many bytes.
        lock_timeout: Seconds to wait for another writer. Without it there is no limit.
    """

    def __init__(
        self,
        path: Folder,
        *,
        read_only: bool = False,
        create: bool = True,
        background: bool = False,
        mapped: bool = True,
        disk_cap: int | None = None,
        lock_timeout: float | None = None,
    ) -> None:
        if disk_cap is not None and disk_cap < 0:
            raise ValueError(f"`disk_cap` is a number of bytes, not {disk_cap}")
        options = Options(read_only, create, background, mapped, disk_cap, lock_timeout)
        self._open(path, options)

    def _open(self, path: Folder, options: Options) -> None:
        self._options, self._handle = options, Handle(path, options)
        # Unlike the handle's own destructor, this runs at exit and can report an error.
        weakref.finalize(self, self._handle.close)

    @classmethod
    def _with(cls, path: Folder, options: Options) -> Self:
        store = cls.__new__(cls)
        store._open(path, options)
        return store

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker may end without flushing, so its writes are synchronous.
        self.flush()
        options = replace(self._options, create=False, background=False)
        return self._with, (self.path, options)

    @property
    def path(self) -> Path:
        """The store's folder, as an absolute path."""
        return self._handle.path

    @property
    def closed(self) -> bool:
        return self._handle.is_closed()

    def put(self, key: Key, record: Any = None, /, **fields: Any) -> None:
        """Stores a mapping of fields, or keywords, or one array as the field `data`."""
        self._handle.put(Keys([key]), [to_fields(named_fields(record, fields))])

    def put_many(self, records: Mapping[Any, Any] | Iterable[tuple[Key, Any]]) -> None:
        """Stores records of any shapes in one commit."""
        pairs = list(records.items() if isinstance(records, Mapping) else records)
        keys = Keys([key for key, _ in pairs])
        self._handle.put(
            keys, [to_fields(named_fields(record, {})) for _, record in pairs]
        )

    def put_rows(self, keys: KeyList, batch: Any = None, /, **fields: Any) -> None:
        """Stores row `i` of every field as the record of `keys[i]`, in one commit.

        A field that is a list of arrays may have rows of different shapes. A key that
        is given for two different rows is an error.
        """
        if isinstance(keys, set | frozenset):
            raise TypeError("a set of keys has no order in which to take the rows")
        spelled, given = spell(keys), named_fields(batch, fields)
        named = {name: unboxed(name, column) for name, column in given.items()}
        if any(is_ragged(value) for value in named.values()):
            self._handle.put(spelled, to_records(named, spelled))
        else:
            self._handle.put_rows(spelled, to_fields(named))

    def gather(
        self,
        keys: KeyList,
        fields: Names | None = None,
        *,
        out: Mapping[str, Any] | None = None,
        pad: Pad = False,
        pad_value: complex = 0,
    ) -> dict[str, Array]:
        """One array for each field, with a row for each key. It releases the GIL.

        Args:
            fields: Those to read; by default, all that the first record has.
            out: Arrays or CPU tensors to fill, by field.
            pad: The fields whose rows differ in length, or a mapping from them to the
                side that is padded, or `True` for all. Each is padded to its longest
                row, or to the size of `out`, and `"<field>.lengths"` is added.
        """
        return read(self._handle, spell(keys), fields, out, pad, pad_value, to_numpy)

    def delete(self, key: Key) -> None:
        """Removes the record, if there is one. `compact` frees its space."""
        self.delete_many([key])

    def delete_many(self, keys: KeyList) -> None:
        self._handle.delete(spell(keys))

    def contains_many(self, keys: KeyList) -> list[bool]:
        """Reads the index alone, so a damaged record counts."""
        return [bool(found) for found in self._handle.contains(spell(keys))]

    def flush(self) -> None:
        """Waits until every earlier write is durable."""
        self._handle.flush()

    def refresh(self) -> None:
        """Picks up other processes' overwrites and deletes. New keys need no call."""
        self._handle.refresh()

    def close(self) -> None:
        """Flushes and closes. Arrays that were read stay valid."""
        self._handle.close()

    def info(self) -> Info:
        return self._handle.info()

    def verify(self, progress: Progress = None) -> Verified:
        """Checks every byte, and repairs nothing. `progress` gets bytes done and in all."""
        return self._handle.verify(progress)

    def compact(self, progress: Progress = None) -> Compacted:
        """Rewrites the store without its overwritten, deleted and damaged records."""
        compacted = self._handle.compact(progress)
        _warn_of(compacted.dropped, "were dropped")
        return compacted

    def repair(self, progress: Progress = None) -> Repaired:
        """Makes a sound store of what is left after files were lost or mixed up."""
        repaired = self._handle.repair(progress)
        _warn_of(repaired.compacted.dropped, "were dropped")
        return repaired

    def merge(self, other: "Store | Folder", progress: Progress = None) -> Merged:
        """Adds the records of `other` whose keys this store lacks."""
        source = other if isinstance(other, Store) else Store(other, read_only=True)
        merged = self._handle.merge(source._handle, progress)
        _warn_of(merged.skipped, "were not merged")
        return merged

    def __getitem__(self, key: Key) -> dict[str, Array]:
        """Read-only views of a record's fields."""
        fields = stored_fields(self._handle.look_up(Keys([key])), 0)
        return {field.name: to_numpy(field.dtype, field.array) for field in fields}

    def __setitem__(self, key: Key, record: Any) -> None:
        self.put(key, record)

    def __delitem__(self, key: Key) -> None:
        self._handle.require(Keys([key]))
        self.delete(key)

    def __contains__(self, key: object) -> bool:
        return bool(self._handle.contains(Keys([key]))[0])

    def __iter__(self) -> Iterator[str | bytes]:
        """The keys as of now, in the order written: text if UTF-8, otherwise bytes."""
        return self._handle.keys()

    def __len__(self) -> int:
        return self._handle.len()

    def update(self, records: Any = (), /, **more: Any) -> None:
        pairs = records.items() if isinstance(records, Mapping) else records
        self.put_many([*pairs, *more.items()])

    def clear(self) -> None:
        self.delete_many(self)

    # A mapping's own comparison would read both stores whole, and then fail on arrays.
    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"firebox.Store({str(self.path)!r})"

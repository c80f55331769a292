"""A batch's keys, with what is known of their inputs."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self, SupportsIndex

from .._keys import KeyList, spell
from .._native import Keys, content_version


def _version(version: SupportsIndex | str | bytes) -> int:
    if isinstance(version, str | bytes):
        return content_version(
            version.encode() if isinstance(version, str) else version
        )
    if isinstance(version, float):
        raise TypeError(
            "a version is an int, str or bytes; for a file, use st_mtime_ns"
        )
    return operator.index(version) % 2**64


class Versioned:
    """Keys with the versions of their inputs, so that a hit need not load its input.

    A version is an integer, such as a modification time, or text or bytes, such as a
    caption or a file's contents, which are hashed.
    """

    def __init__(
        self, keys: KeyList, versions: Iterable[SupportsIndex | str | bytes]
    ) -> None:
        self.keys, self.versions = spell(keys), list(map(_version, versions))
        if len(self.versions) != len(self.keys):
            counts = f"{len(self.versions)} versions for {len(self.keys)} keys"
            raise ValueError(f"there are {counts}")

    def __len__(self) -> int:
        return len(self.keys)


@dataclass(frozen=True)
class BatchKeys:
    """A record answers for a key only if it has the version and the digest given here."""

    keys: Keys
    versions: list[int] | None = None
    digests: list[int] | None = None

    @classmethod
    def of(cls, keys: KeyList | Versioned) -> Self:
        if isinstance(keys, Versioned):
            batch = cls(keys.keys, keys.versions)
        else:
            batch = cls(spell(keys))
        if not len(batch):
            raise ValueError("the batch has no keys")
        return batch

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, rows: Sequence[int]) -> Self:
        versions, digests = (
            it and [it[row] for row in rows] for it in (self.versions, self.digests)
        )
        return type(self)(self.keys.take(rows), versions, digests)

    def stamp(self, row: int) -> tuple[int | None, int | None]:
        """The version and the digest of one row."""
        version = self.versions[row] if self.versions else None
        return version, self.digests[row] if self.digests else None

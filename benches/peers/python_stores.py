"""Times the package `firebox` beside LMDB, a NumPy memmap and Hugging Face Datasets.

Each line of standard input is a JSON request, and gets a line as its answer:

- `{"do": "read" | "write" | "epoch", "sizes": {...}}` fills each subject's files, and
  answers with the subjects that can run and the reasons of those that cannot;
- `{"do": "time", "subject": NAME}` answers with the nanoseconds of one checked sample;
- `{"do": "finish"}` checks what was written.

The row of id `i` holds `i, i + 1, ...`.
"""

import importlib
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]
Rows = NDArray[np.float32]
Sample = Callable[[], int]

FILL_ROWS = 16_384
# One read is too short to time between two turns of a pipe.
READS_A_SAMPLE = 16
WARMING_SECONDS = 10
PACKAGES = {
    "read": ["firebox", "lmdb", "numpy"],
    "write": ["firebox", "lmdb"],
    "epoch": ["firebox", "datasets"],
}


@dataclass(frozen=True)
class Sizes:
    folder: str
    records: int
    width: int
    batch: int

    def rows(self, ids: Ids) -> Rows:
        return np.add.outer(ids.astype(np.float32), np.arange(self.width, dtype="f4"))

    def check(self, ids: Ids, rows: Rows) -> None:
        if rows.dtype != np.float32 or not np.array_equal(rows, self.rows(ids)):
            raise ValueError("a row is wrong")

    def pieces(self) -> Iterator[tuple[Ids, Rows]]:
        """The records, under the even ids. Writes take the odd ones between them."""
        for start in range(0, self.records, FILL_ROWS):
            ids = 2 * np.arange(start, min(start + FILL_ROWS, self.records))
            yield ids, self.rows(ids)

    def path(self, name: str) -> str:
        return str(Path(self.folder, name))


@contextmanager
def kept_warm(folder: str) -> Iterator[None]:
    """Reads a folder's files through every few seconds.

    A system may reclaim the pages of one subject that lie unused while another is made
    ready. They would come back as small pages, which take twice as long to gather from.
    """
    done, buffer = threading.Event(), bytearray(1 << 22)

    def read_through() -> None:
        while not done.wait(WARMING_SECONDS):
            for path in Path(folder).rglob("*"):
                # A subject may remove a file, and a folder cannot be opened.
                with suppress(OSError), open(path, "rb", buffering=0) as file:
                    while file.readinto(buffer):
                        pass

    thread = threading.Thread(target=read_through)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class Table(Protocol):
    def append(self, ids: Ids, rows: Rows) -> None: ...
    def finish(self) -> None: ...


def fill(sizes: Sizes, tables: Collection[Table]) -> None:
    """In turns, so that none gets the system's last large pages, or its first."""
    for ids, rows in sizes.pieces():
        for table in tables:
            table.append(ids, rows)
    for table in tables:
        table.finish()


class Firebox:
    def __init__(self, sizes: Sizes) -> None:
        import firebox

        self.store = firebox.open(sizes.path("firebox"))

    def append(self, ids: Ids, rows: Rows) -> None:
        self.write(ids, rows)

    def finish(self) -> None:
        self.store.close()
        self.store = type(self.store)(self.store.path)

    def read(self, ids: Ids) -> Rows:
        return self.store.gather(ids)["emb"]

    def write(self, ids: Ids, rows: Rows) -> None:
        self.store.put_rows(ids, emb=rows)


class Lmdb:
    """One transaction a batch, buffers in place of copies, and no read-ahead."""

    def __init__(
        self, sizes: Sizes, name: str = "lmdb", writemap: bool = False
    ) -> None:
        import lmdb

        self.width = sizes.width
        room = 4 * (sizes.records + FILL_ROWS) * (4 * sizes.width + 4096)
        self.env = lmdb.open(sizes.path(name), room, writemap=writemap, readahead=False)

    def append(self, ids: Ids, rows: Rows) -> None:
        self.write(ids, rows, append=True)

    def finish(self) -> None:
        """Each transaction was durable."""

    @staticmethod
    def keys(ids: Ids) -> Any:
        return ids.astype(">u8").view("V8").tolist()

    def read(self, ids: Ids) -> Rows:
        with self.env.begin(buffers=True) as txn:
            joined = b"".join(map(txn.get, self.keys(ids)))
        return np.frombuffer(joined, np.float32).reshape(-1, self.width)

    def read_by_cursor(self, ids: Ids) -> Rows:
        with self.env.begin(buffers=True) as txn:
            pairs = txn.cursor().getmulti(self.keys(ids))
            joined = b"".join([value for _, value in pairs])
        return np.frombuffer(joined, np.float32).reshape(-1, self.width)

    def write(self, ids: Ids, rows: Rows, append: bool = False) -> None:
        with self.env.begin(write=True) as txn:
            txn.cursor().putmulti(zip(self.keys(ids), rows, strict=True), append=append)


class Memmap:
    def __init__(self, sizes: Sizes) -> None:
        self.path, self.width = sizes.path("rows.f32"), sizes.width

    def append(self, ids: Ids, rows: Rows) -> None:
        with open(self.path, "ab") as file:
            file.write(rows.data)
            file.flush()
            os.fsync(file.fileno())

    def finish(self) -> None:
        # A plain view spares each batch the memmap subclass's bookkeeping.
        mapped = np.asarray(np.memmap(self.path, np.float32, "r"))
        self.rows = mapped.reshape(-1, self.width)

    def read(self, positions: Ids) -> Rows:
        return self.rows.take(positions, 0)


def reading(
    sizes: Sizes, read: Callable[[Ids], Rows], by_position: bool = False
) -> Sample:
    def timed(positions: Ids) -> int:
        wanted = positions if by_position else 2 * positions
        start = time.perf_counter_ns()
        rows = read(wanted)
        elapsed = time.perf_counter_ns() - start
        sizes.check(2 * positions, rows)
        return elapsed

    # Maps every page, so that no sample pays for a first touch.
    for start in range(0, sizes.records, sizes.batch):
        timed(np.arange(start, min(start + sizes.batch, sizes.records)))
    rng = np.random.default_rng()

    def sample() -> int:
        batches = rng.integers(sizes.records, size=(READS_A_SAMPLE, sizes.batch))
        return sum(map(timed, batches)) // READS_A_SAMPLE

    return sample


def writing(
    sizes: Sizes, table: Firebox | Lmdb, checks: list[Callable[[], None]]
) -> Sample:
    order = 2 * np.random.default_rng(0).permutation(sizes.records) + 1
    starts = count(0, sizes.batch)

    def sample() -> int:
        ids = order[next(starts) :][: sizes.batch]
        rows = sizes.rows(ids)
        start = time.perf_counter_ns()
        table.write(ids, rows)
        elapsed = time.perf_counter_ns() - start
        checks.append(lambda: sizes.check(ids, table.read(ids)))
        return elapsed

    return sample


def epochs(sizes: Sizes, loader: Iterable[Any]) -> Sample:
    def ids_of(batch: Any) -> Ids:
        rows = batch["emb"].numpy()
        ids = rows[:, 0].astype(np.int64)
        sizes.check(ids, rows)
        return ids

    met = np.sort(np.concatenate([ids_of(batch) for batch in loader]))
    if not np.array_equal(met, 2 * np.arange(sizes.records)):
        raise ValueError("the epoch did not hold each record once")

    def sample() -> int:
        rows, start = 0, time.perf_counter_ns()
        for batch in loader:
            rows += len(batch["emb"])
        elapsed = time.perf_counter_ns() - start
        if rows != sizes.records:
            raise ValueError(f"the epoch held {rows} rows, and not {sizes.records}")
        ids_of(batch)
        return elapsed

    return sample


def arrow_dataset(sizes: Sizes) -> Any:
    """A mapped Arrow file with lists of a fixed length, which convert without a loop."""
    import datasets
    import pyarrow as pa

    datasets.disable_progress_bars()
    rows = np.concatenate([rows for _, rows in sizes.pieces()])
    column = pa.FixedSizeListArray.from_arrays(rows.reshape(-1), sizes.width)
    datasets.Dataset(pa.table({"emb": column})).save_to_disk(sizes.path("datasets"))
    return datasets.load_from_disk(sizes.path("datasets"), keep_in_memory=False)


Subjects = Iterator[tuple[str, Sample]]


class Session:
    """A case is a method that yields the subjects of the packages that are there."""

    def __init__(self) -> None:
        self.subjects: dict[str, Sample] = {}
        self.checks: list[Callable[[], None]] = []

    def read(self, packages: list[str], sizes: Sizes) -> Subjects:
        kinds = {"firebox": Firebox, "lmdb": Lmdb, "numpy": Memmap}
        tables: dict[str, Any] = {name: kinds[name](sizes) for name in packages}
        fill(sizes, tables.values())
        for name, table in tables.items():
            yield name, reading(sizes, table.read, by_position=name == "numpy")
            if name == "lmdb":
                yield "lmdb-getmulti", reading(sizes, table.read_by_cursor)

    def write(self, packages: list[str], sizes: Sizes) -> Subjects:
        tables: dict[str, Firebox | Lmdb] = {}
        if "firebox" in packages:
            tables["firebox"] = Firebox(sizes)
        if "lmdb" in packages:
            for name, writemap in [("lmdb", False), ("lmdb-writemap", True)]:
                tables[name] = Lmdb(sizes, name, writemap)
        fill(sizes, tables.values())
        for name, table in tables.items():
            yield name, writing(sizes, table, self.checks)

    def epoch(self, packages: list[str], sizes: Sizes) -> Subjects:
        from torch.utils.data import BatchSampler, DataLoader, RandomSampler

        shuffled = partial(DataLoader, batch_size=sizes.batch, shuffle=True)
        if "firebox" in packages:
            from firebox.torch import Dataset

            fill(sizes, [ours := Firebox(sizes)])
            yield "firebox", epochs(sizes, shuffled(Dataset(ours.store)))
        if "datasets" in packages:
            table = arrow_dataset(sizes).with_format("torch")
            yield "datasets", epochs(sizes, shuffled(table))
            sampler = BatchSampler(RandomSampler(table), sizes.batch, drop_last=False)
            batched = DataLoader(table, batch_size=None, sampler=sampler)
            yield "datasets-batch-sampler", epochs(sizes, batched)

    def answer(self, request: dict[str, Any]) -> object:
        if request["do"] == "time":
            return self.subjects[request["subject"]]()
        if request["do"] == "finish":
            for check in self.checks:
                check()
            return None
        versions, missing = {}, {}
        for package in PACKAGES[request["do"]]:
            try:
                versions[package] = importlib.import_module(package).__version__
            except ImportError as error:
                missing[package] = str(error)
        case, sizes = getattr(self, request["do"]), Sizes(**request["sizes"])
        # A writable map's file is mostly holes, which reading would bring into memory.
        with nullcontext() if request["do"] == "write" else kept_warm(sizes.folder):
            self.subjects.update(case(list(versions), sizes))
        return {
            "subjects": list(self.subjects),
            "versions": versions,
            "missing": missing,
        }


if __name__ == "__main__":
    session = Session()
    for line in sys.stdin:
        print(json.dumps(session.answer(json.loads(line))), flush=True)

"""Python and Rust read each other's caches.

The other half is `firebox/tests/facade/python.rs`.
"""

import shutil
from pathlib import Path

import torch
from torch import Tensor, nn

import firebox
from firebox.torch import Cached, Padded, Versioned

FIXTURES = Path(__file__).parents[2] / "firebox/tests/fixtures/python"
KEYS = [7, -3, 2**64 - 1, "né", b"\xff\0", "", "x" * 65_536, "cat.png"]
ROWS = torch.arange(16).reshape(8, 2) / 2


def forward(_: nn.Module, values: Tensor) -> tuple[Tensor, Padded]:
    return values, Padded(values, values[:, 0].long() % 3)


def write(folder: Path) -> None:
    with Cached(folder, "from-python", nn.Identity(), forward) as cached:
        cached(KEYS[:-1], ROWS[:-1])
        cached(Versioned(KEYS[-1:], ["meow"]), ROWS[-1:])


def open_cache(folder: Path, tag: str) -> firebox.Store:
    (path,) = folder.glob(f"{tag}.v1.*.exact")
    return firebox.open(path, read_only=True)


def contents(store: firebox.Store) -> list:
    return [
        (key, name, array.dtype, array.tolist())
        for key, record in store.items()
        for name, array in record.items()
        # The fixtures are older than these, which differ between the languages anyway.
        if name not in ("@digest", "@settings")
    ]


def test_python_reads_what_rust_cached_under_each_kind_of_key() -> None:
    batch = open_cache(FIXTURES, "from-rust").gather(KEYS, pad="1")
    assert batch["0"].tolist() == ROWS.tolist()
    assert batch["1.lengths"].tolist() == [row % 3 for row in range(8)]


def test_python_writes_the_records_of_both_fixtures(tmp_path: Path) -> None:
    write(tmp_path)
    now = contents(open_cache(tmp_path, "from-python"))
    assert len(now) == 17
    for tag in ("from-python", "from-rust"):
        assert now == contents(open_cache(FIXTURES, tag))


def test_the_same_weights_still_name_the_same_cache(tmp_path: Path) -> None:
    module = nn.Linear(2, 8, bias=False)
    module.weight.data = ROWS
    assert (
        Cached(tmp_path, "x", module).store.path.name
        == "x.v1.4fde81ea7e5accc615b017dac5363110.exact"
    )


def test_a_cache_without_digests_hits_on_trust_and_is_otherwise_computed_once_more(
    tmp_path: Path,
) -> None:
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)
    for trust_keys, misses in ((True, 0), (False, 8), (False, 0)):
        with Cached(
            tmp_path, "from-python", nn.Identity(), forward, trust_keys=trust_keys
        ) as cached:
            assert torch.equal(cached(KEYS, ROWS)[0], ROWS)
        assert cached.counters.misses == cached.counters.stale == misses

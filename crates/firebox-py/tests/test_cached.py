"""`firebox.torch.Cached` computes misses only, and gives what the module gives."""

import copy
import pickle
from collections import namedtuple
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import Tensor, nn

import firebox
from firebox.torch import Cached, Counters, Padded, Versioned

X = torch.arange(40.0).reshape(20, 2) + 0.25
Pair = namedtuple("Pair", "low high")


@dataclass
class Output:
    pair: Pair
    rest: dict
    absent: None = None


def doubling(folder: Path, **settings: Any) -> Cached:
    settings = {"trust_keys": True} | settings
    return Cached(folder, "x", nn.Identity(), lambda _, x: 2 * x, **settings)


def fetch(cached: Cached, ids: list[int], keys: Any = None) -> list[int]:
    """Checks the answer for `ids`, and returns those that were loaded."""
    loaded = []

    def load(rows: list[int]) -> Tensor:
        loaded.extend(ids[row] for row in rows)
        return X[loaded]

    assert torch.equal(cached.fetch(ids if keys is None else keys, load), 2 * X[ids])
    return loaded


def test_only_misses_and_the_first_hits_are_computed(tmp_path: Path) -> None:
    with doubling(tmp_path, checked_hits=2) as cached:
        assert fetch(cached, [0, 1, 0]) == [0, 1]
        assert fetch(cached, [1, 2, 0]) == [1, 2, 0]
        assert fetch(cached, [3, 1, 3, 2]) == [3]
        assert fetch(cached, [2, 3]) == []
        assert cached.counters == Counters(hits=8, misses=4, checks=2, module_calls=3)
    later = doubling(tmp_path, checked_hits=1)
    assert [len(fetch(later, [0, 1, 2, 3])) for _ in range(2)] == [1, 0]


def test_it_runs_frozen_and_leaves_the_module_as_it_was(tmp_path: Path) -> None:
    module = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Dropout())
    model = nn.Sequential(Cached(tmp_path, "x", module)).train()
    with torch.autocast("cpu"):
        output = model[0](range(20), X)
    assert not output.requires_grad and module[2].training
    assert not list(model.parameters()) and not model.state_dict()
    assert torch.equal(output, module.eval()(X))
    model.double()
    assert model[0](range(20), X.double()).dtype == torch.float64


def test_structures_go_in_and_come_back(tmp_path: Path) -> None:
    def forward(_: nn.Module, x: list, *, texts: tuple, scale: int) -> Output:
        lengths = torch.tensor([len(text) for text in texts])
        return Output(Pair(x[0] * scale, x[1]["y"] > 9), {"lengths": [lengths]})

    for ids in ([0, 1, 2], [2, 9, 0], [9]):
        args = [X[ids], {"y": X[ids]}]
        kwargs = {"texts": tuple("a" * it for it in ids), "scale": 3}
        with Cached(tmp_path, "x", nn.Identity(), forward) as cached:
            assert repr(cached(ids, args, **kwargs)) == repr(
                forward(None, args, **kwargs)
            )
            names = list(cached.store.gather([0]))
            assert names == ["pair.low", "pair.high", "rest.lengths.0"]


@pytest.mark.parametrize(
    ("side", "expected"), [("right", [[1, 0], [2, 2]]), ("left", [[0, 1], [2, 2]])]
)
def test_padding_is_cut_and_restored_on_its_side(
    tmp_path: Path, side: Any, expected: list
) -> None:
    def batch(ids: list[int]) -> Tensor:
        rows = torch.tensor([[it] * it + [0] * (5 - it) for it in ids])
        return rows.flip(1) if side == "left" else rows

    def forward(_: nn.Module, ids: Tensor) -> Padded:
        return Padded.from_mask(ids.where(ids > 0, torch.nan), ids > 0, side)

    cached = Cached(tmp_path, "x", nn.Identity(), forward)
    cached([4, 1], batch([4, 1]))
    output = cached([1, 2], batch([1, 2]))
    assert (output.values.tolist(), output.lengths.tolist()) == (expected, [1, 2])
    assert cached.store[4]["data"].tolist() == [4] * 4
    dataset = cached.precompute([1, 2], lambda rows: batch([row + 1 for row in rows]))
    assert dataset[:]["data"].tolist() == expected
    with pytest.raises(ValueError, match="padding_side"):
        forward(None, batch([1, 2]).flip(1))


def test_rounded_storage_gives_hits_and_misses_alike(tmp_path: Path) -> None:
    cached, x = doubling(tmp_path, storage="bf16"), X / 3
    for _ in range(2):
        assert torch.equal(cached(range(20), x), (2 * x).bfloat16().float())
    with pytest.raises(ValueError, match="beyond the range"):
        doubling(tmp_path, storage="f16")([0], torch.tensor([4e4]))


def test_another_version_and_damage_are_computed_again(
    tmp_path: Path, damage: Callable
) -> None:
    with doubling(tmp_path, checked_hits=1, trust_keys=False) as cached:
        fetch(cached, [0, 1, 2], Versioned([7, 8, 9], [1, "text", 3]))
        path = cached.store.path
    damage(path, (2 * X[2]).numpy())
    cached = doubling(tmp_path, checked_hits=1, trust_keys=False)
    keys = Versioned([7, 8, 9], [1, "edited", 3])
    assert [fetch(cached, [0, 5, 2], keys) for _ in range(2)] == [[0, 5, 2], []]
    assert (cached.counters.stale, cached.counters.damaged) == (1, 1)


def test_a_full_or_read_only_cache_still_answers(
    tmp_path: Path, caplog: pytest.LogCaptureFixture
) -> None:
    for settings in ({"disk_cap": 0}, {"read_only": True}):
        cached = doubling(tmp_path, **settings)
        assert fetch(cached, [0, 1]) == fetch(cached, [0, 1]) == [0, 1]
        assert cached.counters.unstored == 4
    assert caplog.text.count("not stored") == 2
    with pytest.raises(ValueError, match="read-only"):
        cached.precompute([0], X.__getitem__)


def test_an_interrupted_precompute_goes_on_where_it_stopped(tmp_path: Path) -> None:
    def interrupted(rows: list[int]) -> Tensor:
        if 12 in rows:
            raise KeyboardInterrupt
        return X[rows]

    first = doubling(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        first.precompute(range(20), interrupted, batch_size=4)
    with doubling(tmp_path) as cached:
        dataset = cached.precompute(range(20), X.__getitem__, batch_size=3)
    assert (cached.counters.hits, cached.counters.misses) == (12, 8)
    assert torch.equal(dataset[:]["data"], 2 * X)


def test_a_copy_uses_the_same_cache(tmp_path: Path) -> None:
    cached = Cached(tmp_path, "x", nn.Linear(2, 2))
    expected = cached(range(20), X)
    for twin in (copy.deepcopy(cached), pickle.loads(pickle.dumps(cached))):
        assert torch.equal(twin(range(20), X), expected)
        assert twin.counters.hits == 20


def test_an_open_cache_is_marked_as_in_use(tmp_path: Path) -> None:
    fcntl = pytest.importorskip("fcntl")
    cached = doubling(tmp_path)
    path = cached.store.path
    with (path / "firebox.in-use").open() as marker:
        for user in (cached, firebox.open(path, read_only=True)):
            with pytest.raises(BlockingIOError):
                fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
            user.close()
        fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_what_cannot_be_matched_to_its_keys_is_refused(tmp_path: Path) -> None:
    cached = doubling(tmp_path)
    with pytest.raises(ValueError, match="20 rows for 2 keys"):
        cached([0, 1], X)
    with pytest.raises(ValueError, match="rows or columns"):
        cached([0, 1], [X[:2], X[:2]])
    with pytest.raises(ValueError, match=r"shape \(20, 2\) for 1 input rows"):
        cached.fetch([0], lambda _: X)
    with pytest.raises(TypeError, match="output `data` is a str"):
        cached.fetch([0], lambda _: "text")
    assert len(cached.store) == 0
    with pytest.raises(ValueError, match="names two inputs"):
        cached.precompute(Versioned([0, 0], [1, 2]), lambda rows: X[[0] * len(rows)])


class Probe(nn.Module):
    def __init__(self, backbone: Cached) -> None:
        super().__init__()
        self.backbone, self.head = backbone, nn.Linear(2, 1)

    def forward(self, keys: Any, x: Tensor) -> Tensor:
        return self.head(self.backbone(keys, x + 1).relu())


def test_a_model_that_holds_it_can_be_compiled(tmp_path: Path) -> None:
    module = nn.Linear(2, 2)
    model = Probe(Cached(tmp_path, "x", module))
    compiled = torch.compile(model, backend="aot_eager")
    for keys in ([0, 1, 2], torch.tensor([2, 3, 0]), [4, 1]):
        output = compiled(keys, X[keys])
        torch.testing.assert_close(output, model.head(module(X[keys] + 1).relu()))
    output.sum().backward()
    assert model.head.weight.grad is not None and model.backbone.counters.misses == 5


def test_a_compiled_module_shares_the_cache_of_the_plain_one(tmp_path: Path) -> None:
    def variant(number: int) -> nn.Module:
        torch.manual_seed(0)
        module = nn.Sequential(nn.Linear(2, 2), nn.Dropout())
        if number == 1:
            return torch.compile(module, backend="eager")
        if number == 2:
            module[0] = torch.compile(module[0], backend="eager")
        if number == 3:
            module.compile(backend="eager")
        if number == 4:
            module.forward = torch.compile(module.forward, backend="eager")
        return module

    for number in (1, 0, 2, 3, 4):
        module = variant(number)
        with Cached(tmp_path, "x", module) as cached:
            for _ in range(2):
                torch.testing.assert_close(cached(range(20), X), variant(0).eval()(X))
        assert cached.counters.misses == (20 if number == 1 else 0)
        assert all(part.training for part in module.modules())
    assert len(list(tmp_path.iterdir())) == 1


def test_the_default_device_does_not_matter(tmp_path: Path) -> None:
    def forward(module: nn.Module, x: Padded) -> tuple[Tensor, Padded]:
        return module(x.values[:, :1]), Padded(x.values / 3, x.lengths.tolist())

    def load(rows: list[int]) -> Padded:
        return Padded(X[rows], lengths[rows])

    module, lengths = nn.Linear(1, 2), torch.arange(20) % 2 + 1
    for misses in (20, 0):
        with (
            torch.device("meta"),
            Cached(tmp_path, "x", module, forward, storage="f16") as cached,
        ):
            pooled, padded = cached(range(5), load(list(range(5))))
            batch = cached.precompute(range(20), load, batch_size=8)[:5]
        assert cached.counters.misses == misses
        assert torch.equal(pooled, module(X[:5, :1]).half().float())
        assert torch.equal(padded.lengths, lengths[:5])
        assert torch.equal(batch["0"].float(), pooled)

"""A hit needs the key, and the digests of its input and of the module's settings."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest
import torch
from torch import Tensor, nn

from firebox.torch import Cached, Padded, StaleCacheError, Versioned

X = torch.rand(2000, 3, generator=torch.Generator().manual_seed(0))
FIXTURES = Path(__file__).with_name("fixtures")


def cache(folder: Path, forward: Callable[..., Any], **settings: Any) -> Cached:
    return Cached(folder, "x", nn.Identity(), forward, **settings)


def double(_: nn.Module, x: Tensor) -> Tensor:
    return 2 * x


def first(_: nn.Module, x: Tensor, **others: Any) -> Tensor:
    return x


def test_validation_under_the_keys_of_training_is_an_error(tmp_path: Path) -> None:
    cached, load = cache(tmp_path, double), X[100:].__getitem__
    for _ in range(3):
        assert torch.equal(cached(range(40), X[:40]), 2 * X[:40])
        with pytest.raises(StaleCacheError, match="names two inputs"):
            cached(range(8), X[100:108])
        for call in (cached.fetch, cached.precompute):
            with pytest.raises(StaleCacheError, match="names two inputs"):
                call(range(8), load)
    assert cached.counters.misses == 40


def test_exactly_the_edited_items_are_computed_again(tmp_path: Path) -> None:
    edited = X.clone()
    edited[7::200, 1] += 1e-3
    for inputs, misses in ((X, 2000), (edited, 10), (edited, 0)):
        with cache(tmp_path, double) as cached:
            batch = cached.precompute(range(2000), inputs.__getitem__)[:]
        assert list(batch) == ["data"] and torch.equal(batch["data"], 2 * inputs)
        assert (cached.counters.misses, cached.counters.hits) == (misses, 2000 - misses)


@pytest.mark.parametrize("twin", [1, 180])
def test_a_key_may_stand_twice_only_for_one_input(tmp_path: Path, twin: int) -> None:
    keys = list(range(200))
    keys[twin] = 0
    for _ in range(2):
        with pytest.raises(StaleCacheError, match='"0" names two inputs'):
            cache(tmp_path, double).precompute(keys, X.__getitem__)
        dataset = cache(tmp_path, double).precompute(keys, X[keys].__getitem__)
        assert torch.equal(dataset[:]["data"], 2 * X[keys])


def test_a_data_set_refuses_a_record_that_another_run_has_replaced(
    tmp_path: Path,
) -> None:
    training = cache(tmp_path, double).precompute(range(4), X.__getitem__)
    cache(tmp_path, double).precompute(range(2), X[[0, 9]].__getitem__)
    training.store.refresh()
    assert torch.equal(training[[0, -1]]["data"], 2 * X[[0, 3]])
    with pytest.raises(StaleCacheError, match="`1` was replaced"):
        next(iter(torch.utils.data.DataLoader(training, batch_size=4)))


def test_another_argument_never_gets_the_rows_of_the_first(tmp_path: Path) -> None:
    def embed(_: nn.Module, x: Tensor, role: str) -> Tensor:
        return x * len(role)

    with cache(tmp_path, embed) as cached:
        for _ in range(3):
            cached(range(40), X[:40], role="query")
        cached(range(40), X[:40], "query")
        with pytest.raises(StaleCacheError, match="another argument"):
            cached(range(40), X[:40], role="document")
    keys = Versioned(range(40), [0] * 40)
    for role in ("document", "query"):
        with cache(tmp_path, embed) as cached:
            assert torch.equal(cached(keys, X[:40], role=role), X[:40] * len(role))


def scaled(by: int) -> Callable[[int], int]:
    return lambda value: value * by


@pytest.mark.parametrize(
    "make",
    [
        lambda n: n,
        lambda n: torch.tensor(float(n)),
        lambda n: ["a", "b" * n],
        lambda n: [[1], [2, n]],
        lambda n: np.array(["a", "b" * n]),
        lambda n: np.array([[0, 0], [0, n]], ">i2"),
        lambda n: [torch.ones(1), torch.ones(3, n)],
        lambda n: torch.tensor([[0, 0], [0, n]]).bfloat16(),
        lambda n: {"deep": {"er": torch.tensor([0, n])}},
        lambda n: SimpleNamespace(words={"a", "b", "c"}, weight=torch.ones(n)),
        scaled,
    ],
)
def test_every_kind_of_argument_counts_by_its_value(
    tmp_path: Path, make: Callable
) -> None:
    def misses(number: int) -> int:
        with cache(tmp_path, first) as cached:
            cached([0, 1], X[:2], other=make(number))
        return cached.counters.misses

    assert (misses(1), misses(1)) == (2, 0) and misses(2) > 0


def test_a_path_counts_by_its_file_and_what_cannot_be_hashed_is_refused(
    tmp_path: Path,
) -> None:
    def read(_: nn.Module, paths: list[Path]) -> Tensor:
        return torch.tensor([int(path.read_text()) for path in paths])

    for number, misses in ((1, 1), (1, 0), (2, 1)):
        (tmp_path / "a.txt").write_text(str(number))
        with cache(tmp_path, read) as cached:
            assert cached(["a"], [tmp_path / "a.txt"]).tolist() == [number]
        assert cached.counters.misses == misses
    with pytest.raises(TypeError, match="input `lock` cannot be hashed"):
        cache(tmp_path, first)([0], X[:1], lock=threading.Lock())
    trusting = cache(tmp_path / "other", first, trust_keys=True)
    assert torch.equal(trusting([0], X[:1], lock=threading.Lock()), X[:1])


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("way", ["padded", "keywords", "positions", "torch"])
def test_padding_is_no_part_of_a_digest(tmp_path: Path, side: Any, way: str) -> None:
    def pool(
        _: nn.Module, input_ids: Any = None, attention_mask: Any = None, **others: Any
    ) -> Tensor:
        ids = others.get("src", input_ids)
        return (ids.values if way == "padded" else ids).sum(1)

    def call(cached: Cached, lengths: list[int], last: int = 1) -> None:
        mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
        ids = mask * torch.arange(1, max(lengths) + 1)
        ids[-1, lengths[-1] - 1] *= last
        ids, mask = (it.flip(1) if side == "left" else it for it in (ids, mask))
        # Its shape is that of the mask in the first batch, by chance.
        extra = X[lengths]
        args, kwargs = {
            "padded": ([Padded.from_mask(ids, mask, side)], {}),
            "keywords": ([], {"input_ids": ids, "attention_mask": mask}),
            "positions": ([ids, mask], {}),
            "torch": ([], {"src": ids, "src_key_padding_mask": mask == 0}),
        }[way]
        assert torch.equal(cached(lengths, *args, **kwargs, extra=extra), ids.sum(1))

    with cache(tmp_path, pool) as cached:
        for lengths in ([1, 2, 3], [2, 1], [6, 3, 1], [1]):
            call(cached, lengths)
        assert cached.counters.misses == 4
    with cache(tmp_path, pool) as cached:
        call(cached, [6, 2], last=5)
    assert cached.counters.misses == 1


@pytest.mark.parametrize("are_rows", [True, False])
def test_a_loaded_square_list_may_hold_rows_or_columns(
    tmp_path: Path, are_rows: bool
) -> None:
    def load(rows: list[int]) -> list[Tensor]:
        return list(X[rows]) if are_rows else list(X[rows].T)

    def stack(_: nn.Module, parts: list[Tensor]) -> Tensor:
        return torch.stack(parts, 0 if are_rows else 1)

    cached = cache(tmp_path, stack)
    for count in (3, 5, 3):
        assert torch.equal(cached.fetch(range(count), load), X[:count])
    assert cached.counters.misses == 5


def test_an_input_that_the_module_refused_can_be_mended(tmp_path: Path) -> None:
    cached = Cached(tmp_path, "x", nn.Linear(3, 1))
    with pytest.raises(RuntimeError, match="dtype"):
        cached([0], X[:1].double())
    assert torch.equal(cached([0], X[:1]), cached.module(X[:1]))


class Adapted(nn.Module):
    """Like a layer of PEFT's, with a counter and a table that its runs change."""

    def __init__(self) -> None:
        super().__init__()
        self.act: nn.Module = nn.ReLU()
        self._disable_adapters, self.scaling = False, {"default": 1.0}
        self.config, self.shift = SimpleNamespace(bias=0.0), torch.zeros(3)
        self.calls = 0

    @contextmanager
    def disable_adapter(self) -> Iterator[None]:
        self._disable_adapters = True
        yield
        self._disable_adapters = False

    def forward(self, x: Tensor) -> Tensor:
        self.calls, self.table = self.calls + 1, torch.ones(len(x))
        # Far below the tolerance of the check.
        delta = 0 if self._disable_adapters else 1e-4 * self.scaling["default"]
        return self.act(x) + delta + self.config.bias + self.shift


@pytest.mark.parametrize("trust_keys", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda module: setattr(module, "_disable_adapters", True),
        lambda module: module.scaling.update(default=2.0),
        lambda module: setattr(module.config, "bias", 1e-4),
        lambda module: module.shift.add_(1e-4),
        lambda module: setattr(module, "act", nn.Tanh()),
        lambda module: module.register_forward_hook(lambda *call: call[2] + 1e-4),
    ],
)
def test_a_changed_setting_gets_its_own_rows(
    tmp_path: Path, change: Callable, trust_keys: bool
) -> None:
    def run(cached: Cached) -> int:
        for _ in range(3):
            assert torch.equal(cached(range(40), X[:40]), cached.module(X[:40]))
        cached.flush()
        return cached.counters.misses

    def open_in(name: str, module: nn.Module) -> Cached:
        return Cached(tmp_path / name, "x", module, trust_keys=trust_keys)

    cached = open_in("within a run", Adapted())
    assert run(cached) == 40
    change(cached.module)
    assert run(cached) == 80

    changed = Adapted()
    change(changed)
    modules = (Adapted(), Adapted(), changed, changed)
    assert [run(open_in("between runs", it)) for it in modules] == [40, 0, 40, 0]


def test_a_module_is_cached_with_and_without_its_adapter_at_once(
    tmp_path: Path,
) -> None:
    for misses in (80, 0):
        module = Adapted()
        with Cached(tmp_path, "x", module) as cached:
            tuned = cached.precompute(range(40), X.__getitem__)
            with module.disable_adapter():
                base = cached.precompute(range(40), X.__getitem__)
            assert torch.equal(cached(range(40), X[:40]), tuned[:]["data"])
        assert torch.equal(base[:]["data"], X[:40])
        assert torch.equal(tuned[:]["data"], X[:40] + 1e-4)
        assert cached.counters.misses == misses


def test_a_cache_with_digests_still_hits() -> None:
    """The fixture pins the digests of arguments and of settings."""
    module, ids = Adapted(), torch.tensor([[5, 0], [6, 7]])
    with Cached(FIXTURES, "digests", module, first, read_only=True) as cached:
        tokens = {"input_ids": ids, "attention_mask": ids > 0}
        others = {"texts": ["né", ""], "scale": 0.5, "tokens": tokens}
        assert torch.equal(cached(["one", "two"], ids / 2, **others), ids / 2)
    assert (cached.counters.misses, cached.counters.checks) == (0, 2)


def test_calls_whose_outputs_differ_in_form_each_get_their_own(tmp_path: Path) -> None:
    def embed(_: nn.Module, x: Tensor, role: str) -> dict[str, Tensor]:
        return {"pooled": x} | ({"tokens": x + 1} if role == "document" else {})

    cached = cache(tmp_path, embed, checked_hits=1)
    for role in ["document", "query"] * 3:
        assert repr(cached([role], X[:1], role)) == repr(embed(None, X[:1], role))
    assert cached.counters.misses == 2

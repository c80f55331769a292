"""What keeps `firebox.torch.Cached` from giving an old or a wrong answer."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import Tensor, nn

from firebox.torch import Cached, StaleCacheError

X = torch.rand(64, 3, generator=torch.Generator().manual_seed(0))


def cache(folder: Path, forward: Callable[[Tensor], Any], **settings: Any) -> Cached:
    return Cached(folder, "x", nn.Identity(), lambda _, x: forward(x), **settings)


def network(seed: int = 0) -> nn.Sequential:
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(3, 200), nn.BatchNorm1d(200))


def train_a_step(module: nn.Sequential) -> None:
    module.eval()(X).square().sum().backward()
    torch.optim.SGD(module.parameters(), lr=0.1).step()


@pytest.mark.parametrize(
    "change",
    [
        train_a_step,
        lambda module: module.load_state_dict(network(1).state_dict()),
        lambda module: module.train()(X),
        lambda module: module[0].weight.detach()[3, 0].add_(1),
        lambda module: module[0].weight.data.mul_(0.9),
        lambda module: setattr(module[0].weight, "data", torch.ones(200, 3)),
        lambda module: module.__setitem__(0, nn.Linear(3, 200)),
    ],
)
def test_changed_weights_get_another_cache(
    tmp_path: Path, change: Callable, caplog: pytest.LogCaptureFixture
) -> None:
    module = network()
    cached = Cached(tmp_path, "x", module)
    before = [cached(range(64), X) for _ in range(2)][-1]
    change(module)
    after = cached(range(64), X)
    assert torch.equal(after, module.eval()(X)) and not torch.equal(after, before)
    assert (
        cached.counters.weight_changes == caplog.text.count("weights have changed") == 1
    )
    original = Cached(tmp_path, "x", network())
    assert torch.equal(original(range(64), X), before) and original.counters.misses == 0


def test_a_cache_is_named_by_tag_weights_and_storage_alone(tmp_path: Path) -> None:
    def name(module: nn.Module, tag: str = "x", **settings: Any) -> str:
        return Cached(tmp_path, tag, module, **settings).store.path.name

    with torch.inference_mode():
        for_inference = network()
    assert (
        name(network()) == name(for_inference) == name(network().requires_grad_(False))
    )
    buffered, nudged = network(), network()
    buffered.register_buffer("table", torch.ones(2), persistent=False)
    nudged[0].weight.data[7, 2] += 1e-6
    others = [name(it) for it in (network(), buffered, nudged, network().half())]
    others += [name(network(), storage="f16"), name(network(), "X").lower()]
    assert len(set(others)) == 6
    assert name(network(), "../é").startswith("%2E%2E%2F%C3%A9.v1.")
    with pytest.raises(ValueError, match="`weight` has no values"):
        name(nn.Linear(2, 2, device="meta"))


def test_changed_code_is_caught_before_anything_is_stored(tmp_path: Path) -> None:
    with cache(tmp_path, torch.sin) as cached:
        cached(range(8), X[:8])
    changed = cache(tmp_path, torch.cos)
    # Hits on its own records do not use up the check of earlier ones.
    for _ in range(2):
        changed(range(32, 64), X[32:])
    for _ in range(2):
        with pytest.raises(StaleCacheError, match="value 0 was"):
            changed(range(16), X[:16])
    assert len(changed.store) == 40


def test_under_trusted_keys_each_precompute_checks_its_own_hits(tmp_path: Path) -> None:
    cached = cache(tmp_path, torch.sin, trust_keys=True)
    for _ in range(2):
        cached.precompute(range(48), X[:48].__getitem__)
    with pytest.raises(StaleCacheError, match="no longer gives"):
        cached.precompute(range(16), X[48:].__getitem__)


def test_a_random_module_fails_after_its_first_batch(tmp_path: Path) -> None:
    cached = cache(tmp_path, torch.rand_like)
    with pytest.raises(StaleCacheError):
        cached.precompute(range(64), X.__getitem__, batch_size=8)
    assert cached.counters.misses == 8


def test_the_checked_rows_vary_from_run_to_run(tmp_path: Path) -> None:
    loaded = []
    for _ in range(4):
        torch.manual_seed(0)
        with cache(tmp_path, torch.sin, trust_keys=True) as cached:
            cached.fetch(range(64), lambda rows: loaded.append(tuple(rows)) or X[rows])
    assert len(set(loaded[1:])) > 1


@pytest.mark.parametrize("fault", [torch.nan, torch.inf])
def test_a_row_that_is_not_finite_does_not_outlive_its_cause(
    tmp_path: Path, fault: float
) -> None:
    def breaking(x: Tensor) -> Tensor:
        return x.where(x != X[5, 1], fault)

    with cache(tmp_path, breaking) as cached:
        assert not cached(range(64), X)[5, 1].isfinite()
        assert (cached.counters.unstored, cached.counters.non_finite) == (1, 1)
        with pytest.raises(ValueError, match="`5` holds NaN or .inf"):
            cached.precompute(range(64), X.__getitem__)
    for misses in (1, 0):
        with cache(tmp_path, breaking, keep_non_finite=True) as cached:
            assert not cached.precompute(range(64), X.__getitem__)[5]["data"][
                1
            ].isfinite()
        assert cached.counters.misses == misses
    assert torch.equal(cache(tmp_path, torch.clone)(range(64), X), X)


def test_threads_never_run_the_module_in_training_mode(tmp_path: Path) -> None:
    together, first_is_done = threading.Barrier(4, timeout=300), threading.Event()

    def forward(module: nn.Module, x: Tensor) -> Tensor:
        together.wait()
        if not torch.equal(x, X[:16]):
            assert first_is_done.wait(300)
        return module(x)

    def run(start: int) -> Tensor:
        # The others start later, and compute only when the first has left.
        while start and not together.n_waiting:
            time.sleep(0.001)
        try:
            return caches[start % 32 // 16](range(start, start + 16), X[start:][:16])
        finally:
            first_is_done.set()

    dropout = nn.Dropout()
    modules = (dropout, nn.Sequential(dropout))
    caches = [Cached(tmp_path, str(at), it, forward) for at, it in enumerate(modules)]
    with ThreadPoolExecutor(4) as pool:
        assert torch.equal(torch.cat(list(pool.map(run, range(0, 64, 16)))), X)
    assert dropout.training


def test_a_module_that_is_put_in_training_mode_meanwhile_stores_nothing(
    tmp_path: Path,
) -> None:
    cached = Cached(tmp_path, "x", nn.Dropout(), lambda module, x: module.train()(x))
    with pytest.raises(RuntimeError, match="training mode"):
        cached(range(64), X)
    assert len(cached.store) == 0


def test_16_bit_modules_may_round_differently_and_others_may_not(
    tmp_path: Path,
) -> None:
    def run(dtype: torch.dtype, scale: float) -> None:
        module = nn.Linear(1, 1).to(dtype)
        module.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.ones(1)})
        with Cached(tmp_path, "x", module, lambda _, x: x * scale) as cached:
            cached(range(64), X)

    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        run(dtype, 1.0)
        run(dtype, 1.0005 if dtype == torch.float32 else 1.01)
        with pytest.raises(StaleCacheError):
            run(dtype, 1.01 if dtype == torch.float32 else 1.05)

"""Batches: chosen fields, the caller's arrays, and padding."""

import sys
import threading
from typing import Any

import numpy as np
import pytest
import torch

import firebox
from firebox import Store

ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)


def test_rows_come_in_the_order_of_the_keys(store: Store) -> None:
    store.put_rows(range(4), {"@version": np.zeros(4, "u8")}, x=ROWS, y=[5, 6, 7, 8])
    batch = store.gather([3, 0, 3])
    assert list(batch) == ["x", "y"]
    assert batch["x"].tolist() == ROWS[[3, 0, 3]].tolist()
    assert batch["y"].tolist() == [8, 5, 8]
    assert list(store.gather([1], "y")) == ["y"]
    with pytest.raises(KeyError, match='no field "z"'):
        store.gather([1], ["z"])
    with pytest.raises(ValueError, match="no keys"):
        store.gather([])


def test_a_gather_of_several_pieces_fills_each_row(store: Store) -> None:
    rows = np.random.default_rng(0).integers(256, size=(3, 1 << 20), dtype="u1")
    store.put_rows(range(3), x=rows, y=[7, 8, 9])
    keys = np.arange(131) % 3
    batch = store.gather(keys)
    assert all(map(np.array_equal, batch["x"], (rows[key] for key in keys)))
    assert np.array_equal(batch["y"], keys + 7)


def test_the_callers_array_is_filled(store: Store) -> None:
    store.put_rows(range(4), x=ROWS, half=torch.from_numpy(ROWS).bfloat16())
    out = {"x": np.empty((2, 3), "f4"), "half": torch.empty(2, 3, dtype=torch.bfloat16)}
    batch = store.gather([2, 1], out=out)
    for name, array in out.items():
        assert batch[name] is array
        assert array.tolist() == ROWS[[2, 1]].tolist()


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        (np.zeros((2, 3), "i4"), r"is i32 \(2, 3\), expected f32 \(2, 3\)"),
        (np.zeros((3, 2), "f4"), "expected f32"),
        (np.zeros((2, 3), ">f4"), "byte order"),
        (np.zeros((3, 2), "f4").T, "contiguous"),
        (torch.zeros(3, 2).T, "contiguous"),
        (np.frombuffer(bytes(24), "f4").reshape(2, 3), "writable"),
        (torch.zeros(2, 3, device="meta"), "CPU"),
    ],
)
def test_an_array_that_cannot_be_filled_is_refused(
    store: Store, out: object, cause: str
) -> None:
    store.put_rows(range(4), x=ROWS)
    with pytest.raises(ValueError, match=cause):
        store.gather([0, 1], out={"x": out})


def test_out_must_name_fields_and_keep_them_apart(store: Store) -> None:
    store.put_rows(range(4), x=ROWS, y=ROWS)
    array = np.empty_like(ROWS)
    with pytest.raises(ValueError, match="share memory"):
        store.gather(range(4), out={"x": array, "y": array})
    with pytest.raises(KeyError, match="no field 'z'"):
        store.gather(range(4), out={"z": array})
    with pytest.raises(TypeError, match="maps names"):
        store.gather(range(4), out=array)


def test_ragged_rows_are_padded_and_their_lengths_returned(store: Store) -> None:
    store.put_rows(range(3), ids=[[], [1, 2, 3], [4]], label=[7, 8, 9])
    batch = store.gather(range(3), pad=True)
    assert batch["ids"].dtype == np.int64
    assert {name: array.tolist() for name, array in batch.items()} == {
        "ids": [[0, 0, 0], [1, 2, 3], [4, 0, 0]],
        "ids.lengths": [0, 3, 1],
        "label": [7, 8, 9],
    }
    out = {"ids": np.full((2, 4), 9)}
    store.gather([2, 1], out=out, pad={"ids": "left"}, pad_value=-1)
    assert out["ids"].tolist() == [[-1, -1, -1, 4], [-1, 1, 2, 3]]
    with pytest.raises(ValueError, match="expected i64"):
        store.gather([1], out={"ids": np.zeros((1, 2), int)}, pad="ids")
    with pytest.raises(ValueError, match="only if they are padded"):
        store.gather(range(3))
    with pytest.raises(ValueError, match="scalar"):
        store.gather(range(3), pad=["ids", "label"])


def test_a_data_frames_column_of_arrays_is_rows(store: Store) -> None:
    store.put_rows(["a", "b"], np.array([np.ones(2), np.ones(1)], object))
    assert store.gather(["b", "a"], pad=True)["data"].tolist() == [[1, 0], [1, 1]]


@pytest.mark.parametrize("odd", [np.ones((1, 3)), np.ones((1, 2), "i8"), np.ones(2)])
def test_padding_hides_no_other_difference(store: Store, odd: np.ndarray) -> None:
    store.put_many({"a": np.ones((4, 2)), "b": odd})
    with pytest.raises(ValueError, match="field `data` of record `b`"):
        store.gather(["a", "b"], pad=True)


def test_another_thread_runs_in_the_middle_of_a_gather(store: Store) -> None:
    store.put_rows([0], np.ones((1, 1 << 20), "u1"))
    out = np.zeros((48, 1 << 20), "u1")
    saw_half_filled, done = threading.Event(), threading.Event()

    def watch() -> None:
        while not done.wait(1e-4):
            if out[0, 0] and not out[-1, -1]:
                saw_half_filled.set()

    # Threads now change only where one lets go of the GIL.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    threading.Thread(target=watch).start()
    try:
        for _ in range(500):
            out[0, 0] = out[-1, -1] = 0
            store.gather([0] * len(out), out={"data": out})
            if saw_half_filled.is_set():
                break
    finally:
        done.set()
        sys.setswitchinterval(interval)
    assert saw_half_filled.is_set()


@pytest.mark.parametrize("gather", [Store.gather, firebox.torch.gather])
@pytest.mark.parametrize(
    ("dtype", "fitting", "unfitting"),
    [
        (torch.uint16, [65535, 7.0], [-100, np.int64(-100), torch.tensor(-1), 65536]),
        (torch.int64, [-(2**63), 2**53 + 1], [0.5, 2**63, np.nan, np.inf]),
        (torch.bool, [1, False], [2, -1]),
        (torch.float16, [-np.inf, 65504], [-1e9, 1j]),
        (torch.float8_e4m3fn, [-448], [np.inf, 1000]),
        (torch.complex64, [1j], [1e300j]),
    ],
)
def test_a_pad_value_that_the_field_cannot_hold_is_refused(
    store: Store, gather: Any, dtype: torch.dtype, fitting: list, unfitting: list
) -> None:
    store.put_rows(range(2), x=[torch.ones(n).to(dtype) for n in (0, 1)])
    for value in fitting:
        padded = gather(store, range(2), pad=True, pad_value=value)["x"]
        assert padded.tolist() == [[value], [1]]
    for value in unfitting:
        with pytest.raises(ValueError, match="field 'x' is .* cannot hold"):
            gather(store, range(2), pad=True, pad_value=value)


@pytest.mark.parametrize("pad", [False, True])
def test_a_tensor_that_is_refilled_before_backward_raises(
    store: Store, pad: bool
) -> None:
    store.put_rows(range(4), x=ROWS)
    weight, out = torch.ones(3, requires_grad=True), {"x": torch.empty(2, 3)}
    loss = (firebox.torch.gather(store, [0, 1], out=out)["x"] * weight).sum()
    store.gather([2, 3], out=out, pad=pad)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(ValueError, match="plain tensor"):
        store.gather([0, 1], out={"x": out["x"] * weight})
    with torch.inference_mode():
        inferred = store.gather([0, 1], out={"x": torch.empty(2, 3)}, pad=pad)
    assert inferred["x"].tolist() == ROWS[:2].tolist()

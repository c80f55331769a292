"""`firebox.torch.Dataset` under PyTorch's own loaders and combinators."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from torch.utils import data

import firebox
from firebox import Store
from firebox.torch import Dataset


@pytest.fixture
def dataset(store: Store) -> Dataset:
    store.put_rows(range(10), x=np.arange(20).reshape(10, 2), y=np.arange(10))
    return Dataset(store)


@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_an_epoch_has_each_record_once(tmp_path: Path, context: str | None) -> None:
    store = firebox.open(tmp_path, background=True)
    ids = np.arange(50)
    halves = torch.arange(50).bfloat16()
    store.put_rows(ids, id=ids, half=halves, ragged=[np.full(it % 4, it) for it in ids])
    loader = data.DataLoader(
        Dataset(store, ids, pad="ragged"),
        batch_size=7,
        shuffle=True,
        num_workers={None: 0, "fork": 2, "spawn": 1}[context],
        multiprocessing_context=context,
    )
    met = []
    for batch in loader:
        met += batch["id"].tolist()
        assert torch.equal(batch["half"], batch["id"].bfloat16())
        assert torch.equal(batch["ragged.lengths"], batch["id"] % 4)
        assert torch.equal(batch["ragged"].sum(1), batch["id"] % 4 * batch["id"])
    assert met != sorted(met) == ids.tolist()


def test_a_batch_is_one_read_and_is_not_stacked_again(
    dataset: Dataset, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.delattr(torch, "stack")
    monkeypatch.setattr(Dataset, "__getitem__", None)
    loader = data.DataLoader(data.Subset(dataset, [9, 0, 4, 5]), batch_size=2)
    assert [batch["y"].tolist() for batch in loader] == [[9, 0], [4, 5]]


def test_a_collate_function_sees_a_list_of_items(dataset: Dataset) -> None:
    def collate(items: Any) -> Any:
        for index in range(len(items)):
            items[index]["y"] = -items[index]["y"]
        items.sort(key=lambda item: item["y"])
        return data.default_collate(items)

    batches = data.DataLoader(dataset, batch_size=3, collate_fn=collate)
    assert [it["y"].tolist() for it in batches][::3] == [[-2, -1, 0], [-9]]


@pytest.mark.parametrize(
    "use",
    [
        lambda items: items[:],
        lambda items: [] + items,
        lambda items: items + [],
        lambda items: items * 1,
        lambda items: items.copy(),
        lambda items: [*reversed(items)][::-1],
        lambda items: [items.pop(0) for _ in range(len(items))],
        lambda items: np.array(items).tolist(),
        lambda items: pickle.loads(pickle.dumps(items)),
    ],
)
def test_the_items_of_a_batch_are_a_list_in_every_use(
    dataset: Dataset, use: Any
) -> None:
    items = dataset.__getitems__([4, 2, 7])
    assert isinstance(items, list)
    assert [item["y"].item() for item in use(items)] == [4, 2, 7]


def test_a_change_to_the_first_item_alone_is_collated(dataset: Dataset) -> None:
    items = dataset.__getitems__([4, 2])
    items[0]["y"] = torch.tensor(-1)
    assert data.default_collate(items)["y"].tolist() == [-1, 2]


def test_ragged_rows_reach_a_collator_and_the_default_one_names_them(
    store: Store,
) -> None:
    store.put_rows(range(2), ids=[[1], [2, 3]], y=[np.ones(1, "i8"), np.ones(1, "f4")])
    (items,) = data.DataLoader(Dataset(store), batch_size=2, collate_fn=lambda it: it)
    assert [item["ids"].tolist() for item in items] == [[1], [2, 3]]
    for name in ("ids", "y"):
        with pytest.raises(ValueError, match=f"field '{name}' is torch.int64"):
            list(data.DataLoader(Dataset(store, fields=name), batch_size=2))


def test_it_combines_with_other_data_sets(dataset: Dataset) -> None:
    stacked = data.StackDataset(dataset, list(range(10, 20)))
    rows, labels = next(iter(data.DataLoader(stacked, batch_size=3)))
    assert (rows["y"].tolist(), labels.tolist()) == ([0, 1, 2], [10, 11, 12])
    (batch,) = data.DataLoader(dataset + dataset, batch_size=20)
    assert batch["y"].tolist() == [*range(10), *range(10)]


def test_an_index_gives_an_item_and_several_give_a_batch(dataset: Dataset) -> None:
    assert dataset[-1]["x"].tolist() == [18, 19]
    for indices in ([2, 4], slice(2, 5, 2), np.array([2, 4]), torch.tensor([2, 4])):
        assert dataset[indices]["y"].tolist() == [2, 4]
    with pytest.raises(IndexError, match="10 keys"):
        dataset[10]
    array, tensor = np.arange(10) < 3, torch.arange(10) < 3
    for mask in ([True] * 10, [0, True], array, tensor, list(array), list(tensor)):
        with pytest.raises(TypeError, match="mask"):
            dataset[mask]
        with pytest.raises(TypeError, match="mask"):
            next(iter(data.DataLoader(data.Subset(dataset, mask), batch_size=2)))


def test_a_loader_gives_the_items_of_a_subclass(dataset: Dataset) -> None:
    class Negated(Dataset):
        def __getitem__(self, index: Any) -> Any:
            return {"y": -super().__getitem__(index)["y"]}

    batch = next(iter(data.DataLoader(Negated(dataset.store), batch_size=3)))
    assert batch["y"].tolist() == [0, -1, -2]


def test_missing_keys_are_reported_at_once(dataset: Dataset) -> None:
    with pytest.raises(KeyError, match="`10`, and lacks 4 more"):
        Dataset(dataset.store.path, range(15))

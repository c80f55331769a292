"""Columns from pandas, Polars, pyarrow and Datasets, and transformers' collators."""

from typing import Any
from uuid import UUID

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tokenizers
import transformers
from torch.utils.data import DataLoader

from firebox import Store
from firebox.torch import Dataset

LARGE = 2**53 + 1

NULLABLE = [
    lambda values: pd.Series(values, dtype="Int64"),
    lambda values: pd.array(values, dtype="Int64"),
    lambda values: pd.Series(values, dtype="int64[pyarrow]"),
    lambda values: pd.Series(pd.Categorical(values, [1, LARGE])),
    pl.Series,
    lambda values: pl.DataFrame({"a": values}),
    lambda values: pl.Series([values[:1], values[1:]]),
    lambda values: pl.Series([values[:1], values[1:]], dtype=pl.Array(pl.Int64, 1)),
    pa.array,
    lambda values: pa.table({"a": values}),
    lambda values: pa.array(values).dictionary_encode(null_encoding="encode"),
    lambda values: pa.chunked_array([[values[:1]], [values[1:]]], pa.list_(pa.int64())),
]


@pytest.mark.parametrize("column", NULLABLE)
def test_a_nullable_column_keeps_its_integers_and_a_null_is_refused(
    store: Store, column: Any
) -> None:
    with pytest.raises(ValueError, match="field 'x' has a null"):
        store.put_rows(range(2), x=column([LARGE, None]))
    assert not store
    store.put_rows(range(2), x=column([LARGE, 1]))
    stored = store.gather(range(2))["x"]
    assert (stored.dtype, stored.ravel().tolist()) == (np.int64, [LARGE, 1])


@pytest.mark.parametrize("column", [pd.Series, pl.Series, pa.array])
def test_nan_and_an_empty_list_are_no_nulls(store: Store, column: Any) -> None:
    store.put_rows(range(2), x=column([np.nan, 1e300]), y=column([[], [0.5]]))
    batch = store.gather(range(2), pad="y")
    np.testing.assert_equal(batch["x"], [np.nan, 1e300])
    assert batch["y.lengths"].tolist() == [0, 1]


@pytest.mark.parametrize(
    "mixed",
    [
        [LARGE, 0.5],
        [2**63 + 1, -1],
        [[LARGE], [0.5, 1]],
        pd.DataFrame({"a": [LARGE, 1], "b": [0.5, 1]}),
        pl.DataFrame({"a": [LARGE, 1], "b": [0.5, 1.0]}),
    ],
)
def test_an_integer_is_not_rounded_to_join_floats(store: Store, mixed: Any) -> None:
    with pytest.raises(ValueError, match="field 'x' has an integer that float64 would"):
        store.put_rows(range(2), x=mixed)


def test_hashes_beyond_int64_are_unsigned(store: Store) -> None:
    store.put_rows(range(2), x=[2**63 + 1, 1], y=[[2**63 + 1], [1, 2]])
    batch = store.gather(range(2), pad="y")
    assert batch["x"].tolist() == [2**63 + 1, 1]
    assert batch["y"].tolist() == [[2**63 + 1, 0], [1, 2]]


def test_a_column_of_keys_may_hold_uuids_and_no_null(store: Store) -> None:
    key = UUID("0123e567-e89b-12d3-a456-426614174000")
    column = pa.array([key.bytes], pa.uuid())
    frame = pd.Series(column, dtype=pd.ArrowDtype(column.type))
    for keys in (column, pa.chunked_array([column]), frame, pd.Series([key])):
        store.put_rows(keys, [1])
        assert list(store) == [str(key)]
    with pytest.raises(ValueError, match="keys is null"):
        store.put_rows(pa.array([1, None]), [1, 2])


@pytest.mark.parametrize("kind", [None, "numpy", "torch", "arrow"])
def test_a_ragged_column_of_a_data_set_is_rows(store: Store, kind: str | None) -> None:
    table = datasets.Dataset.from_dict({"id": ["a", "b"], "ids": [[1, 2], [3]]})
    store.put_rows(table["id"], ids=table.with_format(kind)["ids"])
    assert store.gather(["b", "a"], pad=True)["ids"].tolist() == [[3, 0], [1, 2]]


def test_an_empty_row_of_boxes_is_as_wide_as_the_others(store: Store) -> None:
    table = datasets.Dataset.from_dict({"boxes": [[], [[1, 2, 3, 4]]]})
    store.put_rows(range(2), boxes=table["boxes"])
    assert store[0]["boxes"].shape == (0, 4)


def test_transformers_collators_pad_a_data_sets_rows(store: Store) -> None:
    words = tokenizers.models.WordLevel({"[PAD]": 0, "[UNK]": 1}, "[UNK]")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="[PAD]"
    )
    ids = [[5, 6], [7, 8], [9], [3, 4]]
    store.put_rows(range(4), input_ids=ids, labels=ids, label=range(4))

    def batches(collator: Any, *fields: str) -> list[list[Any]]:
        loader = DataLoader(Dataset(store, fields=fields), 2, collate_fn=collator)
        return [batch["labels"].tolist() for batch in loader]

    padded = [[[5, 6], [7, 8]], [[9, -100], [3, 4]]]
    padding = transformers.DataCollatorWithPadding(tokenizer)
    assert batches(padding, "input_ids", "label") == [[0, 1], [2, 3]]
    assert batches(transformers.default_data_collator, "label") == [[0, 1], [2, 3]]
    causal = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    assert batches(causal, "input_ids") == padded
    tagging = transformers.DataCollatorForTokenClassification(tokenizer)
    assert batches(tagging, "input_ids", "labels") == padded

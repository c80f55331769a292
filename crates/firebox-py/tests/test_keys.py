"""The ways to give a key, which all come to one spelling."""

from pathlib import Path
from uuid import UUID

import numpy as np
import pytest
import torch

from firebox import Store


@pytest.mark.parametrize(
    "keys",
    [
        [7, 12],
        ("7", "12"),
        [b"7", bytearray(b"12")],
        [Path("7"), np.int8(12)],
        range(7, 13, 5),
        np.array([7, 12], ">i2"),
        np.array([7, 12], "u8"),
        np.array([7, 0, 12])[::2],
        np.array(["7", "12"]),
        np.array([7, "12"], object),
        torch.tensor([7, 12]),
        list(torch.tensor([7, 12])),
        {7: 0, 12: 0}.keys(),
    ],
)
def test_an_integer_is_its_decimal_text_in_any_collection(
    store: Store, keys: list
) -> None:
    store.put_rows(["7", "12"], [1, 2])
    assert store.gather(keys)["data"].tolist() == [1, 2]


def test_a_listed_key_names_its_record(store: Store) -> None:
    long = "x" * 65_535
    keys = [
        -(2**63),
        2**64 - 1,
        -(2**80),
        "né",
        b"\xff\0",
        "",
        long,
        long + "a",
        long + "b",
    ]
    store.put_rows(keys, range(len(keys)))
    listed = list(store)
    assert listed[:5] == [*map(str, keys[:4]), b"\xff\0"]
    for names in (keys, listed):
        assert store.gather(names)["data"].tolist() == list(range(len(keys)))


@pytest.mark.parametrize(
    "keys",
    [
        "ab",
        [1.0],
        [True],
        [None],
        [("a", 1)],
        np.array([1.0]),
        torch.tensor([True]),
        [np.True_],
        [torch.tensor(True)],
    ],
)
def test_what_has_no_one_spelling_is_no_key(store: Store, keys: list) -> None:
    with pytest.raises(TypeError, match="key"):
        store.contains_many(keys)


def test_a_uuid_is_its_usual_text(store: Store) -> None:
    text = "0123e567-e89b-12d3-a456-426614174000"
    store[UUID(text)] = 1
    assert list(store) == [text]


@pytest.mark.parametrize(
    ("same", "other"),
    [([1, 2, 1], [1, 2, 3]), ([[1], [], [1]], [[1], [], [1, 1]])],
)
def test_a_key_may_stand_twice_among_rows_only_for_the_same_row(
    store: Store, same: list, other: list
) -> None:
    with pytest.raises(ValueError, match="rows 0 and 2 differ, .* the key `7`"):
        store.put_rows([7, 8, "7"], other)
    assert not store
    store.put_rows([7, 8, "7"], same)
    assert store[7]["data"].tolist() == same[0]

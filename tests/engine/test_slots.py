import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from flan.engine.cpu.ragged_slots import RaggedSlots
from flan.engine.slots import PaddedSlots, width_for


@pytest.fixture(scope="module", autouse=True)
def unwritten_memory_holds_nan():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 100), min_size=2, max_size=5), st.integers(1, 100), st.integers(1, 3), st.booleans())
def test_both_kinds_of_slots_give_each_row_its_own_attention(lengths, expected_longest, group, ragged):
    torch.manual_seed(0)
    slots = RaggedSlots(len(lengths), expected_longest) if ragged else PaddedSlots(len(lengths), torch.device("cpu"))
    rows = [(torch.randn(length, 2, 8), torch.randn(length, 2, 4)) for length in lengths]
    for row, (keys, values) in enumerate(rows):
        slots.aim(np.full(len(keys), row), np.arange(len(keys)))
        slots.store(0, keys, values)
    slots.move([len(rows) - 1], [0])
    rows[0] = rows[-1]
    rows.pop()
    places = np.array([len(keys) - 1 for keys, _ in rows])
    slots.aim(np.arange(len(rows)), places)
    queries = torch.randn(len(rows), 2, group, 8)
    mask = torch.tensor(np.where(np.arange(width_for(places)) > places[:, None], -np.inf, 0), dtype=torch.float32)
    found = slots.weighted(0, (slots.scores(0, queries) + mask[:, None, None]).softmax(-1))
    for output, query, (keys, values) in zip(found, queries, rows, strict=True):
        torch.testing.assert_close(output, (query @ keys.permute(1, 2, 0)).softmax(-1) @ values.transpose(0, 1))

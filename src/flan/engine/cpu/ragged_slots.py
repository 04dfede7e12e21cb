"""Slots that read no padding, and never move.

A decoding step is thousands of products of a few rows each, which BLAS does badly. Each is also a weighted sum of a
table's rows, which `embedding_bag` does at the speed of memory: of values under the attention's weights, and of
transposed keys under the query.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from flan.engine.slots import CHUNK, width_for


class _Bags(NamedTuple):
    lines: Tensor  # of the table, bag after bag
    starts: Tensor  # of each bag in `lines`
    picks: Tensor  # where their weights are


class RaggedSlots:
    """Room for `longest` tokens a row is set aside unwritten, so it takes no memory until it is used."""

    def __init__(self, rows: int, longest: int) -> None:
        self._slots = np.arange(rows)  # by row
        self._chunks = -(-longest // CHUNK)
        self._keys: list[Tensor] = []  # [chunks, slots, kv heads, head size, CHUNK]
        self._values: list[Tensor] = []  # [chunks, slots, kv heads, CHUNK, head size]

    def aim(self, rows: np.ndarray, places: np.ndarray) -> None:
        self._own, self._places, self._width = self._slots[rows], places, width_for(places)
        self._at = [torch.from_numpy(index) for index in (places // CHUNK, self._own, places % CHUNK)]
        self._opened = [index[places % CHUNK == 0] for index in self._at[:2]]
        self._bags: dict[tuple[object, ...], _Bags] = {}  # layers of one shape share them

    def store(self, layer: int, key: Tensor, value: Tensor) -> None:
        if layer == len(self._keys):
            outer = self._chunks, len(self._slots), key.shape[1]
            self._keys.append(torch.empty(*outer, key.shape[2], CHUNK, dtype=torch.float32))
            self._values.append(value.new_empty(*outer, CHUNK, value.shape[2]))
        if (extra := self._width // CHUNK - len(self._keys[layer])) > 0:  # kept text may be tokenized anew, and longer
            for stores in (self._keys, self._values):
                stores[layer] = F.pad(stores[layer], (0, 0) * 4 + (0, extra))
        chunk, slot, place = self._at
        self._keys[layer][*self._opened] = 0  # a chunk is read whole, and a mask cannot hide a NaN
        self._keys[layer][chunk, slot, :, :, place] = key.float()
        self._values[layer][chunk, slot, :, place] = value

    def scores(self, layer: int, query: Tensor) -> Tensor:
        if (name := ("keys", query.shape)) not in self._bags:
            self._bags[name] = self._key_bags(*query.shape[1:])
        bags = self._bags[name]
        weights = query.float().flatten(0, 2).index_select(0, bags.picks)
        return _sums(self._keys[layer], bags, weights).view(*query.shape[:3], self._width)

    def weighted(self, layer: int, weights: Tensor) -> Tensor:
        if (name := ("values", weights.shape)) not in self._bags:
            self._bags[name] = self._value_bags(*weights.shape[1:3])
        bags = self._bags[name]
        return _sums(self._values[layer], bags, weights.flatten().index_select(0, bags.picks)).view(
            *weights.shape[:3], -1
        )

    def move(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        self._slots[[*targets, *sources]] = self._slots[[*sources, *targets]]

    def _key_bags(self, heads: int, group: int, size: int) -> _Bags:
        """One for each query and chunk. It is empty where the chunk lies past the token."""
        blocks, counts = self._blocks(heads, group)
        seen = np.flatnonzero(counts)
        lines = (blocks[seen] * size)[:, None] + np.arange(size)
        sizes = size * (counts > 0)
        return _Bags(*map(torch.from_numpy, (lines.ravel(), sizes.cumsum() - sizes, seen // (self._width // CHUNK))))

    def _value_bags(self, heads: int, group: int) -> _Bags:
        """One for each query."""
        blocks, counts = self._blocks(heads, group)
        starts = counts.cumsum() - counts
        order = np.arange(counts.sum())
        lines, picks = (order + np.repeat(first * CHUNK - starts, counts) for first in (blocks, np.arange(len(blocks))))
        return _Bags(*map(torch.from_numpy, (lines, starts[:: self._width // CHUNK].copy(), picks)))

    def _blocks(self, heads: int, group: int) -> tuple[np.ndarray, np.ndarray]:
        """By token, head, member of its group and chunk: the block of a store, and how many of its tokens count."""
        chunks = np.arange(self._width // CHUNK)
        blocks = (chunks * len(self._slots) + self._own[:, None, None]) * heads + np.arange(heads)[:, None]
        counts = np.clip(self._places[:, None] + 1 - chunks * CHUNK, 0, CHUNK)
        return blocks.repeat(group, axis=1).ravel(), counts.repeat(heads * group, axis=0).ravel()


def _sums(store: Tensor, bags: _Bags, weights: Tensor) -> Tensor:
    table = store.flatten(0, 3)
    return F.embedding_bag(bags.lines, table, bags.starts, mode="sum", per_sample_weights=weights.flatten())

"""Each row's own keys and values during generation, and the two products that attention takes with them."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from flan.engine.blocks import exact_scores
from flan.engine.devices import to_device

CHUNK = 32  # slots widen by this many tokens at a time
Product = Callable[[Tensor, Tensor], Tensor]


class Slots(Protocol):
    def aim(self, rows: np.ndarray, places: np.ndarray) -> None:
        """Say which row each token of the coming pass belongs to, and its place there."""

    def store(self, layer: int, key: Tensor, value: Tensor) -> None:
        """Each is [tokens, kv heads, head size]. Layers first come in order."""

    def scores(self, layer: int, query: Tensor) -> Tensor:
        """[tokens, kv heads, group, head size] to [..., width] in float32. Past a token's place, any finite number."""

    def weighted(self, layer: int, weights: Tensor) -> Tensor:
        """The values' sum under weights shaped like the scores, which are zero past a token's place."""

    def move(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        """The sources are then free."""


class PaddedSlots:
    """For a GPU: one batched product over all rows, as wide as the longest.

    A pass that asks for scores has one token in each of the first rows, or several in the first alone.
    """

    def __init__(self, rows: int, device: torch.device) -> None:
        self._count, self._device = rows, device
        self._layers: list[list[Tensor]] = []  # keys and values, each [rows, kv heads, width, head size]

    def aim(self, rows: np.ndarray, places: np.ndarray) -> None:
        self._rows, self._places = to_device(rows, self._device), to_device(places, self._device)
        self._used, self._width = int(rows.max()) + 1, width_for(places)

    def store(self, layer: int, key: Tensor, value: Tensor) -> None:
        new = key.to(key_dtype(key.dtype, key.device)), value
        if layer == len(self._layers):
            self._layers.append([each.new_zeros(self._count, each.shape[1], 0, each.shape[2]) for each in new])
        stores = self._layers[layer]
        for index, states in enumerate(new):
            if stores[index].shape[2] < self._width:
                stores[index] = F.pad(stores[index], (0, 0, 0, self._width - stores[index].shape[2]))
            stores[index][self._rows, :, self._places] = states

    def scores(self, layer: int, query: Tensor) -> Tensor:
        return self._product(exact_scores, query, self._layers[layer][0])

    def weighted(self, layer: int, weights: Tensor) -> Tensor:
        return self._product(torch.matmul, weights, self._layers[layer][1])

    def move(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        source, target = (to_device(np.array(rows), self._device) for rows in (sources, targets))
        for stores in self._layers:
            for store in stores:
                store.index_copy_(0, target, store.index_select(0, source))

    def _product(self, product: Product, left: Tensor, store: Tensor) -> Tensor:
        used = store[: self._used, :, : self._width]
        return product(left, used) if len(left) == len(used) else across_rows(product, left, used[0])


def key_dtype(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """Off CUDA, exact scores need float32 keys, which are cheaper to store than to convert at each step."""
    return dtype if device.type == "cuda" else torch.float32


def width_for(places: np.ndarray) -> int:
    return (int(places.max()) // CHUNK + 1) * CHUNK


def across_rows(product: Product, left: Tensor, right: Tensor) -> Tensor:
    """[rows, heads, group, a] times one matrix per head, without a copy of `right` for each row."""
    return product(left.transpose(0, 1).flatten(1, 2), right).unflatten(1, (len(left), -1)).transpose(0, 1)

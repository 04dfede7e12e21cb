"""Keys and values during generation: one trunk that all rows share, and a slot per row for the rest."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from flan.engine.attention import Attend
from flan.engine.blocks import additive, exact_scores
from flan.engine.cpu.ragged_slots import RaggedSlots
from flan.engine.devices import to_device
from flan.engine.forest import Forest
from flan.engine.slots import PaddedSlots, Slots, across_rows, key_dtype, width_for


class Cache:
    """Layers are told apart by the order in which they attend, so one that runs twice is cached twice."""

    def __init__(self, trunk: int, rows: int, longest: int, device: torch.device) -> None:
        """`longest` is what a row is expected to reach, with the trunk."""
        self.trunk, self._device = trunk, device
        self.slots: Slots = RaggedSlots(rows, longest - trunk) if device.type == "cpu" else PaddedSlots(rows, device)
        self._trunks: list[tuple[Tensor, Tensor]] = []  # keys and values, each [heads, trunk length, head size]

    @property
    def known(self) -> int:
        """How many of a prompt's first tokens need no computing."""
        return self.trunk if self._trunks else 0

    def prefill(self, forest: Forest, attend: Attend, first_slot: int) -> Attend:
        """`attend`, over the forest's nodes from `known` on, and storing its paths in consecutive slots."""
        start, calls = self.known, itertools.count()
        own = [path[self.trunk :] for path in forest.paths]
        nodes = to_device(np.concatenate(own) - start, self._device)
        rows = np.repeat(first_slot + np.arange(len(own)), [len(path) for path in own])
        self.slots.aim(rows, np.concatenate([np.arange(len(path)) for path in own]))

        def attend_and_store(query: Tensor, key: Tensor, value: Tensor, scale: float, dropout: float) -> Tensor:
            layer = next(calls)
            if layer == len(self._trunks):
                self._trunks.append((self._trunk(key).to(key_dtype(key.dtype, key.device)), self._trunk(value)))
            self.slots.store(layer, key[nodes], value[nodes])
            if start:
                keys, values = (states.transpose(0, 1) for states in self._trunks[layer])
                key, value = torch.cat([keys.to(key.dtype), key]), torch.cat([values, value])
            return attend(query, key, value, scale, dropout)

        return attend_and_store

    def step(self, positions: Sequence[int], slots: int) -> Attend:
        """Attention for one new token in each of the first `slots`, or for several in the first alone."""
        places, calls = np.array(positions) - self.trunk, itertools.count()
        self.slots.aim(np.arange(len(places)) % slots, places)
        visible = to_device(np.arange(width_for(places)) <= places[:, None], self._device)
        mask = additive(visible, torch.float32)[:, None, None]

        def attend(query: Tensor, key: Tensor, value: Tensor, scale: float, _dropout: float) -> Tensor:
            layer = next(calls)
            self.slots.store(layer, key, value)
            query = query.unflatten(1, (key.shape[1], -1))  # [rows, kv heads, group, head size]
            own = torch.add(mask, self.slots.scores(layer, query), alpha=scale)
            if not self.trunk:
                return self.slots.weighted(layer, own.softmax(-1).to(value.dtype)).flatten(1, 2)
            # All rows meet the trunk in one product per head.
            keys, values = self._trunks[layer]
            shared = across_rows(exact_scores, query, keys).mul_(scale)
            weights = torch.cat([shared, own], dim=-1).softmax(-1).to(value.dtype)
            output = across_rows(torch.matmul, weights[..., : self.trunk], values)
            return (output + self.slots.weighted(layer, weights[..., self.trunk :])).flatten(1, 2)

        return attend

    def _trunk(self, states: Tensor) -> Tensor:
        return states[: self.trunk].transpose(0, 1).clone(memory_format=torch.contiguous_format)

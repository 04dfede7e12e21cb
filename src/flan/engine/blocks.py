"""A Forest's attention on any device: queries in fixed blocks, each against its own nodes and their ancestors."""

from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from flan.engine.devices import to_device
from flan.engine.forest import Forest

_SPAN = 512  # queries in one call of a fused kernel
MOST_KEYS = 2048  # for a block that is batched with others, and whose mask is kept
_CPU_BATCH = 2**14  # keys in one batch of plain products, whose scores are all held at once


class Blocks:
    """Blocks with about as many keys share one batched product. Nodes before `start` have keys but no queries.

    Far into a long prompt, blocks go one span at a time and keep nothing, so memory grows with its length only.
    """

    def __init__(self, forest: Forest, device: torch.device, start: int = 0) -> None:
        self._ends, self._device, self._start = forest.ends, device, start
        size = 64 if device.type == "cpu" else _SPAN
        by_width = defaultdict(list)
        self._spans: list[tuple[int, int]] = []
        first = start
        while first < len(forest):
            keys = self._keys(first, first + size)
            if len(keys) > MOST_KEYS:
                self._spans.append((first, min(first + _SPAN, len(forest))))
                first += _SPAN
                continue
            step = max(size, 1 << max(len(keys).bit_length() - 3, 0))  # few distinct shapes, at most 25% padding
            width = -(-len(keys) // step) * step
            queries = np.minimum(np.arange(first, first + size), len(forest) - 1)
            by_width[width].append((queries, np.pad(keys, (0, width - len(keys))), np.arange(width) < len(keys)))
            first += size
        self._batches: list[tuple[np.ndarray, np.ndarray, Tensor]] = []  # queries, keys, and which see which
        for width, blocks in by_width.items():
            count = _CPU_BATCH // width if device.type == "cpu" else len(blocks)
            for at in range(0, len(blocks), count):
                queries, keys, real = map(np.stack, zip(*blocks[at : at + count], strict=True))
                asks, offers, ends = (to_device(x, device) for x in (queries, keys, forest.ends[keys] * real))
                self._batches.append((queries - start, keys, _sees(asks, offers, ends)[:, None, None]))
        self._indices: dict[tuple[Any, ...], tuple[Tensor, Tensor, Tensor, list[Tensor]]] = {}

    @torch.compiler.disable
    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout: float) -> Tensor:
        heads, kv_heads = query.shape[1], key.shape[1]
        query_rows, key_rows, output_rows, masks = self._index(heads, kv_heads, query.dtype)
        # One gather per tensor lays out [blocks, heads, tokens, head size] for all the batches.
        queries = _rows(query, query_rows).split([asks.size * heads for asks, _, _ in self._batches])
        key_counts = [offers.size * kv_heads for _, offers, _ in self._batches]
        keys, values = _rows(key, key_rows).split(key_counts), _rows(value, key_rows).split(key_counts)
        outputs = []
        for index, mask in enumerate(masks):
            blocks, _, _, size, width = mask.shape
            asks = queries[index].view(blocks, kv_heads, -1, size, query.shape[-1])
            offers, holds = (states[index].view(blocks, kv_heads, width, -1) for states in (keys, values))
            outputs.append((_plain if query.is_cpu else _fused)(asks, offers, holds, mask, scale, dropout))
        span: Any = partial(checkpoint, self._span, use_reentrant=False) if torch.is_grad_enabled() else self._span
        outputs += [span(query, key, value, *bounds, scale, dropout) for bounds in self._spans]
        flat = torch.cat([output.reshape(-1, value.shape[-1]) for output in outputs])
        return flat.index_select(0, output_rows).view(len(query), heads, -1)

    def _keys(self, first: int, end: int) -> np.ndarray:
        return np.flatnonzero(self._ends[:end] > first)

    def _span(self, query: Tensor, key: Tensor, value: Tensor, first: int, end: int, *options: float) -> Tensor:
        nodes = self._keys(first, end)
        offers, ends = to_device(nodes, self._device), to_device(self._ends[nodes], self._device)
        mask = additive(_sees(torch.arange(first, end, device=self._device), offers, ends), query.dtype)
        asks = query[first - self._start : end - self._start].transpose(0, 1).unflatten(0, (key.shape[1], -1))
        key, value = (states.index_select(0, offers).transpose(0, 1)[None] for states in (key, value))
        return _fused(asks[None], key, value, mask[None, None, None], *options)

    def _index(self, heads: int, kv_heads: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        """Rows to gather and masks to add, which every layer of the same shape reuses."""
        if (heads, kv_heads, dtype) not in self._indices:
            none = np.empty(0, dtype=np.int64)
            query_rows = np.concatenate([none, *(_per_head(asks, heads) for asks, _, _ in self._batches)])
            key_rows = np.concatenate([none, *(_per_head(offers, kv_heads) for _, offers, _ in self._batches)])
            spans = [_per_head(np.arange(*bounds)[None] - self._start, heads) for bounds in self._spans]
            output_rows = np.unique(np.concatenate([query_rows, *spans]), return_index=True)[1]
            first, second, third = (to_device(rows, self._device) for rows in (query_rows, key_rows, output_rows))
            exact = torch.float32 if self._device.type == "cpu" else dtype
            masks = [additive(visible, exact) for _, _, visible in self._batches]
            self._indices[heads, kv_heads, dtype] = first, second, third, masks
        return self._indices[heads, kv_heads, dtype]


def additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, -torch.inf)


def exact_scores(query: Tensor, key: Tensor) -> Tensor:
    """Queries times keys, in float32. Qwen2's reach 3,600, where bfloat16 moves in steps of 16."""
    with torch.autocast(query.device.type, enabled=False):
        if key.is_cuda and key.dtype != torch.float32:  # only there can a product give more bits than it takes
            scores = torch.bmm(query.flatten(0, -3), key.flatten(0, -3).mT, out_dtype=torch.float32)
            return scores.unflatten(0, query.shape[:-2])
        return query.float() @ key.float().mT


def _sees(queries: Tensor, keys: Tensor, ends: Tensor) -> Tensor:
    """[..., queries, keys], from the nodes' numbers and where each key's subtree ends."""
    asks = queries[..., :, None]
    return (keys[..., None, :] <= asks) & (asks < ends[..., None, :])


def _per_head(nodes: np.ndarray, heads: int) -> np.ndarray:
    return (nodes[:, None, :] * heads + np.arange(heads)[:, None]).ravel()


def _rows(states: Tensor, rows: Tensor) -> Tensor:
    return states.reshape(-1, states.shape[-1]).index_select(0, rows)


def _plain(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float, dropout: float) -> Tensor:
    """Several times faster than the fused CPU kernel on short blocks.

    `query` is [blocks, kv heads, group, size, head size]; `key` and `value` lack the group.
    """
    scores = exact_scores(query.flatten(2, 3), key).unflatten(2, query.shape[2:4])
    weights = torch.add(mask, scores, alpha=scale).softmax(-1).to(value.dtype)
    return F.dropout(weights, dropout, training=dropout > 0).flatten(2, 3) @ value


def _fused(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float, dropout: float) -> Tensor:
    if not query.is_cpu:  # a GPU's kernel that takes a mask takes no groups
        key, value = (states.repeat_interleave(query.shape[2], dim=1) for states in (key, value))
    # cuDNN builds a plan for each new shape, which takes longer than the attention.
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        return F.scaled_dot_product_attention(
            query.flatten(1, 2), key, value, mask[:, 0], dropout, scale=scale, enable_gqa=query.is_cpu
        )

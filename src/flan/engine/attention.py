"""Attention in which each node of a Forest sees its ancestors only.

It plugs into a model through transformers' attention interface; the rest of the model's code runs unchanged.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel, varlen
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from flan.engine.forest import Forest

IMPLEMENTATION = "forest"
# (query, key, value, scale, dropout) -> output. Each tensor is [tokens, heads, head size].
Attend = Callable[[Tensor, Tensor, Tensor, float, float], Tensor]


def run_flat(model: Any, tokens: Tensor, positions: Tensor, keep: Tensor, attend: Attend) -> Tensor:
    """Logits [kept, vocabulary] for one unpadded row of tokens, with `attend` as every layer's attention."""
    return model(
        input_ids=tokens[None],
        position_ids=positions[None],
        attention_mask=tokens.new_ones(1, 1, 1, 1, dtype=torch.bool),  # given a 4-D mask, the model builds none
        logits_to_keep=keep,
        use_cache=False,
        attend=attend,
    ).logits[0]


class Blocks:
    """Queries in fixed blocks; a block's keys are its own nodes and the ancestors of its first.

    Blocks with about as many keys share one batched product. Nodes before `start` have keys but no queries.
    """

    def __init__(self, forest: Forest, device: torch.device, start: int = 0) -> None:
        size = 64 if device.type == "cpu" else 512
        nodes = np.arange(len(forest))
        by_width = defaultdict(list)
        for first in range(start, len(forest), size):
            keys = np.flatnonzero((nodes < first + size) & (forest.ends > first))
            step = max(size, 1 << max(len(keys).bit_length() - 3, 0))  # few distinct shapes, at most 25% padding
            width = -(-len(keys) // step) * step
            queries = np.minimum(np.arange(first, first + size), len(forest) - 1)
            by_width[width].append((queries, np.pad(keys, (0, width - len(keys))), np.arange(width) < len(keys)))
        self._groups: list[tuple[Any, Tensor]] = []
        placed = []
        for blocks in by_width.values():
            queries, keys, real = map(np.stack, zip(*blocks, strict=True))
            asks, offers = queries[:, :, None], keys[:, None, :]
            visible = real[:, None, :] & (offers <= asks) & (asks < forest.ends[offers])
            self._groups.append((keys, torch.from_numpy(visible[:, None, None]).to(device)))
            placed.append(queries - start)
        self._queries = np.concatenate(placed)  # [blocks, size]
        self._device = device
        self._indices: dict[tuple[Any, ...], tuple[Tensor, Tensor, Tensor, list[Tensor]]] = {}

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout: float) -> Tensor:
        heads, kv_heads = query.shape[1], key.shape[1]
        query_rows, key_rows, output_rows, masks = self._index(heads, kv_heads, query.dtype)
        # One gather per tensor lays out [blocks, heads, tokens, head size] for all the groups.
        size, shapes = self._queries.shape[1], [keys.shape for keys, _ in self._groups]
        queries = _rows(query, query_rows).split([blocks * heads * size for blocks, _ in shapes])
        key_counts = [blocks * kv_heads * width for blocks, width in shapes]
        keys, values = _rows(key, key_rows).split(key_counts), _rows(value, key_rows).split(key_counts)
        outputs = [
            _attend(
                q.view(blocks, kv_heads, -1, size, q.shape[-1]),
                k.view(blocks, kv_heads, width, -1),
                v.view(blocks, kv_heads, width, -1),
                mask,
                scale,
                dropout,
            ).reshape(-1, v.shape[-1])
            for q, k, v, mask, (blocks, width) in zip(queries, keys, values, masks, shapes, strict=True)
        ]
        return torch.cat(outputs).index_select(0, output_rows).view(len(query), heads, -1)

    def _index(self, heads: int, kv_heads: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        """Rows to gather and masks to add, which every layer of the same shape reuses."""
        if (heads, kv_heads, dtype) not in self._indices:
            query_rows = _per_head(self._queries, heads)
            key_rows = np.concatenate([_per_head(keys, kv_heads) for keys, _ in self._groups])
            output_rows = np.unique(query_rows, return_index=True)[1]
            first, second, third = (torch.from_numpy(x).to(self._device) for x in (query_rows, key_rows, output_rows))
            masks = [additive(visible, dtype) for _, visible in self._groups]
            self._indices[heads, kv_heads, dtype] = first, second, third, masks
        return self._indices[heads, kv_heads, dtype]


class Ragged:
    """FlashAttention's variable-length kernel, for half precision on CUDA.

    Each branch's new nodes are one segment of queries, and its whole path that segment's keys.
    """

    def __init__(self, forest: Forest, device: torch.device, start: int = 0) -> None:
        paths, counts, done = [], [], start
        for path in sorted(forest.paths, key=lambda path: path[-1]):
            if path[-1] >= done:
                paths.append(path)
                counts.append(int(path[-1]) + 1 - done)
                done += counts[-1]
        lengths = [len(path) for path in paths]
        self._keys = torch.from_numpy(np.concatenate(paths)).to(device)
        bounds = [torch.tensor(np.cumsum([0, *x]), dtype=torch.int32, device=device) for x in (counts, lengths)]
        self._segments: Any = (*bounds, max(counts), max(lengths))

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float, dropout: float) -> Tensor:
        key, value = key.index_select(0, self._keys), value.index_select(0, self._keys)
        grouped: dict[str, Any] = {"enable_gqa": True}
        if not _VARLEN_GROUPS_HEADS:
            key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], dim=1) for x in (key, value))
            grouped = {}
        causal = (-1, 0)
        return cast(
            Tensor, varlen.varlen_attn(query, key, value, *self._segments, scale=scale, window_size=causal, **grouped)
        )


Layout = type[Blocks] | type[Ragged]
_VARLEN_GROUPS_HEADS = "enable_gqa" in inspect.signature(varlen.varlen_attn).parameters


def additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, -torch.inf)


def _per_head(nodes: np.ndarray, heads: int) -> np.ndarray:
    return (nodes[:, None, :] * heads + np.arange(heads)[:, None]).ravel()


def _rows(states: Tensor, rows: Tensor) -> Tensor:
    return states.reshape(-1, states.shape[-1]).index_select(0, rows)


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float, dropout: float) -> Tensor:
    """`query` is [blocks, kv heads, group, size, head size]; `key` and `value` lack the group."""
    if query.is_cpu and key.shape[2] <= 2048:  # plain products are several times faster than the fused CPU kernel
        scores = (query.flatten(2, 3) @ key.mT).unflatten(2, query.shape[2:4])
        weights = F.dropout(torch.add(mask, scores, alpha=scale).softmax(-1), dropout, training=dropout > 0)
        return weights.flatten(2, 3) @ value
    key, value = (x.repeat_interleave(query.shape[2], dim=1) for x in (key, value))
    # cuDNN builds a plan for each new shape, which takes longer than the attention.
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        return F.scaled_dot_product_attention(query.flatten(1, 2), key, value, mask[:, 0], dropout, scale=scale)


@torch.compiler.disable
def _layer_attention(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    attend = kwargs.pop("attend", None)
    if attend is None:  # an ordinary padded call
        return sdpa_attention_forward(module, query, key, value, mask, **kwargs)
    # Under autocast, rotary embeddings can leave queries and keys in float32.
    query, key, value = (x.squeeze(0).transpose(0, 1).to(value.dtype) for x in (query, key, value))
    scale = kwargs.get("scaling") or query.shape[-1] ** -0.5
    return attend(query, key, value, scale, kwargs.get("dropout", 0.0))[None], None


AttentionInterface.register(IMPLEMENTATION, _layer_attention)
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)

"""How large a pack the free memory allows. It is chosen beforehand, since on a CPU the system kills the process."""

from dataclasses import dataclass
from typing import Any

import torch

from flan.engine.blocks import MOST_KEYS

_SHARE = 0.6  # of the free memory; the rest is for packs above the mean size, and the allocator's holes
_SMALLEST = 512  # below this, recomputing activations costs less than reading all the weights for so few tokens
_CPU_TOKENS, _GPU_TOKENS = 2048, 16384  # past which products gain no speed
_FEW_KEYS = 146
_CPU_BYTES = 3e9  # of activations, past which a CPU takes half as many tokens, at about the same speed


@dataclass(frozen=True)
class Needs:
    """Estimated bytes, beyond the weights."""

    fixed: int  # gradients and AdamW's two moments
    per_token: int
    per_token_recomputing: int  # with activation checkpointing

    @classmethod
    def of(cls, model: Any, dtype: torch.dtype, target_share: float, keys: int, shards: int = 1) -> "Needs":
        """`target_share` of the tokens get logits, and each keeps its attention to `keys` others.

        `shards` devices divide the optimizer's state.
        """
        config, size = model.config.get_text_config(), dtype.itemsize
        hidden, layers = config.hidden_size, config.num_hidden_layers * (1 + 2 * config.is_encoder_decoder)
        inner = getattr(config, "intermediate_size", None)
        inner = inner if isinstance(inner, int) else 4 * hidden
        if experts := getattr(config, "num_experts_per_tok", None):
            inner = experts * (getattr(config, "moe_intermediate_size", None) or inner)
        # Two norms' float32 inputs; attention's inputs, copies and output; the gated MLP's four; attention's weights.
        layer = 8 * hidden + size * (8 * hidden + 4 * inner) + 7 * keys * getattr(config, "num_attention_heads", 0)
        logits = int(3 * size * config.vocab_size * target_share)
        tuned = sum(
            getattr(weight, "ds_numel", weight.numel()) for weight in model.parameters() if weight.requires_grad
        )
        return cls(12 * tuned // shards, (layers + 1) * layer + logits, layers * size * hidden + 2 * layer + logits)


def kept_keys(longest: int, device: torch.device) -> int:
    """A CPU keeps attention's weights, and a pack may hold long Examples alone. A GPU's kernel keeps none."""
    return _FEW_KEYS if device.type == "cuda" else max(_FEW_KEYS, min(longest, MOST_KEYS) * 2 // 3)


def choose_pack(needs: Needs, free: int, device: torch.device, longest: int) -> tuple[int, bool]:
    """Tokens in a pack, and whether to recompute activations. The `longest` Example cannot be split.

    >>> needs, gpu = Needs(0, per_token=2 * 10**6, per_token_recomputing=3 * 10**5), torch.device("cuda")
    >>> [choose_pack(needs, gigabytes * 10**9, gpu, longest=1000) for gigabytes in (70, 10, 2)]
    [(16384, False), (2048, False), (2048, True)]
    """
    room = _SHARE * (free - needs.fixed)
    recompute = max(longest, _SMALLEST) * needs.per_token > room
    per_token = needs.per_token_recomputing if recompute else needs.per_token
    tokens = _GPU_TOKENS if device.type == "cuda" else _CPU_TOKENS
    if device.type != "cuda" and tokens * per_token > _CPU_BYTES:
        tokens //= 2
    while tokens > _SMALLEST and tokens * per_token > room:
        tokens //= 2
    return tokens, recompute

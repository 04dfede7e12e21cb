"""Log-probabilities of chosen tokens, in float32, without a float32 copy of all the logits."""

from typing import Any

import torch
from torch import Tensor


def token_logprobs(logits: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
    """Equals `logits.float().log_softmax(-1)[rows, tokens]`, and so does its gradient."""
    return _Chosen.apply(logits, rows, tokens)


def _chunk(logits: Tensor) -> int:
    return 8 if logits.is_cpu else 1024  # rows whose float32 copy fits a CPU's cache, or keeps a GPU busy


class _Chosen(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
        ctx.save_for_backward(logits, rows, tokens)
        # log_softmax is one fused pass where logsumexp is four.
        top = torch.cat([part.log_softmax(-1, dtype=torch.float32).amax(-1) for part in logits.split(_chunk(logits))])
        return top[rows] + (logits[rows, tokens].float() - logits.amax(-1)[rows].float())

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        logits, rows, tokens = ctx.saved_tensors
        totals = grads[0].new_zeros(len(logits)).index_add_(0, rows, grads[0])
        result, size = torch.empty_like(logits), _chunk(logits)
        for start in range(0, len(logits), size):
            span = slice(start, start + size)
            part = logits[span].softmax(-1, dtype=torch.float32).mul_(-totals[span, None])
            local = (rows - start).clamp(0, len(part) - 1)
            result[span] = part.index_put_((local, tokens), grads[0] * (local == rows - start), accumulate=True)
        return result, None, None

"""Compiles a model's layers for a long training job, and keeps that only if loss and gradients stay the same."""

from typing import Any

import torch
from torch import Tensor
from transformers.modeling_layers import GradientCheckpointingLayer

from flan.engine.forward import Forward, probe

# Compiling takes tens of seconds, which a GPU wins back only over this many tokens times weights.
_WORTHWHILE = 1e16


def is_worthwhile(forward: Forward, tokens: int) -> bool:
    weights = sum(weight.numel() for weight in forward.model.parameters())
    return forward.device.type == "cuda" and forward.path == "forest" and tokens * weights >= _WORTHWHILE


def compile_layers(forward: Forward, backend: Any = "inductor") -> bool:
    """Layers share their compiled code, and attention stays outside it, so a new forest compiles nothing."""
    layers = [layer for layer in forward.core.modules() if isinstance(layer, GradientCheckpointingLayer)]
    training = forward.model.training
    forward.model.eval()
    expected = _outcome(forward)
    for layer in layers:
        layer.forward = torch.compile(layer.forward, dynamic=True, backend=backend)
    try:
        same = all((a - b).norm() <= 0.1 * b.norm() for a, b in zip(_outcome(forward), expected, strict=True))
    except Exception:  # no compiler, no Triton, or a layer that cannot be traced: each has its own class
        same = False
    if not same:
        for layer in layers:
            del layer.forward
    forward.model.train(training)
    return same


def _outcome(forward: Forward) -> tuple[Tensor, Tensor]:
    """Log-probabilities on a test batch, and the norm of each tuned weight's gradient."""
    logprobs = forward(probe(forward.core.config.get_text_config().vocab_size))
    tuned = [weight for weight in forward.model.parameters() if weight.requires_grad]
    gradients = torch.autograd.grad(logprobs.mean(), tuned, materialize_grads=True)
    return logprobs.detach() - logprobs.detach().mean(), torch.stack([each.float().norm() for each in gradients])

"""peft's LoRA layer in fewer passes over memory: the low-rank update is added in place, in the base's precision."""

from typing import Any

import torch
from peft.tuners.lora import Linear
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from flan.engine.cpu.frozen_weights import frozen_product


def speed_up(model: nn.Module) -> None:
    """Weights, their names and what is saved stay as peft has them."""
    for module in model.modules():
        if type(module) is Linear and type(module.base_layer) in (nn.Linear, Conv1D):
            module.__class__ = _FusedLinear


class _FusedLinear(Linear):
    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if args or kwargs or not self._is_plain(x):
            return super().forward(x, *args, **kwargs)
        name, base = self.active_adapters[0], self.base_layer
        down, up = self.lora_A[name].weight, self.lora_B[name].weight
        frozen = base.weight, base.bias, isinstance(base, Conv1D)
        rate = getattr(self.lora_dropout[name], "p", 0) * self.training
        rows = x.reshape(-1, x.shape[-1])
        keep = _kept(rows, rate) if rate else None
        flat = _Product.apply(rows, down, up, self.scaling[name] / (1 - rate), keep, frozen)
        return flat.view(*x.shape[:-1], -1)

    def _is_plain(self, x: Tensor) -> bool:
        """One ordinary adapter on a frozen layer, with no weight sharded by ZeRO-3 or FSDP."""
        active, base = self.active_adapters, self.base_layer
        if self.disable_adapters or self.merged or self.lora_variant or len(active) != 1:
            return False
        if active[0] not in self.lora_A:
            return False
        if self.training and not x.is_cpu and type(self.lora_dropout[active[0]]) is not nn.Identity:
            return False  # a GPU's dropout is one kernel already
        down, up = self.lora_A[active[0]], self.lora_B[active[0]]
        return (
            type(down) is type(up) is nn.Linear
            and type(down.weight) is type(base.weight) is nn.Parameter
            and not hasattr(down.weight, "ds_id")
            and up.bias is None
            and not base.weight.requires_grad
            and not (base.bias is not None and base.bias.requires_grad)
            and x.dtype == base.weight.dtype
            and x.dtype != torch.float16  # its gradients would overflow before the loss scale is removed
            and not (torch.is_autocast_enabled(x.device.type) and x.dtype == torch.float32)
        )


def _kept(x: Tensor, rate: float) -> Tensor:
    """Dropout's mask. A CPU draws random numbers one at a time, so each draw of 64 bits decides four elements."""
    draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    return draws[: x.numel()].ge_(int(rate * 2**16) - 2**15).view(x.shape).to(x.dtype)


class _Product(torch.autograd.Function):
    """x W' + b + scale ((x * keep) A') B', where GPT-2's layers store W `transposed`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, down: Tensor, up: Tensor, scale: float, keep: Any, frozen: Any) -> Any:
        weight, bias, transposed = frozen
        down, up = down.to(x.dtype), (up * scale).to(x.dtype)
        kept = x if keep is None else x * keep
        low = kept @ down.T
        ctx.save_for_backward(kept, keep, weight, down, up, low)
        ctx.scale, ctx.transposed = scale, transposed
        return _sum_of_products(x, weight, bias, transposed, low, up.T, training=ctx.needs_input_grad[1])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        kept, keep, weight, down, up, low = ctx.saved_tensors
        grad, grad_x = grads[0], None
        grad_low = grad @ up
        if ctx.needs_input_grad[0] and keep is None:
            grad_x = _sum_of_products(grad, weight, None, not ctx.transposed, grad_low, down, training=True)
        elif ctx.needs_input_grad[0]:
            grad_x = frozen_product(grad, weight, None, not ctx.transposed, training=True)
            grad_x.addcmul_(grad_low @ down, keep)
        return grad_x, grad_low.T @ kept, (low.T @ grad).T * ctx.scale, None, None, None


def _sum_of_products(
    x: Tensor, weight: Tensor, bias: Any, transposed: bool, low: Tensor, up: Tensor, training: bool
) -> Tensor:
    if not x.is_cuda:
        return frozen_product(x, weight, bias, transposed, training).addmm_(low, up)
    add = _add_opaquely if torch.compiler.is_compiling() else _add_to_update
    return add(x, weight if transposed else weight.T, bias, low, up)


def _add_to_update(x: Tensor, weight: Tensor, bias: Tensor | None, low: Tensor, up: Tensor) -> Tensor:
    """The small product goes first: the large one is busy computing, and reads what it adds to at no cost."""
    return (low @ up if bias is None else torch.addmm(bias, low, up)).addmm_(x, weight)


# The compiler would turn the addition in place into a copy.
_add_opaquely = torch.library.custom_op("flan::add_to_update", _add_to_update, mutates_args=())
_add_opaquely.register_fake(lambda x, weight, *_: x.new_empty(x.shape[0], weight.shape[1]))

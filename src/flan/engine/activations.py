"""GPT-2 and T5 spell out GELU's tanh form as eight passes over memory. Torch has the same function as one."""

from torch import nn
from transformers.activations import NewGELUActivation


def fuse_activations(model: nn.Module) -> None:
    for name in [name for name, layer in model.named_modules() if type(layer) is NewGELUActivation]:
        model.set_submodule(name, nn.GELU(approximate="tanh"))

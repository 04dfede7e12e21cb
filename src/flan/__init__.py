"""Instruction tuning, measured on kinds of task the model never saw."""

from importlib import import_module
from typing import Any

from flan.errors import FlanError

__all__ = ["FlanError", "evaluate", "mix", "run", "train"]


def __getattr__(name: str) -> Any:
    """The functions of `flan.api`, imported on first use so that the command line starts quickly."""
    if name in __all__:
        return getattr(import_module("flan.api"), name)
    raise AttributeError(f"module 'flan' has no attribute '{name}'")

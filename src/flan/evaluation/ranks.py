"""The processes of an `accelerate launch`. Each holds a whole model, and they exchange only results."""

import atexit
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from flan.errors import FlanError

T = TypeVar("T")


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if world_size() > 1 else 0


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def gather(share: T) -> list[T]:
    """Every rank's `share`, in rank order. Waits for all of them."""
    if world_size() == 1:
        return [share]
    import torch.distributed as dist

    if not dist.is_initialized():
        # Under an FSDP launch config, transformers would otherwise load weights on the first rank alone.
        os.environ["FSDP_CPU_RAM_EFFICIENT_LOADING"] = "false"
        dist.init_process_group("gloo", timeout=timedelta(days=1))  # a resumed rank may wait long for a fresh one
        atexit.register(dist.destroy_process_group)
    shares: list[Any] = [None] * world_size()
    dist.all_gather_object(shares, share)
    return shares


def on_first(work: Callable[[], T]) -> T:
    """Runs `work` on the first rank alone, and gives every rank its result or its error."""
    outcome: Any = None
    try:
        outcome = work() if rank() == 0 else None
    except FlanError as error:
        outcome = error
    if isinstance(outcome := gather(outcome)[0], FlanError):
        raise outcome
    return outcome

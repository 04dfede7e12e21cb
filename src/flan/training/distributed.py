"""What training needs from torch.distributed, beyond `flan.ranks`. Each function also works on a single process."""

import os
import sys
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from accelerate import PartialState

from flan.errors import FlanError
from flan.ranks import barrier, rank


def launched_with(backend: str) -> bool:
    """Whether `accelerate launch` asked for DEEPSPEED or FSDP."""
    return os.environ.get(f"ACCELERATE_USE_{backend}", "").lower() == "true"


def cpu_arguments(deepspeed: bool) -> dict[str, Any]:
    """TrainingArguments for CPU ranks. Left alone, accelerate would run each one as if it were the only one."""
    if launched_with("FSDP"):
        raise FlanError("FSDP needs GPUs, and this run has none. Launch with the DDP or a ZeRO config.")
    os.environ.setdefault("DS_ACCELERATOR", "cpu")  # accelerate imports any DeepSpeed it finds, which warns on stdout
    if not deepspeed:
        return {"use_cpu": True}
    # accelerate drops DeepSpeed when told to use the CPU, unless its state is already set up.
    os.environ["ACCELERATE_USE_DEEPSPEED"] = "true"
    PartialState(backend="gloo")
    return {"use_cpu": True, "accelerator_config": {"use_configured_state": True}}


def say(message: str) -> None:
    """Progress, from one rank."""
    if rank() == 0:
        print(message, file=sys.stderr, flush=True)


def summed(values: torch.Tensor) -> torch.Tensor:
    """Add a tensor up over all ranks, in place."""
    if dist.is_initialized():
        dist.all_reduce(values)
    return values


def on_any_rank(flags: list[bool], device: torch.device) -> list[bool]:
    """Ranks must stop or save together, or the rest would wait for ever."""
    if not dist.is_initialized():
        return flags
    return summed(torch.tensor(flags, dtype=torch.int32, device=device)).bool().tolist()


def leave() -> None:
    """At the end of a command, since NCCL wants its group closed before the exit."""
    if dist.is_initialized():
        barrier()
        dist.destroy_process_group()


def sign_off(output: Path, next_step: str) -> None:
    """A command's last words: what it wrote, and what to do with it."""
    if rank() == 0:
        print(output)
    say(f"Next: {next_step}")
    leave()

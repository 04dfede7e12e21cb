"""Runs each side of a comparison in a fresh process, which gives its start-up time and memory too."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Setup:
    model: str
    seq2seq: str
    hub_mirror: Path | None
    device: str
    scale: float  # multiplies every row count
    scratch: Path
    made_up: bool  # texts of random words stand in for the Tasks' rows
    vllm: Path | None  # the Python of an environment that has it
    trl_passes: list[int]  # tokens a pass, of which TRL takes its best on a CPU

    def rows(self, count: int) -> int:
        return max(2, round(count * self.scale))


@dataclass(frozen=True)
class Timing:
    seconds: float  # the work alone, with the model loaded
    output: Any
    tokens: int = 0  # where given, rates are compared instead of times
    whole: float = 0  # from starting Python to leaving it
    gigabytes: float = 0


@dataclass(frozen=True)
class Comparison:
    ours: Timing
    peer: Timing
    peer_settings: str
    agreement: str
    agrees: bool

    @property
    def ratio(self) -> float:
        return (self.peer.seconds / (self.peer.tokens or 1)) / (self.ours.seconds / (self.ours.tokens or 1))


def apart(function: Callable[..., Timing], *arguments: Any) -> Timing:
    started = time.perf_counter()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        timing = pool.submit(_measured, function, *arguments).result()
    return replace(timing, whole=time.perf_counter() - started)


def timed(work: Callable[[], Any]) -> Timing:
    started = clock()
    output = work()
    return Timing(clock() - started, output)


def clock() -> float:
    import torch

    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def _measured(function: Callable[..., Timing], *arguments: Any) -> Timing:
    sys.stdout = sys.stderr  # the peers print their logs, and stdout is for the table
    import torch

    from flan.engine.cpu.allocator import keep_freed_memory

    keep_freed_memory()  # the peers get our allocator setting too
    timing = function(*arguments)
    on_cpu = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return replace(timing, gigabytes=(torch.cuda.max_memory_allocated() if torch.cuda.is_available() else on_cpu) / 1e9)

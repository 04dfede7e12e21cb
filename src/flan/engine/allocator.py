"""glibc hands large freed blocks back to the kernel, so on a CPU each new activation would pay for page faults."""

import ctypes
import platform
import time

import torch

_TRIM_THRESHOLD, _MMAP_MAX = -1, -4  # from malloc.h
_PERIOD = 120  # seconds; faulting a step's pages in again takes about one
_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_release_due = float("inf")


def keep_freed_memory() -> None:
    """From now on. What an earlier stage left behind is released."""
    global _release_due
    if _libc and not torch.cuda.is_available():
        _libc.mallopt(_TRIM_THRESHOLD, -1)
        _libc.mallopt(_MMAP_MAX, 0)
        _libc.malloc_trim(0)
        _release_due = time.monotonic() + _PERIOD


def release_if_due() -> None:
    """Batches differ in size, so a heap that is never trimmed keeps growing around its holes."""
    if time.monotonic() > _release_due:
        keep_freed_memory()

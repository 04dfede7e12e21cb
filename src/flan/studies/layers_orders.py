"""The rearrangements of Transformer Layers as Painters (Sun et al. 2024), as data."""

import random
from collections.abc import Iterable

# The steps run in turn. The layers of one step all read the same input, and their outputs are averaged.
Order = tuple[tuple[int, ...], ...]

VARIANTS = ("skip", "middle-repeat", "reverse", "random", "parallel", "looped-parallel", "skip-one", "switch")


def in_turn(layers: Iterable[int]) -> Order:
    return tuple((layer,) for layer in layers)


def last_start(variant: str, layers: int) -> int:
    return layers - 1 if variant == "skip-one" else layers - 2 if variant == "switch" else layers // 2 - 1


def order(variant: str, layers: int, start: int, seed: int = 0, loops: int = 3) -> Order:
    """The middle runs from layer start + 1 to layers - start - 1. `skip-one` and `switch` act at `start` itself.

    >>> order("looped-parallel", 6, start=1, loops=2)
    ((0,), (1,), (2, 3, 4), (2, 3, 4), (5,))
    """
    plain = in_turn(range(layers))
    if variant == "skip-one":
        return plain[:start] + plain[start + 1 :]
    if variant == "switch":
        return (*plain[:start], plain[start + 1], plain[start], *plain[start + 2 :])
    middle = tuple(range(start + 1, layers - start))
    changed = {
        "skip": (),
        "middle-repeat": in_turn([layers // 2] * len(middle)),
        "reverse": in_turn(reversed(middle)),
        "random": in_turn(random.Random(seed).sample(middle, len(middle))),
        "parallel": (middle,),
        "looped-parallel": (middle,) * loops,
    }
    return plain[: start + 1] + changed[variant] + plain[layers - start :]

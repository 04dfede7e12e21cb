"""What a metric makes of one output."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class Judgement(NamedTuple):
    prediction: str | None  # None: the output states no answer, or several
    score: float
    stats: tuple[float, ...] = ()  # the counts behind a corpus metric


Scorer = Callable[[str, Sequence[str], Sequence[str]], Judgement]  # output, answers, options

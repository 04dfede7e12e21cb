"""The metrics by name. Each judges one output on a scale of 0 to 100; `aggregate` gives a corpus its score."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from flan.errors import FlanError, suggest
from flan.scoring.judgement import Judgement, Scorer

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True, slots=True)
class Metric:
    name: str
    max_new_tokens: int = 32
    single_line: bool = True  # generation may stop at a newline
    votable: bool = True  # predictions have one spelling per answer, so samples can vote
    hint: str = ""  # the form of answer that the trigger asks for

    def judge(self, output: str, answers: Sequence[str], options: Sequence[str] = ()) -> Judgement:
        """Score an output against the best of its references.

        >>> get_metric("number").judge("3 + 4 = 7, so the answer is $7.00.", ["7"])
        Judgement(prediction='7', score=100.0, stats=())
        """
        return _scorer(self.name)(output, answers, options)

    def trigger(self, options: Sequence[str] = ()) -> str:
        """What follows a rationale to draw the answer out (Kojima et al. 2022)."""
        if self.name == "letter" and 1 < len(options) <= 26:
            return f"Therefore, among A through {chr(ord('A') + len(options) - 1)}, the answer is"
        return f"Therefore, the answer{self.hint} is"


METRICS = {
    metric.name: metric
    for metric in (
        Metric("accuracy"),
        Metric("number", hint=" (arabic numerals)"),
        Metric("letter"),
        Metric("yes_no", hint=" (Yes or No)"),
        Metric("exact_match"),
        Metric("f1"),
        Metric("last_word", max_new_tokens=8),
        Metric("rouge_l", max_new_tokens=128, single_line=False, votable=False),
        Metric("bleu", max_new_tokens=256, votable=False),
        Metric("chrf", max_new_tokens=256, votable=False),
    )
}


def get_metric(name: str) -> Metric:
    """A built-in metric, or a user's own as file.py:function, which is loaded now so that mistakes show early."""
    if name in METRICS:
        return METRICS[name]
    if not name.rpartition(":")[0].endswith(".py"):
        raise FlanError(f'Unknown metric "{name}". {suggest(name, METRICS)} Name your own as file.py:function.')
    _scorer(name)
    return Metric(name, max_new_tokens=128, single_line=False, votable=False)


def aggregate(metric: str, means: "np.ndarray", n: int | None = None) -> "np.ndarray":
    """A corpus score [...] from the mean over items [..., k] of `stats`, or of [score] where there are none.

    BLEU needs the number of items, n, to smooth an n-gram order that has no match; without it that corpus scores 0.
    """
    from flan.scoring import overlap

    if metric == "bleu":
        return overlap.corpus_bleu(means, n)
    return overlap.corpus_chrf(means) if metric == "chrf" else means[..., 0]


@cache
def _scorer(name: str) -> Scorer:
    from flan.scoring import scorers  # with numpy and the patterns, too slow for `flan list`

    return getattr(scorers, name) if name in METRICS else scorers.custom(name)

"""95% intervals from a Bayesian bootstrap over items, and the choice of a Template on dev rows.

An item keeps one random weight across every Template and model, so ten Templates do not pass for ten times the
data, and a difference between models is paired. Two phantom half-items, one at each end, stand for what a small
sample may have missed: on right-or-wrong scores this is Jeffreys' interval, which is not empty at 0 or 100.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from flan.evaluation.records import Record
from flan.scoring.metrics import aggregate

DRAWS = 2000
_BLOCK = 256  # items weighted at once, which bounds memory


@dataclass(frozen=True)
class Estimate:
    score: float
    low: float
    high: float
    n: int


@dataclass(frozen=True)
class Resampled:
    """One Task's score, and what it became under each weighting of the items."""

    score: float
    draws: np.ndarray  # [DRAWS]
    items: np.ndarray  # [n], each item's own score
    floor: float = 0.0  # of the scale: -100 for a difference

    def __sub__(self, other: "Resampled") -> "Resampled":
        """A paired difference. Both sides must come from the same items, in the same order, with the same seed."""
        return Resampled(self.score - other.score, self.draws - other.draws, self.items - other.items, -100.0)


def interval(metric: str, stats: np.ndarray, seed: int = 0) -> Estimate:
    """A score with its interval, from one row of `stats` per item: [n, k], or [n, templates, k] for their mean.

    >>> none_right = interval("accuracy", np.zeros((20, 1)))
    >>> none_right.score, none_right.low, round(none_right.high)
    (0.0, 0.0, 12)
    """
    return estimate([resample(metric, stats, seed)], seed=seed)


def difference(metric: str, before: np.ndarray, after: np.ndarray, seed: int = 0) -> Estimate:
    """The gain from `before` to `after`, whose rows are the same items."""
    return estimate([resample(metric, after, seed) - resample(metric, before, seed)], seed=seed)


def resample(metric: str, stats: np.ndarray, seed: int) -> Resampled:
    """Reweight items, score each Template, then average the Templates. NaN marks an item that a Template lacks."""
    stats = np.asarray(stats, dtype=float)
    stats = stats.reshape(len(stats), -1, stats.shape[-1])  # [n, templates, k]
    present = ~np.isnan(stats[..., :1])
    table = np.concatenate([np.nan_to_num(stats), present], axis=-1)  # the last column sums to the total weight
    flat = table.reshape(len(table), -1).astype(np.float32)
    sums = np.zeros((DRAWS + 1, flat.shape[1]))
    sums[0] = table.sum(axis=0).ravel()  # draw 0 is the sample itself
    for start in range(0, len(flat), _BLOCK):
        block = flat[start : start + _BLOCK]
        sums[1:] += _weights(seed, start)[: len(block)].T @ block
    sums = sums.reshape(DRAWS + 1, *table.shape[1:])
    scores = aggregate(metric, sums[..., :-1] / sums[..., -1:], len(stats)).mean(axis=1)
    return Resampled(float(scores[0]), scores[1:], aggregate(metric, np.nanmean(stats, axis=1), 1))


def estimate(tasks: Sequence[Resampled], weights: Sequence[float] | None = None, seed: int = 0) -> Estimate:
    """The mean of Tasks resampled with different seeds. The mean and its interval use the same weights."""
    rng = np.random.default_rng(seed)
    # The Tasks share one pair of phantoms. A pair each would pull a mean of many small Tasks towards 50.
    draws = np.average([with_phantoms(task, 0.5 / len(tasks), rng) for task in tasks], axis=0, weights=weights)
    score = float(np.average([task.score for task in tasks], weights=weights))
    low, high = np.clip(np.percentile(draws, [2.5, 97.5]), tasks[0].floor, 100).tolist()
    return Estimate(score, min(low, score), max(high, score), sum(len(task.items) for task in tasks))


@lru_cache(maxsize=64)
def _weights(seed: int, start: int) -> np.ndarray:
    weights = np.random.default_rng([seed, start]).standard_exponential((_BLOCK, DRAWS), dtype=np.float32)
    return np.maximum(weights, 1e-12)  # float32 draws an exact 0 now and then, and one item may be all there is


def with_phantoms(task: Resampled, phantom: float, rng: np.random.Generator) -> np.ndarray:
    """The Task's draws, with a phantom item of this weight at each end."""
    n = len(task.items)
    # Reweighting understates the variance by (n - 1) / (n + 1). Whole phantoms make that up; shared ones do not.
    draws = task.score + (task.draws - task.score) * np.sqrt((n + 1) / (n - 1 + 4 * phantom))
    real, low, high = rng.dirichlet([n, phantom, phantom], DRAWS).T
    lowest, highest = _ends(task)
    return np.asarray(real * draws + low * lowest + high * highest)


def _ends(task: Resampled) -> tuple[float, float]:
    """Where the phantoms sit: the scale's ends for all-or-nothing scores, else the extremes seen, as for ROUGE."""
    items = task.items.round(6)
    if np.mean(items % 100 == 0) >= 0.5 or np.ptp(items) == 0:
        return task.floor, 100.0
    return items.min(), items.max()


def own_rule(record: Record) -> str:
    return next(iter(record.scores))


def stats_of(record: Record, rule: str) -> list[float]:
    """What `aggregate` reads for this Record under one scoring rule."""
    return record.stats if record.stats and rule == own_rule(record) else [record.scores[rule]]


def choose(dev_records: Iterable[Record]) -> tuple[str, str]:
    """The Template and scoring rule that do best on one model's dev Records for one Task and mode.

    A tie goes to the cell's own rule, then to a plain Template, which is the fair baseline when dev rows tell nothing,
    then to the first name in the alphabet.
    """
    candidates: dict[tuple[bool, bool, str, str, str], list[list[float]]] = defaultdict(list)
    for record in dev_records:
        if record.split != "dev":
            raise ValueError(f"Templates are chosen on dev rows, and {record.task} {record.item} is {record.split}")
        for rule in record.scores:
            key = rule != own_rule(record), record.kind != "plain", record.template, rule, record.metric
            candidates[key].append(stats_of(record, rule))
    scores = {key: float(aggregate(key[-1], np.mean(rows, axis=0), len(rows))) for key, rows in candidates.items()}
    *_, template, rule, _ = min(scores, key=lambda key: (-round(scores[key], 9), key))
    return template, rule

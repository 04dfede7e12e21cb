"""Summaries that one odd Task cannot swing (Agarwal et al. 2021): IQM, performance profile, chance of improving.

Each takes one array per Task, [..., seeds], and keeps the leading axes, so the same code scores the bootstrap.
"""

import math
from collections.abc import Sequence

import numpy as np

from flan.evaluation.statistics import DRAWS, Estimate, Resampled, with_phantoms

THRESHOLDS = np.arange(0, 101, 2)


def iqm(tasks: Sequence[np.ndarray]) -> np.ndarray:
    """The mean of all scores after cutting a quarter from each end.

    >>> float(iqm([np.array([0, 10]), np.array([20, 100])]))
    15.0
    """
    common = math.lcm(*(task.shape[-1] for task in tasks))  # a Task with fewer seeds weighs no less
    scores = np.sort(np.concatenate([task.repeat(common // task.shape[-1], axis=-1) for task in tasks], axis=-1))
    cut = scores.shape[-1] // 4
    return np.asarray(scores[..., cut : scores.shape[-1] - cut].mean(axis=-1))


def profile(tasks: Sequence[np.ndarray]) -> np.ndarray:
    """The percentage of scores strictly above each of THRESHOLDS."""
    return np.asarray(100 * sum((task[..., None] > THRESHOLDS).mean(axis=-2) for task in tasks) / len(tasks))


def improvement(before: Sequence[np.ndarray], after: Sequence[np.ndarray]) -> np.ndarray:
    """The percentage of pairs of seeds that `after` wins, ties counting half, averaged over Tasks.

    >>> float(improvement([np.array([1, 2])], [np.array([2, 3])]))
    87.5
    """
    margins = [(new[..., :, None] - old[..., None, :]).round(4) for old, new in zip(before, after, strict=True)]
    return np.asarray(np.mean([50 + 50 * np.sign(margin).mean(axis=(-2, -1)) for margin in margins], axis=0))


def stratified(tasks: Sequence[Sequence[Resampled]], rng: np.random.Generator) -> list[np.ndarray]:
    """[1 + DRAWS, seeds] per Task: the scores as measured, then with seeds redrawn within each Task.

    Every draw reweights the items too. Redrawing seeds alone would give a run with one seed no interval.
    """
    drawn = []
    for seeds in tasks:
        draws = np.stack([with_phantoms(seed, 0.5 / len(tasks), rng) for seed in seeds], axis=1)
        picked = np.take_along_axis(draws, rng.integers(len(seeds), size=(DRAWS, len(seeds))), axis=1)
        drawn.append(np.vstack([[seed.score for seed in seeds], picked]))
    return drawn


def percentile_interval(values: np.ndarray, n: int) -> Estimate:
    """From a summary of `stratified` scores: the measured value, then the draws."""
    score = float(values[0])
    low, high = np.percentile(values[1:], [2.5, 97.5]).tolist()
    return Estimate(score, min(low, score), max(high, score), n)

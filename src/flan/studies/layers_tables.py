"""The layers study's scores, normalised so that guessing is 0 and the unchanged model is 100."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flan.config.recipe import Recipe
from flan.evaluation.records import Record
from flan.evaluation.statistics import Resampled, estimate, with_phantoms
from flan.report.headline import Headline
from flan.report.results import guessing_score
from flan.report.run_files import Chart, Heatmap, Study
from flan.report.sheets import make_sheets
from flan.studies.scoring import score_columns, task_label

FULL = "unchanged"
_NOTE = (
    "The median over Tasks of 100 * (score - guessing) / (unchanged - guessing), with a paired 95% interval. "
    "ms is one forward pass here, where parallel layers run one after another; depth counts them as one."
)


@dataclass(frozen=True)
class Trial:
    """One model under one variant."""

    model: str
    variant: str
    start: int | None
    depth: int
    milliseconds: float
    records: list[Record]  # none for the unchanged model, whose scores are the run's own

    @property
    def labels(self) -> dict[str, Any]:
        return {"model": self.model, "variant": self.variant, "start": self.start}

    def score(self, full: Headline) -> Resampled:
        """On the Task and Template of `full`; the mean over seeds for a random order."""
        if self.variant == FULL:
            return full.score
        first = full.sheet.first
        sheets = make_sheets(
            record for record in self.records if (record.task, record.mode) == (first.task, first.mode)
        )
        return sheets[0].resample(np.concatenate([sheet.table(full.candidates) for sheet in sheets], axis=1))


def tables(
    recipe: Recipe, trials: Sequence[Trial], tasks: Sequence[Mapping[str, Headline]], heatmaps: list[Heatmap]
) -> dict[str, Study]:
    """`tasks` holds each Task's unchanged models, by name."""
    # A ratio to a margin that may be 0 means nothing. Every model gets the same Tasks, so their medians compare.
    usable = [task for task in tasks if all(estimate([h.score]).low > guessing(h) for h in task.values())]
    left_out = [_name(task, recipe) for task in tasks if not any(task is each for each in usable)]
    note = _NOTE + f" Left out, as a model is not clearly above guessing: {'; '.join(left_out)}." * bool(left_out)
    summary = [
        trial.labels | {"depth": trial.depth, "ms": round(trial.milliseconds, 1)} | _median(trial, usable)
        for trial in trials
    ]
    by_task = [
        trial.labels
        | {"task": _name(task, recipe), "guessing": round(guessing(task[trial.model]), 1)}
        | score_columns(estimate([trial.score(task[trial.model])]))
        for task in tasks
        for trial in trials
    ]
    return {
        "layers": Study(
            title="Normalised score against latency",
            note=note,
            columns=["model", "variant", "start", "depth", "ms", "normalised", "low", "high"],
            rows=summary,
            chart=Chart(kind="scatter", x="ms", y="normalised", series="model", low="low", high="high"),
            heatmaps=heatmaps,
        ),
        "layers_by_task": Study(
            title="Rearranged layers, by Task",
            note="Every variant uses the Template and rule that the unchanged model chose on dev rows.",
            columns=["task", "model", "variant", "start", "guessing", "score", "low", "high", "n"],
            rows=by_task,
        ),
    }


def guessing(full: Headline) -> float:
    """The better of a random option and the commonest answer."""
    return max(score or 0.0 for score in guessing_score(full.sheet).values())


def normalise(score: Resampled, full: Resampled, guess: float, rng: np.random.Generator) -> np.ndarray:
    """The normalised score, followed by its value under each weighting of the items."""
    change = score - full
    changes = np.append(change.score, with_phantoms(change, 0.5, rng))
    return 100 + 100 * changes / np.maximum(np.append(full.score, full.draws) - guess, 1e-6)


def _median(trial: Trial, tasks: Sequence[Mapping[str, Headline]]) -> dict[str, float]:
    if not tasks:
        return {}
    if trial.variant == FULL:
        return {"normalised": 100.0}
    rng, fulls = np.random.default_rng(0), [task[trial.model] for task in tasks]
    score, *draws = np.median([normalise(trial.score(full), full.score, guessing(full), rng) for full in fulls], axis=0)
    values = np.round([score, *np.percentile(draws, [2.5, 97.5])], 1).tolist()
    return dict(zip(("normalised", "low", "high"), values, strict=True))


def _name(task: Mapping[str, Headline], recipe: Recipe) -> str:
    return task_label(next(iter(task.values())).sheet.first, recipe)

"""Sheets -> the tables of results.json: cells, then Tasks, clusters and overall means."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any, get_args

import numpy as np

from flan.config.evaluation import Mode
from flan.evaluation import across_tasks
from flan.evaluation.records import Record
from flan.evaluation.statistics import Estimate, estimate, own_rule
from flan.report.headline import Headline, Paired, headlines, instruction_templates
from flan.report.sheets import BASE, Candidate, Sheet, grouped, scored_rows, side_by_side
from flan.scoring.metrics import aggregate

Json = dict[str, Any]
EXPOSURES = ["held-out", "unknown", "held-in"]
CLUSTER_KEYS = ("mode", "exposure", "cluster", "fold", "heading")
_STAGES = [BASE, "sft", "rlhf"]
_RIGHT_OR_WRONG = {"accuracy", "number", "letter", "yes_no", "exact_match"}


@dataclass(frozen=True)
class _Row:
    """One Task in one mode, for every model."""

    labels: Json
    models: dict[str, Headline]


def model_order(records: Sequence[Record]) -> list[str]:
    """A run's stages in order; then other models, those that know nothing of their training first."""
    tuned = {record.model for record in records if record.exposure != "unknown"}
    models = {record.model for record in records}
    return [stage for stage in _STAGES if stage in models] + sorted(models - {*_STAGES}, key=lambda m: (m in tuned, m))


def summarise(sheets: Sequence[Sheet], models: Sequence[str], against: Mapping[str, str]) -> Json:
    modes = sorted({sheet.first.mode for sheet in sheets}, key=_mode_order)
    rows = [_row({m: group[m] for m in models if m in group}, against) for group in side_by_side(sheets)]
    rows.sort(key=lambda row: (modes.index(row.labels["mode"]), EXPOSURES.index(row.labels["exposure"])))
    _add_headings(rows)
    return {
        "models": [model for model in models if any(model in row.models for row in rows)],
        "against": dict(against),
        "modes": modes,
        "profile_thresholds": across_tasks.THRESHOLDS.tolist(),
        "overall": [labels | _overall(group) for labels, group in _split(rows, "mode", "exposure")],
        "clusters": [labels | _mean(group) for labels, group in _split(rows, *CLUSTER_KEYS)],
        "tasks": [_task(row) for row in rows],
        "cells": [_cell(sheet, template) for sheet in sheets for template in sheet.templates],
    }


def _add_headings(rows: Sequence[_Row]) -> None:
    """A cluster's name, with the fold's where several folds scored it."""
    for cluster, group in grouped((row.labels for row in rows), lambda labels: labels["cluster"]).items():
        several = len({labels["fold"] for labels in group} - {""}) > 1
        for labels in group:
            labels["heading"] = f"{cluster} (fold {labels['fold']})" if several and labels["fold"] else cluster


def _mode_order(mode: str) -> tuple[int, str]:
    known = get_args(Mode)
    return known.index(mode) if mode in known else len(known), mode


def _split(rows: Sequence[_Row], *keys: str) -> list[tuple[Json, list[_Row]]]:
    groups = grouped(rows, lambda row: tuple(row.labels[key] for key in keys))
    return [(dict(zip(keys, values, strict=True)), group) for values, group in groups.items()]


def _cell(sheet: Sheet, template: str) -> Json:
    records, own = sheet.templates[template], sheet.own([template])
    seeds = [seed.score for seed in sheet.by_seed(own)]
    return {
        **{key: getattr(records[0], key) for key in ("model", "cluster", "task", "template", "mode", "metric")},
        **asdict(estimate([sheet.resample(sheet.table(own))])),
        **{key: getattr(records[0], key) for key in ("kind", "exposure", "generated")},
        "fold": sheet.fold,
        "rule": own[0][1],
        "rules": {rule: _score(sheet, (name, rule)) for name, rule in sheet.stats if name == template},
        "seeds": len(seeds),
        "seed_mean": fmean(seeds),
        "seed_worst": min(seeds),
        "records": len(records),
        "shots": fmean(record.shots for record in records),
        "unparsed": sum(record.predictions.get(own_rule(record), "") is None for record in records),
        "cut_off": sum(record.cut_off for record in records),
        "truncated": sum(record.truncated for record in records),
    }


def _score(sheet: Sheet, candidate: Candidate) -> float:
    table = sheet.table([candidate])
    stats = table[scored_rows(table), 0]
    return float(aggregate(sheet.first.metric, stats.mean(axis=0), len(stats)))


def _row(sheets: Mapping[str, Sheet], against: Mapping[str, str]) -> _Row:
    widest = max(sheets.values(), key=lambda sheet: max(map(len, sheet.templates.values())))
    # One model that trained on the cluster is enough to keep the Task out of the held-out mean.
    seen = {sheet.first.exposure for model, sheet in sheets.items() if model != BASE or len(sheets) == 1}
    labels = {key: getattr(widest.first, key) for key in ("mode", "cluster", "task", "metric", "generated")}
    labels["exposure"] = next(exposure for exposure in ("held-in", "held-out", "unknown") if exposure in seen)
    labels["fold"] = ", ".join(sorted({sheet.fold for sheet in sheets.values()} - {""}))
    return _Row(labels | guessing_score(widest), headlines(sheets, against))


def guessing_score(sheet: Sheet) -> Json:
    """What an option at random scores, and what always giving the commonest answer of the scored items does."""
    items = list({record.item: record for records in sheet.templates.values() for record in records}.values())
    has_options = all(record.options for record in items)
    commonest = max(Counter(record.label or next(iter(record.answers), "") for record in items).values())
    majority = 100 * commonest / len(items)
    if not has_options:
        return {"chance": None, "majority": majority if sheet.first.metric in _RIGHT_OR_WRONG else None}
    chance = fmean(100 / len(record.options) for record in items)
    # Where each row has its own options, the commonest answer is seldom among them, and one has to guess.
    return {"chance": chance, "majority": max(majority, chance)}


def _task(row: _Row) -> Json:
    summary = row.labels | {"models": _mean([row])["models"]}
    for model, headline in row.models.items():
        template, rule = headline.candidates[0] if len(headline.candidates) == 1 else (None, None)
        summary["models"][model] |= {"fold": headline.sheet.fold, "template": template, "rule": rule}
    return summary


def _mean(rows: Sequence[_Row]) -> Json:
    summary: Json = {
        "tasks": sorted({row.labels["task"] for row in rows}),
        "generated": any(row.labels["generated"] for row in rows),
    }
    for key in ("chance", "majority"):
        values = [row.labels[key] for row in rows]
        summary[key] = None if None in values else float(np.average(values, weights=_weights(rows)))
    models = dict.fromkeys(model for row in rows for model in row.models)
    return summary | {"models": {model: _model_mean(model, rows) for model in models}}


def _weights(rows: Sequence[_Row]) -> list[float]:
    """Clusters weigh the same, and so do the Tasks of a cluster, whatever their sizes."""
    sizes = Counter(row.labels["cluster"] for row in rows)
    return [1 / sizes[row.labels["cluster"]] for row in rows]


def _model_mean(model: str, every_row: Sequence[_Row]) -> Json:
    rows = [row for row in every_row if model in row.models]
    own = [row.models[model] for row in rows]
    return {
        **asdict(estimate([headline.score for headline in own], _weights(rows))),
        "exposure": max((headline.sheet.first.exposure for headline in own), key=EXPOSURES.index),
        "chosen_on_dev": all(headline.on_dev for headline in own),
        "complete": len(rows) == len(every_row),
        "gain": _gain(rows, [headline.gain for headline in own]),
        "instructions": _instructions(model, rows),
    }


def _gain(rows: Sequence[_Row], pairs: Sequence[Paired | None]) -> Json | None:
    paired = [pair for pair in pairs if pair]
    if not paired:
        return None
    weights = _weights([row for row, pair in zip(rows, pairs, strict=True) if pair])
    gain = estimate([pair.after - pair.before for pair in paired], weights)
    return asdict(gain) | {
        "before": float(np.average([pair.before.score for pair in paired], weights=weights)),
        "after": float(np.average([pair.after.score for pair in paired], weights=weights)),
        "verdict": _verdict(gain),
    }


def _verdict(gain: Estimate) -> str:
    return "gain" if gain.low > 0 else "loss" if gain.high < 0 else "unclear"


def _instructions(model: str, every_row: Sequence[_Row]) -> Json | None:
    """The mean over instruction Templates and their spread; for several Tasks, the mean of each figure."""
    means = [mean for row in every_row if (mean := row.models[model].instructions)]
    if not means:
        return None
    rows = [row for row in every_row if row.models[model].instructions]
    spread = np.average([_spread(row.models[model].sheet) for row in rows], axis=0, weights=_weights(rows))
    return {
        **asdict(estimate(means, _weights(rows))),
        **dict(zip(("templates", "std", "median", "iqr"), spread.tolist(), strict=True)),
        "gain": _gain(rows, [row.models[model].instructions_gain for row in rows]),
    }


def _spread(sheet: Sheet) -> list[float]:
    scores = [_score(sheet, candidate) for candidate in sheet.own(instruction_templates(sheet))]
    lower, median, upper = np.percentile(scores, [25, 50, 75])
    return [len(scores), float(np.std(scores)), median, upper - lower]


def _overall(rows: Sequence[_Row]) -> Json:
    summary: Json = {"clusters": sorted({row.labels["cluster"] for row in rows})} | _mean(rows)
    for model, scores in summary["models"].items():
        scores |= _across_tasks([row.models[model] for row in rows if model in row.models])
    return summary


def _across_tasks(own: Sequence[Headline]) -> Json:
    rng = np.random.default_rng(0)
    drawn = across_tasks.stratified([headline.seeds for headline in own], rng)
    improvement = None
    if pairs := [headline.gain for headline in own if headline.gain]:
        before = across_tasks.stratified([pair.before_seeds for pair in pairs], rng)
        after = across_tasks.stratified([pair.after_seeds for pair in pairs], rng)
        improvement = asdict(across_tasks.percentile_interval(across_tasks.improvement(before, after), len(pairs)))
    return {
        "iqm": asdict(across_tasks.percentile_interval(across_tasks.iqm(drawn), len(own))),
        "profile": across_tasks.profile([task[0] for task in drawn]).tolist(),
        "probability_of_improvement": improvement,
    }

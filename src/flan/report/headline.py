"""Each model's headline score on one Task, on equal terms, and its gain on the same items.

An untuned model can lose 30 points by being given an instruction instead of a plain prompt. Comparing on
instructions alone would credit tuning with those points, so each model gets its own dev-best prompt.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from flan.evaluation.records import Record
from flan.evaluation.statistics import Resampled, choose, own_rule
from flan.report.sheets import Candidate, Sheet, scored_rows


@dataclass(frozen=True)
class Paired:
    """Two models on the items that both were scored on, and the same for each exemplar seed."""

    before: Resampled
    after: Resampled
    before_seeds: list[Resampled]
    after_seeds: list[Resampled]


@dataclass(frozen=True)
class Headline:
    sheet: Sheet
    candidates: list[Candidate]  # the dev-best one, or those averaged for want of dev rows
    on_dev: bool
    score: Resampled
    seeds: list[Resampled]
    gain: Paired | None
    instructions: Resampled | None  # the mean over instruction Templates
    instructions_gain: Paired | None


def headlines(sheets: Mapping[str, Sheet], against: Mapping[str, str]) -> dict[str, Headline]:
    """`against` names the model that each one's gain is measured from."""
    best = _dev_best(sheets)
    chosen = best or _shared_templates(sheets)
    results = {}
    for model, sheet in sheets.items():
        gain = instructions_gain = None
        own = instruction_templates(sheet)
        if other := sheets.get(against.get(model, "")):
            gain = _pair(other, chosen[against[model]], sheet, chosen[model])
            if both := [template for template in own if template in other.templates]:
                instructions_gain = _pair(other, other.own(both), sheet, sheet.own(both))
        score, seeds = sheet.resample(sheet.table(chosen[model])), sheet.by_seed(chosen[model])
        instructions = sheet.resample(sheet.table(sheet.own(own))) if own else None
        results[model] = Headline(sheet, chosen[model], bool(best), score, seeds, gain, instructions, instructions_gain)
    return results


def instruction_templates(sheet: Sheet) -> list[str]:
    return [template for template, records in sheet.templates.items() if records[0].kind != "plain"]


def _dev_best(sheets: Mapping[str, Sheet]) -> dict[str, list[Candidate]] | None:
    """Every model chooses from the Candidates that all of them tried on dev rows, or none chooses."""
    tried = [{(record.template, rule) for record in sheet.dev for rule in record.scores} for sheet in sheets.values()]
    shared = set.intersection(*tried)
    if not shared:
        return None
    best = {model: choose(_only(sheet.dev, shared)) for model, sheet in sheets.items()}
    if any(candidate not in sheets[model].stats for model, candidate in best.items()):
        return None
    return {model: [candidate] for model, candidate in best.items()}


def _only(records: Sequence[Record], candidates: set[Candidate]) -> list[Record]:
    kept = []
    for record in records:
        scores = {rule: score for rule, score in record.scores.items() if (record.template, rule) in candidates}
        if len(scores) < len(record.scores):
            record = replace(record, scores=scores, stats=record.stats if own_rule(record) in scores else [])
        kept.append(record)
    return kept


def _shared_templates(sheets: Mapping[str, Sheet]) -> dict[str, list[Candidate]]:
    shared = sorted(set.intersection(*(set(sheet.templates) for sheet in sheets.values())))
    return {model: sheet.own(shared or sheet.templates) for model, sheet in sheets.items()}


def _pair(before: Sheet, old: Sequence[Candidate], after: Sheet, new: Sequence[Candidate]) -> Paired | None:
    old_table, new_table = before.table(old), after.table(new)
    rows = scored_rows(old_table) & scored_rows(new_table)
    if not rows.any():
        return None
    scores = before.resample(old_table, rows), after.resample(new_table, rows)
    return Paired(*scores, before.by_seed(old, rows), after.by_seed(new, rows))

"""Records, sorted into one Sheet per model, Task and mode, with their scores as arrays over the Task's items."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from flan.evaluation.records import Record
from flan.evaluation.statistics import Resampled, own_rule, resample, stats_of
from flan.storage import digest

BASE = "base"
Candidate = tuple[str, str]  # a Template and a scoring rule
T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def grouped(values: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for value in values:
        groups[key(value)].append(value)
    return dict(groups)


@dataclass(frozen=True, eq=False)
class Sheet:
    fold: str
    templates: dict[str, list[Record]]  # eval Records
    dev: list[Record]
    items: dict[str, int]  # item -> row; shared by every Sheet of this Task and mode, which is what pairs them

    @property
    def first(self) -> Record:
        return next(iter(self.templates.values()))[0]

    @cached_property
    def seeds(self) -> list[int]:
        return sorted({record.seed for records in self.templates.values() for record in records})

    @cached_property
    def stats(self) -> dict[Candidate, np.ndarray]:
        """[items, seeds, k] for each Candidate; NaN where there is no Record."""
        arrays = {}
        for template, records in self.templates.items():
            for rule in dict.fromkeys(rule for record in records for rule in record.scores):
                scored = [record for record in records if rule in record.scores]
                values = np.array([stats_of(record, rule) for record in scored])
                array = np.full((len(self.items), len(self.seeds), values.shape[1]), np.nan)
                array[[self.items[r.item] for r in scored], [self.seeds.index(r.seed) for r in scored]] = values
                arrays[template, rule] = array
        return arrays

    def own(self, templates: Iterable[str]) -> list[Candidate]:
        return [(template, own_rule(self.templates[template][0])) for template in templates]

    def table(self, candidates: Sequence[Candidate], seeds: slice = slice(None)) -> np.ndarray:
        """[items, candidates, k], with each item's exemplar seeds averaged."""
        stats = np.stack([self.stats[candidate][:, seeds] for candidate in candidates], axis=1)
        with np.errstate(invalid="ignore"):  # 0 / 0 keeps an absent item NaN
            return np.asarray(np.nansum(stats, axis=2) / (~np.isnan(stats)).sum(axis=2))

    def resample(self, table: np.ndarray, rows: np.ndarray | None = None) -> Resampled:
        """Over the items in the mask `rows`, or all that have a score. Each Task has weights of its own."""
        table = table[scored_rows(table) if rows is None else rows]
        table = table[:, ~np.isnan(table).all(axis=(0, 2))]
        return resample(self.first.metric, table, seed=int(digest(self.first.task), 16))

    def by_seed(self, candidates: Sequence[Candidate], rows: np.ndarray | None = None) -> list[Resampled]:
        tables = [self.table(candidates, slice(index, index + 1)) for index in range(len(self.seeds))]
        masks = [scored_rows(table) & (True if rows is None else rows) for table in tables]
        return [self.resample(table, mask) for table, mask in zip(tables, masks, strict=True) if mask.any()]


def scored_rows(table: np.ndarray) -> np.ndarray:
    return np.asarray(~np.isnan(table).all(axis=(1, 2)))


def make_sheets(records: Iterable[Record]) -> list[Sheet]:
    """In order of cluster and Task. The base model belongs to no fold, however many folds scored it."""
    sheets = []
    by_task = grouped(records, lambda record: (record.cluster, record.task, record.mode))
    for _, group in sorted(by_task.items()):
        items = {item: row for row, item in enumerate(sorted({r.item for r in group if r.split == "eval"}))}
        for (_, fold), own in sorted(grouped(group, lambda r: (r.model, "" if r.model == BASE else r.fold)).items()):
            once = {(r.split, r.template, r.seed, r.item): r for r in own}
            splits = grouped((once[key] for key in sorted(once)), lambda record: record.split)
            if "eval" in splits:
                sheets.append(Sheet(fold, grouped(splits["eval"], lambda r: r.template), splits.get("dev", []), items))
    return sheets


def side_by_side(sheets: Sequence[Sheet]) -> list[dict[str, Sheet]]:
    """The Sheets to compare, by model: one set per Task and mode, or per fold where several folds scored a Task."""
    sets = []
    for group in grouped(sheets, lambda sheet: (sheet.first.task, sheet.first.mode, sheet.first.metric)).values():
        if len({sheet.first.model for sheet in group}) == len(group):
            sets.append(group)
        else:
            folds = sorted({sheet.fold for sheet in group} - {""})
            sets += [[sheet for sheet in group if sheet.fold in ("", fold)] for fold in folds]
    return [{sheet.first.model: sheet for sheet in group} for group in sets]

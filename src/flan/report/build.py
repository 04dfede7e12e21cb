"""results.json and report.html, from what run folders hold. No model and no dataset is needed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from flan.errors import FlanError
from flan.evaluation.records import Record, read_notes, read_records
from flan.report.notes import notes
from flan.report.page import render_page
from flan.report.results import Json, model_order, summarise
from flan.report.run_files import read_config, read_mixtures, read_studies, read_training
from flan.report.sheets import BASE, make_sheets
from flan.storage import write_json, write_text

RESULTS, PAGE = "results.json", "report.html"


@dataclass(frozen=True)
class _Run:
    name: str
    folder: Path
    records: list[Record]
    prefix: str = ""  # tells its models and folds from another run's

    @property
    def models(self) -> list[str]:
        return model_order(self.records)

    def named_records(self) -> list[Record]:
        if not self.prefix:
            return self.records
        return [replace(r, model=self.prefix + r.model, fold="" if r.model == BASE else r.fold) for r in self.records]


def build_report(run_dir: Path | str, output_dir: Path | str | None = None) -> Json:
    """Write a run's report, into the run's folder by default, and return what results.json holds."""
    run_dir = Path(run_dir)
    run = _Run(run_dir.resolve().name, run_dir, _read(run_dir))
    models = run.models
    against = dict.fromkeys(models[1:], models[0]) if models else {}
    return _build([run], against, Path(output_dir or run_dir))


def compare_runs(run_dirs: Sequence[Path | str], output_dir: Path | str) -> Json:
    """Measure each later run's models against their namesakes in the first, or else against its last model."""
    folders = [Path(folder) for folder in run_dirs]
    named = zip(run_names(folders), folders, strict=True)
    runs = [_Run(name, folder, _read(folder), f"{name}/") for name, folder in named]
    if empty := [run.folder for run in runs if not run.records]:
        raise FlanError(*(f"{folder}: has no records to compare. Finish its evaluation first." for folder in empty))
    first, *later = runs
    known = first.models
    against = {
        run.prefix + model: first.prefix + (model if model in known else known[-1])
        for run in later
        for model in run.models
        if model in known or model != BASE
    }
    return _build([first, *(_unpair_changed(run, first) for run in later)], against, Path(output_dir))


def _unpair_changed(run: _Run, first: _Run) -> _Run:
    """An item's id is its place in a split. Where two runs disagree on its answer, they read different data."""
    gold = {(r.task, r.template, r.item): r.label or r.answers for r in first.records}
    changed = {
        r.task for r in run.records if gold.get((r.task, r.template, r.item)) not in (None, r.label or r.answers)
    }
    records = [replace(r, item=run.prefix + r.item) if r.task in changed else r for r in run.records]
    return replace(run, records=records)


def run_names(run_dirs: Sequence[Path]) -> list[str]:
    """
    >>> run_names([Path("runs/a"), Path("runs/b")]), run_names([Path("old/a"), Path("new/a")])
    (['a', 'b'], ['1-a', '2-a'])
    """
    names = [folder.resolve().name for folder in run_dirs]
    return names if len(set(names)) == len(names) else [f"{place}-{name}" for place, name in enumerate(names, 1)]


def _read(run_dir: Path) -> list[Record]:
    if not any((run_dir / name).is_dir() for name in ("records", "folds", "studies")):
        raise FlanError(f"{run_dir}: has no records/, folds/ or studies/. Give the --output_dir of a run or a study.")
    return list(read_records(run_dir))


def _build(runs: Sequence[_Run], against: dict[str, str], output_dir: Path) -> Json:
    sheets = make_sheets(record for run in runs for record in run.named_records())
    models = [run.prefix + model for run in runs for model in run.models]
    results = {"runs": [run.name for run in runs]} | summarise(sheets, models, against)
    results["mixtures"] = {r.prefix + fold: mix for r in runs for fold, mix in read_mixtures(r.folder).items()}
    results["notes"] = notes(results, [note for run in runs for note in read_notes(run.folder)])
    extras = {
        "configs": {run.name: config for run in runs if (config := read_config(run.folder))},
        "training": [log | {"fold": r.prefix + log["fold"]} for r in runs for log in read_training(r.folder)],
        "studies": [study for run in runs for study in read_studies(run.folder)],
    }
    page = render_page(results | extras, sheets)
    try:
        write_json(output_dir / RESULTS, results)
        write_text(output_dir / PAGE, page)
    except OSError as error:
        raise FlanError(f"{output_dir}: cannot be written: {error}. Try `flan report` with --output_dir.") from None
    return {"format": 1} | results

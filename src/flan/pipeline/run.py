"""A whole recipe: mix, tune one model per fold, evaluate and report."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from flan.catalog.catalog import Catalog, catalog_for
from flan.catalog.check import check_tasks
from flan.catalog.tasks import Task
from flan.config.recipe import Recipe
from flan.data.shares import candidates
from flan.engine.backend import holds_weights
from flan.errors import FlanError, collecting, suggest
from flan.evaluation import plan
from flan.evaluation.judge.marking import judge_run
from flan.evaluation.selection import fold_tasks
from flan.messages import say
from flan.models import fingerprint
from flan.pipeline.fold import Fold
from flan.pipeline.processes import find_launch, is_job, job_environments, run_jobs
from flan.pipeline.sizes import sized_runs
from flan.ranks import require_one_process
from flan.report.build import build_report
from flan.runs import layout
from flan.runs.claims import Input
from flan.runs.disk import locked
from flan.runs.layout import CONFIG, WEIGHTS_INPUT
from flan.runs.mixture import read_summary
from flan.runs.run import EVERYTHING, TRAINING, claimed, resume_run


def run_recipe(
    recipe: Recipe,
    output_dir: Path,
    *,
    folds: Sequence[str] = (),
    launch: str | Path | None = None,
    jobs: int = 1,
    overwrite: bool = False,
    reevaluate: bool = False,
) -> dict[str, Any]:
    """Returns what results.json holds. `folds` picks some of the recipe's; the report covers all that have been run."""
    require_one_process("flan run", "Start it without a launcher, and add --launch ddp to run each stage under one.")
    if recipe.sizes:
        for folder, sized in sized_runs(recipe, output_dir).items():
            say(f"{sized.model}: {folder}")
            run_recipe(sized, folder, folds=folds, launch=launch, jobs=jobs, overwrite=overwrite, reevaluate=reevaluate)
        return build_report(output_dir)
    recipe = resume_run(recipe, output_dir, () if overwrite else TRAINING if reevaluate else EVERYTHING)
    catalog, config = catalog_for(recipe), find_launch(launch) if launch else None
    names = _chosen(recipe, folds, overwrite or reevaluate)
    check_recipe(recipe, catalog, names)
    environments = job_environments(min(jobs, len(names))) if jobs > 1 else []
    work = [Fold(repeat, recipe, catalog, output_dir, config) for name in names for repeat in recipe.repeats(name)]
    inputs = {WEIGHTS_INPUT: Input(fingerprint(recipe.model, recipe.revision), recipe.model)}
    with claimed(recipe, output_dir, inputs, overwrite=overwrite, reevaluate=reevaluate):
        for fold in work:  # a row that breaks the last fold's Mixture should show before the first fold trains
            _mix(fold, reevaluate)
        _announce(work)
        if environments:
            command = ["run", output_dir / CONFIG, "--output_dir", output_dir]
            command += ["--launch", config] if config else []
            run_jobs({name: [*command, "--fold", name] for name in names}, environments)
        else:
            for fold in work:
                fold.tune_and_score()
    with locked(output_dir, wait=True):
        judge_run(recipe, output_dir)
        return build_report(output_dir)


def dry_run(recipe: Recipe, output_dir: Path, folds: Sequence[str] = ()) -> str:
    """Each stage's time, memory and disk, as if nothing were finished. Loads no weights and leaves no files."""
    from flan.pipeline.estimate import described, estimate

    if recipe.sizes:
        return "\n".join(dry_run(sized, folder, folds) for folder, sized in sized_runs(recipe, output_dir).items())
    catalog, names = catalog_for(recipe), _chosen(recipe, folds, whole=False)
    check_recipe(recipe, catalog, names)
    return described(estimate(recipe, catalog, names), recipe)


def _announce(work: Sequence[Fold]) -> None:
    """A long run says what it will take. One that resumes has said so, as has the parent of a job."""
    from flan.pipeline.estimate import described, estimate, is_long

    first, recipe = work[0], work[0].recipe
    if is_job() or any((fold.folder / layout.STAGES[0]).exists() for fold in work):
        return
    if is_long(recipe, len(work) * (read_summary(first.mixture) or {}).get("tokens", 0)):
        folds = [fold.name for fold in work if fold.name in recipe.folds]
        say(described(estimate(recipe, first.catalog, folds, first.mixture)[1:], recipe))


def default_folder(source: Path) -> Path:
    """Named for the recipe; a run's own config.yaml resumes that run.

    >>> default_folder(Path("recipes/mine.yaml")).as_posix()
    'runs/mine'
    """
    return source.parent if source.name == CONFIG and layout.fold_folders(source.parent) else Path("runs", source.stem)


def check_recipe(recipe: Recipe, catalog: Catalog, folds: Sequence[str]) -> None:
    """Raise together all the mistakes that show without weights."""
    problems: list[str] = []

    def attempt(check: Callable[..., Any], *arguments: Any) -> Any:
        with collecting(problems):
            return check(*arguments)
        return []

    if not holds_weights(recipe):
        problems.append("eval.server: a run scores the models that it tunes. Score a server with `flan eval`.")
    used: dict[str, Task] = {}
    for fold in folds:
        scored = attempt(fold_tasks, recipe, catalog, fold)
        used |= {task.name: task for task in [*attempt(candidates, recipe, catalog, fold), *scored]}
        if scored:
            attempt(plan.check, recipe, catalog, scored)
    attempt(check_tasks, list(used.values()))
    attempt(_check_training, recipe)
    if problems:
        raise FlanError(*dict.fromkeys(problems))


def _mix(fold: Fold, reevaluate: bool) -> None:
    """Which Tasks are scored decides which training rows count as leaks."""
    try:
        fold.mix()
    except FlanError as error:
        if not (reevaluate and read_summary(fold.mixture)):
            raise
        raise FlanError(
            *error.problems[:-1],
            f"--reevaluate: these settings, Templates or scored Tasks give {fold.name} other training rows than it "
            f"was tuned on. Give another --output_dir, or use `flan eval --model {fold.folder / 'sft'}`.",
        ) from None


def _check_training(recipe: Recipe) -> None:
    from flan.training.adapters import check_lora
    from flan.training.arguments import check_train

    check_train(recipe)
    check_lora(recipe)
    if recipe.rlhf:
        from flan.training.rlhf.tune import check_rlhf

        check_rlhf(recipe)


def _chosen(recipe: Recipe, folds: Sequence[str], whole: bool) -> list[str]:
    if unknown := [fold for fold in folds if fold not in recipe.folds]:
        raise FlanError(f'--fold: the recipe does not hold out "{unknown[0]}". {suggest(unknown[0], recipe.folds)}')
    if folds and whole:
        raise FlanError("--overwrite and --reevaluate apply to the whole run. Give them without --fold.")
    return list(dict.fromkeys(folds or recipe.folds))

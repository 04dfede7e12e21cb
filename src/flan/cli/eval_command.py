"""flan eval: score a model, beside the one it was tuned from, and write the report."""

import argparse
import sys
from itertools import count
from pathlib import Path

from flan.cli.flags import Parser
from flan.config.recipe import Recipe
from flan.errors import FlanError
from flan.evaluation.ranks import on_first, rank


def main(argv: list[str]) -> None:
    parser = Parser("eval", sections=["eval"], description="Score a model on Tasks, and write a report.")
    parser.add_argument("--no_base", action="store_true", help="Score a tuned model alone, not beside its base.")
    parser.add_argument("--overwrite", action="store_true", help="Replace another run in --output_dir.")
    parser.add_argument("--fold", help="Add this fold's records to the run in --output_dir, and write no report.")
    parser.add_argument("--name", help="What to call the model in the results.")
    recipe, args = parser.parse_recipe(argv)
    if args.fold is None:
        _alone(recipe, args)
    else:
        _into_run(recipe, args.name, args.fold)


def _alone(recipe: Recipe, args: argparse.Namespace) -> None:
    from flan.catalog.catalog import catalog_for
    from flan.evaluation.evaluate import evaluate
    from flan.evaluation.lineup import lineup, tasks_to_score
    from flan.evaluation.plan import check
    from flan.report.build import build_report
    from flan.report.terminal import print_matrix

    catalog = catalog_for(recipe)
    tasks = tasks_to_score(recipe, catalog)
    check(recipe, catalog, tasks)
    models = lineup(recipe, args.name, with_base=not args.no_base)
    output_dir = on_first(lambda: _claim(recipe, models, args.overwrite))
    for name, each in models.items():
        evaluate(each, catalog, tasks, model=each.model, name=name, fold="", output_dir=output_dir)
    if rank() == 0:
        print_matrix(build_report(output_dir))
        print(f"Report: {output_dir / 'report.html'}")


def _claim(recipe: Recipe, models: dict[str, Recipe], overwrite: bool) -> Path:
    from flan.models import fingerprint
    from flan.pipeline.folder import claim

    local = [] if recipe.eval.server else models.values()
    revisions = {each.model: fingerprint(each.model, each.revision) for each in local}
    if recipe.output_dir:
        claim(recipe, recipe.output_dir, overwrite, revisions)
        return recipe.output_dir
    fresh = next(path for n in count(1) if not (path := Path("runs", f"eval-{n}")).exists())
    fresh.mkdir(parents=True)
    claim(recipe, fresh, revisions=revisions)
    print(f"If this stops early, add --output_dir {fresh} to resume.", file=sys.stderr)
    return fresh


def _into_run(recipe: Recipe, name: str | None, fold: str) -> None:
    """One stage of `flan run`, which has claimed the folder and will write the report."""
    from flan.catalog.catalog import catalog_for
    from flan.evaluation.evaluate import evaluate
    from flan.evaluation.lineup import fold_tasks

    if not (name and recipe.output_dir):
        raise FlanError("flan eval: --fold needs --name and the run's --output_dir.")
    catalog = catalog_for(recipe)
    tasks = fold_tasks(recipe, catalog, fold)
    evaluate(recipe, catalog, tasks, model=recipe.model, name=name, fold=fold, output_dir=recipe.output_dir)

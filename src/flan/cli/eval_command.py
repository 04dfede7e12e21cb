"""flan eval: score a model, beside the one it was tuned from, and write the report."""

import argparse
import sys
from itertools import count
from pathlib import Path

from flan.cli.flags import Parser
from flan.config.loading import load_recipe
from flan.config.recipe import Recipe
from flan.errors import FlanError
from flan.evaluation.ranks import on_first, rank


def main(argv: list[str]) -> None:
    parser = Parser("eval", sections=["eval"], description="Score a model on Tasks, and write a report.")
    parser.add_argument("--no_base", action="store_true", help="Score a tuned model alone, not beside its base.")
    parser.add_argument("--overwrite", action="store_true", help="Replace another run in --output_dir.")
    parser.add_argument("--fold", help="Score this fold into a shared --output_dir; `flan report` joins the folds.")
    parser.add_argument("--name", help="What to call the model in the results.")
    recipe, args = parser.parse_recipe(argv)
    if args.fold is None:
        _alone(recipe, args)
    elif args.overwrite:
        parser.error("--overwrite would remove the other folds, so it cannot go with --fold")
    else:
        _one_fold(recipe, args)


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
        if (recipe.output_dir / "folds").exists():  # --overwrite would delete them
            raise FlanError(f"{recipe.output_dir} holds the tuned models of a `flan run`. Give another --output_dir.")
        claim(recipe, recipe.output_dir, overwrite, revisions)
        return recipe.output_dir
    fresh = next(path for n in count(1) if not (path := Path("runs", f"eval-{n}")).exists())
    fresh.mkdir(parents=True)
    claim(recipe, fresh, revisions=revisions)
    print(f"If this stops early, add --output_dir {fresh} to resume.", file=sys.stderr)
    return fresh


def _one_fold(recipe: Recipe, args: argparse.Namespace) -> None:
    """One of several jobs that share a run folder. They agree on every setting but the model."""
    from flan.catalog.catalog import catalog_for
    from flan.evaluation.evaluate import evaluate
    from flan.evaluation.lineup import fold_tasks, lineup
    from flan.evaluation.plan import check
    from flan.pipeline.folder import CONFIG, claim

    if not (run_dir := recipe.output_dir):
        raise FlanError("flan eval: --fold needs the --output_dir that the folds share.")
    catalog = catalog_for(recipe)
    tasks = fold_tasks(recipe, catalog, args.fold)
    check(recipe, catalog, tasks)
    models = {args.name: recipe} if args.name else lineup(recipe, with_base=not args.no_base)
    shared = load_recipe(run_dir / CONFIG).model if (run_dir / CONFIG).is_file() else recipe.model
    on_first(lambda: claim(recipe.model_copy(update={"model": shared}), run_dir))
    for name, each in models.items():
        evaluate(each, catalog, tasks, model=each.model, name=name, fold=args.fold, output_dir=run_dir)

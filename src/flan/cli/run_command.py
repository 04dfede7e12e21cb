"""flan run: a whole recipe, from rows to the report."""

from pathlib import Path

from flan.cli.flags import Parser
from flan.config.section import comma_list


def main(argv: list[str]) -> None:
    parser = Parser(
        "run",
        sections=["train", "eval", "mixture", "rlhf"],
        usage="flan run RECIPE [flags]",
        description="Take a recipe from its rows to its report. Run it again to resume.",
    )
    parser.add_argument("recipe", nargs="?", help="A recipe's file, or the name of a shipped one, such as quickstart.")
    parser.add_argument("--fold", default="", metavar="A,B", help="Run only these folds, into the shared report.")
    parser.add_argument("--launch", metavar="CONFIG", help="Run each stage under this accelerate config, as zero3.")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="Run N folds at once, sharing out the GPUs.")
    parser.add_argument("--overwrite", action="store_true", help="Delete the run in --output_dir and start afresh.")
    parser.add_argument("--reevaluate", action="store_true", help="Score a run's models again with new eval settings.")
    recipe, args = parser.parse_recipe(argv)
    if not (source := args.recipe or args.config):
        parser.error("give a recipe, as in `flan run quickstart`")
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")

    from flan.pipeline.run import default_folder, run_recipe
    from flan.report.terminal import print_matrix

    output_dir = recipe.output_dir or default_folder(Path(source))
    options = {name: getattr(args, name) for name in ("launch", "jobs", "overwrite", "reevaluate")}
    print_matrix(run_recipe(recipe, output_dir, folds=comma_list(args.fold), **options))
    print(f"Report: {output_dir / 'report.html'}")

"""flan study prompts: real instructions against irrelevant and misleading ones."""

from pathlib import Path

from flan.cli.flags import eval_parser
from flan.config.evaluation import PROMPTS_STUDY


def main(argv: list[str]) -> None:
    description = "Score Tasks under real and unfitting instructions."
    parser = eval_parser("study prompts", description, **PROMPTS_STUDY)
    parser.add_argument("--wordings", type=Path, metavar="DIR", help="Your own wordings, as DIR/GROUP/NAME.jinja.")
    recipe, args = parser.parse_recipe(argv)

    from flan.studies.prompts import WORDINGS, study_prompts
    from flan.studies.results import publish

    output_dir = recipe.output_dir or Path("runs", "prompts")
    options = {"wordings": args.wordings or WORDINGS, "with_base": not args.no_base, "overwrite": args.overwrite}
    publish(output_dir, prompts=study_prompts(recipe, output_dir, **options))

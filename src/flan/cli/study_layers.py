"""flan study layers: a frozen model with its layers skipped, repeated or reordered."""

from pathlib import Path

from flan.cli.flags import eval_parser
from flan.config.evaluation import LAYERS_STUDY
from flan.config.section import comma_list
from flan.studies.layers_orders import VARIANTS


def main(argv: list[str]) -> None:
    description = "Score a model with its layers rearranged."
    parser = eval_parser("study layers", description, **LAYERS_STUDY)
    parser.add_argument("--variants", default=",".join(VARIANTS), metavar="A,B", help="Default: %(default)s.")
    parser.add_argument(
        "--starts",
        type=numbers,
        default=[],
        metavar="A,B",
        help="The last layer before the changed middle, from 0. Default: 1/8, 2/8 and 3/8 of the way up.",
    )
    parser.add_argument("--shuffles", type=int, default=10, metavar="N", help="Random orders to average. Default: 10.")
    parser.add_argument("--loops", type=int, default=3, metavar="N", help="Passes of looped-parallel. Default: 3.")
    recipe, args = parser.parse_recipe(argv)

    from flan.studies.layers import study_layers
    from flan.studies.results import publish

    output_dir = recipe.output_dir or Path("runs", "layers")
    options = {name: getattr(args, name) for name in ("starts", "shuffles", "loops", "overwrite")}
    options |= {"variants": comma_list(args.variants), "with_base": not args.no_base}
    publish(output_dir, **study_layers(recipe, output_dir, **options))


def numbers(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]

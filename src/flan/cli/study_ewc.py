"""flan study ewc: tune on clusters in sequence, and measure what is forgotten."""

from pathlib import Path

from flan.cli.flags import Parser
from flan.config.section import comma_list


def main(argv: list[str]) -> None:
    parser = Parser(
        "study ewc",
        sections=["train", "mixture"],
        description="Tune on clusters in sequence, with and without EWC. Run the same command again to resume.",
    )
    parser.add_argument("--sequence", required=True, metavar="A,B", help="Clusters, in the order to tune on them.")
    parser.add_argument(
        "--lambdas", type=numbers, default="100,10000", metavar="A,B", help="Strengths to try. Default: 100,10000."
    )
    parser.add_argument("--dev_rows", type=int, default=64, help="Dev rows to measure each cluster on. Default: 64.")
    parser.add_argument("--overwrite", action="store_true", help="Replace this sequence's Mixtures and models.")
    recipe, args = parser.parse_recipe(argv)

    from flan.studies.ewc import study_ewc

    output_dir = recipe.output_dir or Path("runs/ewc")
    study_ewc(recipe, comma_list(args.sequence), args.lambdas, output_dir, args.dev_rows, args.overwrite)


def numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]

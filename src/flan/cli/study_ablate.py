"""flan study ablate: one run for each value of a setting."""

from pathlib import Path

from flan.cli.flags import run_parser
from flan.config.loading import load_recipe, merge
from flan.yaml_files import parse_yaml


def main(argv: list[str]) -> None:
    parser = run_parser(
        "study ablate",
        usage="flan study ablate RECIPE (--sweep NAME | --setting KEY --values A,B) [flags]",
        description="Run a recipe once for each value of one setting. Finished runs are reused.",
    )
    parser.add_argument("source", metavar="RECIPE", help="A recipe's file, or the name of a shipped one.")
    parser.add_argument("--sweep", metavar="NAME", help="A file, or clusters, datasets, templates, size or wording.")
    parser.add_argument("--setting", metavar="KEY", help="The recipe key to sweep, as mixture.size.")
    parser.add_argument("--values", metavar="A,B", help="Its values, each in YAML; these replace a sweep's own.")
    flags, args = parser.parse_recipe(argv)
    if args.config or bool(args.sweep) == bool(args.setting) or (args.setting and not args.values):
        parser.error("give one RECIPE, and either --sweep or both --setting and --values")

    from flan.studies.ablate import ablate, load_sweep, make_sweep
    from flan.studies.results import publish

    chosen = load_sweep(args.sweep).model_dump() if args.sweep else {"setting": args.setting}
    values = {"values": parse_yaml(f"[{args.values}]", "--values")} if args.values else {}
    sweep = make_sweep(chosen | values, "flags")
    recipe = load_recipe(args.source, **merge(sweep.fixed, flags.model_dump(exclude_unset=True)))
    output_dir = flags.output_dir or Path("runs", f"{Path(args.source).stem}-ablate")
    publish(output_dir, **ablate(recipe, sweep, output_dir, args.launch, args.jobs))

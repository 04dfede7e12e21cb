"""flan study: questions about why a recipe works. Each study's flags are in study_<name>.py."""

import argparse
import importlib

from flan.cli.flags import Parser
from flan.ranks import require_one_process

STUDIES = {
    "ablate": "sweep one recipe setting, with the rest fixed",
    "prompts": "score real instructions against irrelevant and misleading ones",
    "layers": "skip, repeat and reorder a frozen model's layers",
    "influence": "find the training Examples that helped or hurt a Task",
    "ewc": "tune on clusters in sequence and measure what is forgotten",
}


def main(argv: list[str]) -> None:
    parser = Parser(
        "study",
        keys=[],
        usage="flan study NAME [flags]",
        description="studies:\n" + "\n".join(f"  {name:11}{summary}" for name, summary in STUDIES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("name", choices=STUDIES, metavar="NAME", help=argparse.SUPPRESS)
    name = parser.parse_args(argv[:1] or ["--help"]).name
    require_one_process("flan study", "Start it without a launcher.")
    importlib.import_module(f"flan.cli.study_{name}").main(argv[1:])

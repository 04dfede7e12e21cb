"""flan score: judge outputs made elsewhere, or judge a finished run's outputs again."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from flan.cli.flags import Parser
from flan.config.section import comma_list
from flan.errors import FlanError
from flan.scoring.metrics import METRICS, get_metric


def main(argv: list[str]) -> None:
    args = _parser().parse_args(argv)
    if args.seed < 0:
        raise FlanError("flan score: --seed must be 0 or more.")
    if args.path.is_dir():
        _rescore(args)
    else:
        _score_file(args)


def _parser() -> Parser:
    parser = Parser("score", keys=[], usage="%(prog)s FILE --metric M [flags]\n       %(prog)s RUN_DIR [--metric M]")
    parser.add_argument("path", type=Path, metavar="FILE or RUN_DIR", help="JSON Lines, JSON, CSV, Parquet or xlsx.")
    parser.add_argument("--metric", metavar="M", help=f"{', '.join(METRICS)}, mauve, or your own as file.py:function.")
    parser.add_argument("--json", action="store_true", help="Print the result as JSON.")
    file = parser.add_argument_group("for a file")
    for role, holds in [("output", "the model's text"), ("answer", "text or a list"), ("options", "an optional list")]:
        file.add_argument(f"--{role}_column", default=role, metavar="NAME", help=f"Holds {holds}. Default: {role}.")
    file.add_argument("--rows", action="store_true", help="Print each row's prediction and score, as JSON Lines.")
    file.add_argument("--seed", type=int, default=0, help="For the interval and MAUVE's clusters. Default: 0.")
    file.add_argument(
        "--mauve_model", default="openai-community/gpt2-large", metavar="MODEL", help="Default: %(default)s."
    )
    parser.add_argument_group("for a run").add_argument("--tasks", metavar="A,B", help="Rescore only these Tasks.")
    return parser


def _score_file(args: argparse.Namespace) -> None:
    from flan.evaluation.outputs import Columns, judge_outputs, read_outputs, summarize, summarize_mauve

    _check_file_flags(args)
    outputs = read_outputs(args.path, Columns(args.output_column, args.answer_column, args.options_column))
    if args.metric == "mauve":
        _print(summarize_mauve(outputs, args.mauve_model, args.seed), args.json)
        return
    judgements = judge_outputs(outputs, args.metric, args.path)
    if args.rows:
        for number, each in enumerate(judgements, 1):
            print(json.dumps({"row": number, "prediction": each.prediction, "score": each.score}, ensure_ascii=False))
    else:
        _print(summarize(judgements, args.metric, args.seed), args.json)


def _check_file_flags(args: argparse.Namespace) -> None:
    if not args.path.exists():
        raise FlanError(f"{args.path}: no such file or run folder.")
    if args.tasks:
        raise FlanError(f"{args.path}: is a file, and --tasks chooses among a run's Tasks. Leave it out.")
    if not args.metric:
        raise FlanError(f"{args.path}: needs --metric. Choose from: {', '.join(METRICS)}, mauve.")
    if args.metric != "mauve":
        get_metric(args.metric)
    elif args.rows:
        raise FlanError("MAUVE compares two sets of texts and has no score per row. Leave out --rows.")


def _print(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
        return
    span = "" if result["low"] is None else f" (95% interval {result['low']:.2f} to {result['high']:.2f})"
    print(f"{result['metric']} {result['score']:.2f}{span}, n = {result['n']:,}, {result['unparsed']:,} unparsed")


def _rescore(args: argparse.Namespace) -> None:
    from flan.evaluation.rescore import rescore
    from flan.report.build import build_report
    from flan.report.terminal import print_matrix

    if args.metric == "mauve" or args.rows:
        raise FlanError(f"{args.path}: is a folder, and MAUVE and --rows need a file of outputs.")
    count = rescore(args.path, args.metric, comma_list(args.tasks or ""))
    results = build_report(args.path)
    if args.json:
        print(json.dumps(results))
    else:
        print_matrix(results)
    print(f"Judged {count:,} outputs again. Report: {args.path / 'report.html'}", file=sys.stderr)

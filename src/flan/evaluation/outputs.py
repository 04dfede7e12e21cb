"""Scores a file of outputs that were made elsewhere."""

import ast
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flan.catalog.files import file_kind, read_rows
from flan.errors import FlanError, suggest
from flan.evaluation.statistics import interval
from flan.scoring.judgement import Judgement
from flan.scoring.metrics import get_metric

_SHOWN = 10  # faulty rows named in one message
_GOLD_FORMS = {"number": "a number", "letter": "a letter", "yes_no": "yes or no"}


class Columns(NamedTuple):
    output: str = "output"
    answer: str = "answer"
    options: str = "options"


@dataclass(frozen=True)
class Output:
    text: str
    answers: tuple[str, ...]
    options: tuple[str, ...]


def read_outputs(path: Path, columns: Columns) -> list[Output]:
    rows = read_rows(path, expect=columns)
    if not rows:
        raise FlanError(f'{path}: has no rows. Each needs "{columns.output}" and "{columns.answer}".')
    _check_columns(path, columns, {name for row in rows for name in row})
    is_table = file_kind(path) not in (".json", ".jsonl", ".ndjson", ".parquet")
    outputs, problems = [], []
    for number, row in enumerate(rows, 1):
        try:
            outputs.append(_output(row, columns, is_table))
        except FlanError as error:
            problems.append(f"{path}, row {number}: {error}")
    _refuse(problems)
    return outputs


def judge_outputs(outputs: Sequence[Output], metric: str, path: Path) -> list[Judgement]:
    """A gold answer that would not score as its own output can never be matched, so it is the file's mistake."""
    scorer = get_metric(metric)
    if metric == "accuracy" or metric in _GOLD_FORMS:
        _refuse(
            [
                f'{path}, row {number}: the answer "{each.answers[0][:80]}" is not {_gold_form(metric, each)}. '
                "Correct the row, or choose another --metric."
                for number, each in enumerate(outputs, 1)
                if not _is_reachable(each, metric)
            ]
        )
    return [scorer.judge(each.text, each.answers, each.options) for each in outputs]


def summarize(judgements: Sequence[Judgement], metric: str, seed: int = 0) -> dict[str, Any]:
    """The score with its 95% interval. Unparsed outputs count as wrong."""
    estimate = interval(metric, np.array([each.stats or (each.score,) for each in judgements]), seed)
    return {"metric": metric, **asdict(estimate), "unparsed": sum(each.prediction is None for each in judgements)}


def summarize_mauve(outputs: Sequence[Output], model: str, seed: int = 0) -> dict[str, Any]:
    """Empty outputs have no features, so they are left out and counted as unparsed."""
    from flan.scoring.mauve import mauve

    texts = [each.text for each in outputs if each.text.strip()]
    score = mauve(texts, [answer for each in outputs for answer in each.answers], model, seed)
    counts = {"n": len(outputs), "unparsed": len(outputs) - len(texts)}
    return {"metric": "mauve", "score": score, "low": None, "high": None, **counts, "mauve_model": model}


def _check_columns(path: Path, columns: Columns, found: set[str]) -> None:
    problems = [
        f'{path}: has no column "{name}". {suggest(name, found)} Name it with --{role}_column.'
        for role, name in columns._asdict().items()
        if name not in found and (role, name) != ("options", "options")
    ]
    if columns.output == columns.answer:
        problems.append(f'{path}: "{columns.output}" is given as both output and answer. Name two columns.')
    _refuse(problems)


def _output(row: dict[str, Any], columns: Columns, is_table: bool) -> Output:
    if columns.output not in row:
        raise FlanError(f'has no "{columns.output}". Write "" where the model said nothing.')
    answers = _texts(row.get(columns.answer), columns.answer, is_table)
    if not answers:
        raise FlanError(f'"{columns.answer}" is empty, so the row cannot be scored. Fill it in or remove the row.')
    options = _texts(row.get(columns.options), columns.options, is_table=True)
    if len(options) == 1:
        raise FlanError(f'"{columns.options}" must be a list of two or more, as in ["yes", "no"].')
    return Output(_text(row[columns.output], columns.output), answers, options)


def _texts(value: Any, column: str, is_table: bool) -> tuple[str, ...]:
    """A table's cell cannot hold a list, so one is written there in JSON, or as pandas writes it."""
    if is_table and isinstance(value, str) and value.startswith(('["', "['")):
        value = _parsed_list(value, column)
    texts = (_text(each, column).strip() for each in (value if isinstance(value, list) else [value]))
    return tuple(text for text in texts if text)


def _parsed_list(cell: str, column: str) -> Any:
    try:
        return ast.literal_eval(cell)
    except (ValueError, SyntaxError, RecursionError) as error:
        raise FlanError(f'"{column}" opens a list that cannot be read. Write it as ["a", "b"].') from error


def _text(value: Any, column: str) -> str:
    if isinstance(value, dict | list):
        raise FlanError(f'"{column}" holds {str(value)[:60]} where text is needed.')
    return "" if value is None else str(value)


def _is_reachable(output: Output, metric: str) -> bool:
    if metric == "accuracy" and not output.options:
        return True
    replies = ("yes", "no") if metric == "yes_no" else output.answers
    return any(get_metric(metric).judge(reply, output.answers, output.options).score for reply in replies)


def _gold_form(metric: str, output: Output) -> str:
    return "one of the options" if output.options and metric in ("accuracy", "letter") else _GOLD_FORMS[metric]


def _refuse(problems: list[str]) -> None:
    if len(problems) > _SHOWN:
        problems = [*problems[:_SHOWN], f"... and {len(problems) - _SHOWN:,} more rows."]
    if problems:
        raise FlanError(*problems)

"""The matrix and studies as tables that fit 80 columns."""

from collections.abc import Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from flan.report.results import Json
from flan.report.sheets import grouped
from flan.report.tables import matrix_rows, number, with_interval

_NOTES = 8
_STYLES = {"gain": "green", "loss": "red", "unclear": ""}
_VERBS = {"gain": "is better than", "loss": "is worse than", "unclear": "is not clearly different from"}
_LEGEND = (
    "Scores run from 0 to 100; ± is the wider side of the 95% interval. Gains are paired by item, and * marks one "
    'whose interval excludes 0. "major." is the score of always giving the commonest answer.'
)


def print_matrix(results: Json) -> None:
    console = _console()
    for (mode, exposure), rows in grouped(matrix_rows(results), lambda row: (row["mode"], row["exposure"])).items():
        for reference, models in _column_sets(results, rows):
            title = f"{mode}, {'exposure unknown' if exposure == 'unknown' else exposure}"
            console.print(_matrix(title, rows, reference, models), "")
    if results["cells"]:
        console.print(_LEGEND, style="dim")
    if any(entry["chosen_on_dev"] for row in results["tasks"] for entry in row["models"].values()):
        console.print("Each model has its own dev-best template and scoring rule, plain prompts included.", style="dim")
    for note in results["notes"][:_NOTES]:
        console.print(f"Note: {note}", style="yellow")
    if more := results["notes"][_NOTES:]:
        console.print(f"The report has {len(more)} more.", style="yellow")
    if answers := list(_answers(results)):
        console.print("", "On held-out clusters, with 95% intervals:", *answers, "", sep="\n")


def print_study(study: Json) -> None:
    table = _table(study["title"])
    for name in study["columns"]:
        numeric = any(isinstance(row.get(name), int | float) for row in study["rows"])
        table.add_column(Text(name), justify="right" if numeric else "left", overflow="fold")
    for row in study["rows"]:
        table.add_row(*(Text(_value(row.get(name))) for name in study["columns"]))
    _console().print(table, study.get("note", ""), end="\n\n")


def _value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else str(value)


def _console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)  # names are users' text


def _table(title: str) -> Table:
    return Table(
        title=Text(title, "bold"),
        title_justify="left",
        min_width=len(title),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=(0, 1, 0, 0),
        pad_edge=False,
    )


def _column_sets(results: Json, rows: Sequence[Json]) -> Iterator[tuple[str, list[str]]]:
    """A reference and up to two models measured against it: what fits on a line."""
    present = [model for model in results["models"] if any(model in row["models"] for row in rows)]
    for reference in present:
        models = [model for model in present if results["against"].get(model) == reference]
        if models or results["against"].get(reference) not in present:
            for start in range(0, len(models) or 1, 2):
                yield reference, models[start : start + 2]


def _matrix(title: str, rows: Sequence[Json], reference: str, models: Sequence[str]) -> Table:
    table = _table(title)
    table.add_column("task", overflow="fold")
    for header in ["major.", reference, *(name for model in models for name in (model, "gain"))]:
        table.add_column(Text(header), justify="right", overflow="fold")
    roomy = len(models) < 2 or _console().width >= 100  # else only the gains keep their intervals
    for cluster, group in grouped(rows, lambda row: row.get("heading")).items():
        if cluster:
            table.add_row(Text(cluster))
        for row in group:
            cells = [_label(row), Text(number(row["majority"])), _score(row["models"].get(reference), roomy)]
            for entry in map(row["models"].get, models):
                cells += [_score(entry, roomy), _gain(entry and entry["gain"])]
            table.add_row(*cells, style="" if "task" in row else "bold")
    return table


def _label(row: Json) -> Text:
    if "task" in row:
        return Text.assemble(f"  {row['task']}", (" (generated)" * row["generated"], "dim"))
    return Text("  mean" if "cluster" in row else "mean of clusters")


def _margin(estimate: Json) -> tuple[str, str]:
    margin = max(estimate["high"] - estimate["score"], estimate["score"] - estimate["low"])
    return f"±{margin:.{0 if margin >= 9.95 else 1}f}".rjust(5), "dim"


def _score(entry: Json | None, margin: bool) -> Text:
    if not entry:
        return Text("-")
    caveat = "" if entry["complete"] else "\npartial"
    return Text.assemble(number(entry["score"]), _margin(entry) if margin else "", caveat)


def _gain(gain: Json | None) -> Text:
    if not gain:
        return Text("-")
    mark = " " if gain["verdict"] == "unclear" else "*"
    return Text.assemble((f"{gain['score']:+z.1f}{mark}", _STYLES[gain["verdict"]]), _margin(gain))


def _answers(results: Json) -> Iterator[Text]:
    for row in results["overall"]:
        for model, entry in row["models"].items():
            if row["exposure"] == entry["exposure"] == "held-out" and (gain := entry["gain"]):
                claim = f"{model} {_VERBS[gain['verdict']]} {results['against'][model]}"
                style = _STYLES[gain["verdict"]]
                yield Text.assemble(f"  {row['mode']}: ", (claim, style), f": {with_interval(gain, '+')}")

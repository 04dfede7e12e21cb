"""What a reader must know before trusting the matrix."""

from collections.abc import Iterable, Iterator, Sequence

from flan.report.results import Json
from flan.report.sheets import grouped

_FAULTS = {
    "unparsed": "Replies with no readable answer",
    "cut_off": "Replies cut off at the token limit",
    "truncated": "Prompts shortened to fit",
}


def notes(results: Json, from_evaluation: Sequence[Json]) -> list[str]:
    found = [*_about_scores(results), *_about_mixtures(results["mixtures"]), *_about_replies(results["cells"])]
    found += [(entry["note"], f"{entry['task']} {entry['mode']}") for entry in from_evaluation]
    by_note = grouped(found, lambda pair: pair[0])
    return [f"{note.rstrip('.')}: {_some(where for _, where in pairs)}." for note, pairs in by_note.items()]


def _about_scores(results: Json) -> Iterator[tuple[str, str]]:
    for row in results["tasks"]:
        where = f"{row['task']} {row['mode']}"
        for model, entry in row["models"].items():
            if entry["template"] is None:
                yield "No dev rows for every model, so the score is the mean over templates, plain included", where
            if (other := results["against"].get(model)) is None:
                continue
            if row["exposure"] != entry["exposure"] == "unknown":
                yield f"It is unknown whether {model} trained on tasks like these", row["task"]
            if other in row["models"] and not entry["gain"]:
                yield f"{model} and {other} share no items, so there is no paired gain", where
            elif entry["gain"] and entry["gain"]["n"] < max(entry["n"], row["models"][other]["n"]):
                yield f"{model} and {other} were scored on different items; the gain uses those they share", where


def _about_mixtures(mixtures: Json) -> Iterator[tuple[str, str]]:
    for summary in mixtures.values():
        for family in summary["shared_families"]:
            yield "Template families shared across clusters, so held-out instructions may not be unseen", family


def _about_replies(cells: Sequence[Json]) -> Iterator[tuple[str, str]]:
    for key, note in _FAULTS.items():
        for model, group in grouped(cells, lambda cell: cell["model"]).items():
            if count := sum(cell[key] for cell in group):
                yield note, f"{model} {count:,} of {sum(cell['records'] for cell in group):,}"


def _some(names: Iterable[str], shown: int = 6) -> str:
    """
    >>> _some("abcab", shown=2)
    'a, b and 1 more'
    """
    once = list(dict.fromkeys(names))
    return ", ".join(once[:shown]) + (f" and {len(once) - shown} more" if len(once) > shown else "")

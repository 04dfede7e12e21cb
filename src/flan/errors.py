"""Mistakes a user can fix. The CLI prints these as messages; anything else keeps its traceback."""

import difflib
from collections.abc import Iterable


class FlanError(Exception):
    """One or more problems, each saying where, what and what to do next."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name.

    >>> suggest("hypotesis", ["premise", "hypothesis"])
    'Did you mean "hypothesis"?'
    >>> suggest("x", ["premise", "hypothesis"])
    'Choose from: hypothesis, premise.'
    """
    names = sorted(known)
    if close := difflib.get_close_matches(name, names, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else '.'}"

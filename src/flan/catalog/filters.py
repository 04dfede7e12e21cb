"""Filters that flan adds to Jinja's own."""

import random
import re
from collections.abc import Sequence
from statistics import multimode
from typing import Any

import jinja2
from jinja2.runtime import Context


def regex_replace(text: str, pattern: str, replacement: str) -> str:
    return re.sub(pattern, replacement, text)


@jinja2.pass_context
def choice(context: Context, values: Sequence[Any]) -> Any:
    """An entry drawn at random, the same one whenever this row is rendered."""
    return random.Random(f"{context.get('_row')} {values}").choice(values)


FILTERS = {"regex_replace": regex_replace, "choice": choice, "most_frequent": multimode}

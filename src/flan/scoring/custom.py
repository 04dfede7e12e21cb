"""A user's own metric, named as file.py:function."""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, SupportsFloat

from flan.errors import FlanError, suggest
from flan.storage import digest


def load_scorer(name: str) -> Callable[[str, Sequence[str], Sequence[str]], float | None]:
    """The user's function, checked on every call. It takes (output, answers) and, if it wants them, options."""
    function = _load_function(name)
    wants_options = "options" in inspect.signature(function).parameters

    def score(output: str, answers: Sequence[str], options: Sequence[str]) -> float | None:
        try:
            value = function(output, list(answers), **({"options": list(options)} if wants_options else {}))
        except Exception as error:
            raise FlanError(
                f"{name}: raised {error!r} on the output {output[:80]!r}. "
                "It is called as function(output, answers), with answers a list of text."
            ) from error
        return _checked(value, name)

    return score


def _load_function(name: str) -> Callable[..., Any]:
    file, _, function = name.rpartition(":")
    spec = importlib.util.spec_from_file_location(f"flan_metric_{digest(file)}", file)
    if not Path(file).is_file() or spec is None or spec.loader is None:
        raise FlanError(f"{file}: no such file, so the metric {name} cannot be loaded.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)  # dataclasses look their module up
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise FlanError(f"{file}: cannot be imported: {error!r}") from error
    functions = {key: value for key, value in vars(module).items() if callable(value)}
    if function not in functions:
        raise FlanError(f'{file}: has no function "{function}". {suggest(function, functions)}')
    return functions[function]


def _checked(value: object, name: str) -> float | None:
    if value is None:
        return None
    if type(value).__name__ == "bool":  # numpy's too
        return 100.0 * bool(value)
    if isinstance(value, SupportsFloat) and 0 <= float(value) <= 100:
        return float(value)
    raise FlanError(f"{name}: returned {value!r}. Return a score from 0 to 100, True or False, or None for no answer.")

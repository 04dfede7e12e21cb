"""Defaults, then a recipe file, then flags."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from flan.config.recipe import Recipe
from flan.errors import FlanError, suggest
from flan.storage import BUILTIN, check_format
from flan.yaml_files import read_yaml


def load_recipe(source: str | Path | None = None, **overrides: Any) -> Recipe:
    """A recipe by file, by name or from a run's config.yaml, with nested overrides.

    >>> load_recipe(hold_out=["nli"], train={"lora_r": 4}).train.lora_r
    4
    """
    path = None if source is None else _find(source)
    try:
        return Recipe.model_validate(merge(_read(path) if path else {}, overrides))
    except ValidationError as error:
        problems = []
        for found, problem in zip(error.errors(), explain(error, Recipe, ""), strict=True):
            from_flag = path is None or _holds(overrides, found["loc"])
            problems.append(f"{'flags' if from_flag else path}{problem}")
        raise FlanError(*problems) from None


def revise(recipe: Recipe, **overrides: Any) -> Recipe:
    """A validated copy with some settings changed."""
    return load_recipe(**merge(recipe.model_dump(exclude_unset=True), overrides))


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Sections merge key by key; any other value, a table of shares included, is replaced whole.

    >>> merge({"mixture": {"size": 9, "formats": {"cot": 1}}}, {"mixture": {"formats": {"few-shot": 1}}})
    {'mixture': {'size': 9, 'formats': {'few-shot': 1}}}
    """
    merged = dict(base)
    for key, value in overrides.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if both else value
    return merged


def changes(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> list[str]:
    """What differs between two sets of settings.

    >>> changes({"seed": 0, "train": {"lora_r": 4}}, {"seed": 0, "train": {"lora_r": 8}})
    ['train.lora_r: 4 -> 8']
    """
    found = []
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            found += changes(before, after, f"{prefix}{key}.")
        elif before != after:
            found.append(f"{prefix}{key}: {before} -> {after}")
    return found


def explain(error: ValidationError, model: type[BaseModel], where: str) -> list[str]:
    """Pydantic's findings as messages that name the key and the fix."""
    problems = []
    for found in error.errors():
        location = found["loc"]
        if found["type"] == "extra_forbidden":
            cause = f"unknown key. {_likely_key(model, location)}"
        elif found["type"] == "missing":
            cause = "is required. Add it."
        elif found["type"] == "value_error":
            cause = found["msg"].removeprefix("Value error, ")
        elif found["type"] == "model_type":
            cause = f"should hold `key: value` lines, not {found['input']!r:.80}."
        elif location[-1:] == ("server",):  # a URL may hold credentials
            cause = found["msg"]
        else:
            cause = f"{found['msg']}, not {found['input']!r:.80}."
        problems.append(": ".join([where, ".".join(map(str, location)), cause] if location else [where, cause]))
    return problems


def section_of(annotation: Any) -> type[BaseModel] | None:
    """The model inside an annotation such as `Model | None` or `dict[str, Model]`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(section_of, get_args(annotation))), None)


def _likely_key(model: type[BaseModel], location: tuple[int | str, ...]) -> str:
    for part in location[:-1]:
        if field := model.model_fields.get(str(part)):
            model = section_of(field.annotation) or model
    key = str(location[-1])
    if key.isdigit():
        return "Write numbers without commas."
    for name, field in model.model_fields.items():
        if (inner := section_of(field.annotation)) and key in inner.model_fields:
            return f'It belongs under "{name}:".'
    return suggest(key, model.model_fields)


def _holds(settings: Any, location: tuple[int | str, ...]) -> bool:
    if not location or not isinstance(settings, dict):
        return True
    return location[0] in settings and _holds(settings[location[0]], location[1:])


def _find(source: str | Path) -> Path:
    named = {path.stem: path for root in (BUILTIN, Path()) for path in (root / "recipes").glob("*.yaml")}
    if Path(source).is_file():
        return Path(source)
    if str(source) in named:
        return named[str(source)]
    raise FlanError(f'"{source}" is neither a recipe file nor the name of one. {suggest(Path(source).stem, named)}')


def _read(path: Path) -> dict[str, Any]:
    content = read_yaml(path)
    if not isinstance(content, dict):
        raise FlanError(f"{path}: a recipe holds `key: value` lines, such as `hold_out: [nli]`.")
    check_format(path, int(version) if (version := str(content.pop("format", 1))).isdigit() else version)
    # A section whose lines are all commented out reads as null.
    stored = isinstance(content.get("recipe"), dict)  # a run's config.yaml
    return {key: value for key, value in (content["recipe"] if stored else content).items() if value is not None}

"""A run folder belongs to one recipe, which its config.yaml records."""

import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from flan.config.loading import changes, load_recipe
from flan.config.recipe import Recipe
from flan.errors import FlanError
from flan.storage import write_text

CONFIG = "config.yaml"
_OURS = ("folds", "records", "studies", "results.json", "report.html", CONFIG)
_LIBRARIES = ("flan-pipeline", "torch", "transformers", "peft", "datasets", "accelerate", "trl")
# These say where things are or how fast to work, and change no result.
_FREE = ("output_dir", "hub_mirror", "catalog", "mixture.workers")
_FREE += ("eval.concurrency", "eval.retries", "eval.request_timeout", "eval.api_key_env")


def claim(
    recipe: Recipe, output_dir: Path, overwrite: bool = False, revisions: dict[str, str] | None = None
) -> None:
    """Start a run in an empty folder, or resume the same run. Anything else needs `overwrite`."""
    if output_dir.exists() and not output_dir.is_dir():
        raise FlanError(f"{output_dir} is a file. Give --output_dir a folder.")
    if _is_run(output_dir):
        if not overwrite:
            return _check_same(recipe, output_dir, revisions or {})
        for name in _OURS:
            path = output_dir / name
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    elif taken := [name for name in _OURS if (output_dir / name).exists()]:
        raise FlanError(f"{output_dir} is not a run folder, yet holds {taken[0]}. Give another --output_dir.")
    versions = {name: version(name) for name in _LIBRARIES}
    stored = {"format": 1, "recipe": _settings(recipe), "versions": versions, "revisions": revisions or {}}
    return write_text(output_dir / CONFIG, yaml.safe_dump(stored, sort_keys=False, allow_unicode=True))


def _settings(recipe: Recipe) -> dict[str, Any]:
    return recipe.model_dump(mode="json")


def _stored(output_dir: Path) -> Any:
    return yaml.safe_load((output_dir / CONFIG).read_bytes())


def _is_run(output_dir: Path) -> bool:
    return (output_dir / CONFIG).is_file() and "versions" in (_stored(output_dir) or {})


def _check_same(recipe: Recipe, output_dir: Path, revisions: dict[str, str]) -> None:
    changed = changes(_settings(load_recipe(output_dir / CONFIG)), _settings(recipe))
    before = _stored(output_dir)["revisions"]
    changed = [change for change in changed if change.partition(":")[0] not in _FREE] or [
        f"{name} has changed" for name, now in revisions.items() if before.get(name, now) != now
    ]
    if changed:
        raise FlanError(
            f"{output_dir} holds another run:",
            *(f"  {change}" for change in changed),
            "Give another --output_dir, or --overwrite to replace it.",
        )

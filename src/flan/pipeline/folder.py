"""A run folder belongs to one recipe, which its config.yaml records."""

import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from flan.config.loading import changes, load_recipe
from flan.config.recipe import Recipe
from flan.errors import FlanError
from flan.storage import write_text
from flan.training.stage import binding
from flan.yaml_files import parse_yaml

CONFIG = "config.yaml"
_OURS = ("folds", "records", "studies", "results.json", "report.html", CONFIG)
_WORK = ("records/*", "studies/*", "folds/*/*/checkpoint-*", "folds/*/*/flan.json")  # what would be a loss
_LIBRARIES = ("flan-pipeline", "torch", "transformers", "peft", "datasets", "accelerate", "trl")
# These say where things are or how fast to work, and change no result.
_FREE = {"hub_mirror", "catalog", "mixture.workers"}
_FREE |= {"eval.concurrency", "eval.retries", "eval.request_timeout", "eval.api_key_env", "rlhf.micro_batch_size"}


def claim(
    recipe: Recipe,
    output_dir: Path,
    overwrite: bool = False,
    revisions: dict[str, str] | None = None,
    reevaluate: bool = False,
) -> None:
    """Start a run, or resume the same one. `reevaluate` lets the eval settings differ; `overwrite` starts afresh."""
    if output_dir.exists() and not output_dir.is_dir():
        raise FlanError(f"{output_dir} is a file. Give --output_dir a folder.")
    if _is_run(output_dir):
        changed = [] if overwrite else _differences(recipe, output_dir, revisions or {}, reevaluate)
        if changed and any(any(output_dir.glob(pattern)) for pattern in _WORK):
            raise _refusal(output_dir, changed)
        if changed or overwrite:
            _clear(recipe, output_dir)
    elif taken := [name for name in _OURS if (output_dir / name).exists()]:
        raise FlanError(f"{output_dir} is not a run folder, yet holds {taken[0]}. Give another --output_dir.")
    started = {"versions": {name: version(name) for name in _LIBRARIES}, "revisions": revisions or {}}
    stored = {"format": 1, "recipe": None} | (_stored(output_dir) or started) | {"recipe": _settings(recipe)}
    try:
        write_text(output_dir / CONFIG, yaml.safe_dump(stored, sort_keys=False, allow_unicode=True))
    except OSError as error:
        raise FlanError(f"{output_dir}: cannot be written: {error}. Give another --output_dir.") from None


def _settings(recipe: Recipe) -> dict[str, Any]:
    """As they read back from the file. It names no output_dir, so a copied or moved run belongs to its new folder."""
    return parse_yaml(yaml.safe_dump(recipe.model_dump(mode="json") | {"output_dir": None}, sort_keys=False), CONFIG)


def _deciding(recipe: Recipe) -> dict[str, Any]:
    settings = _settings(recipe)
    return settings | {"train": binding(settings["train"])}


def _stored(output_dir: Path) -> Any:
    try:
        return yaml.safe_load((output_dir / CONFIG).read_bytes())
    except (OSError, yaml.YAMLError):
        return None


def _is_run(output_dir: Path) -> bool:
    stored = _stored(output_dir)
    return isinstance(stored, dict) and {"recipe", "versions", "revisions"} <= set(stored)


def _differences(recipe: Recipe, output_dir: Path, revisions: dict[str, str], reevaluate: bool) -> list[str]:
    changed = changes(_deciding(load_recipe(output_dir / CONFIG)), _deciding(recipe))
    changed = [change for change in changed if change.partition(":")[0] not in _FREE]
    before = _stored(output_dir)["revisions"]
    return [change for change in changed if not (reevaluate and change.startswith("eval."))] + [
        f"{name}: its weights have changed" for name, now in revisions.items() if before.get(name, now) != now
    ]


def _refusal(output_dir: Path, changed: list[str]) -> FlanError:
    fixes = "Give another --output_dir, or --overwrite to replace it."
    if (output_dir / "folds").is_dir() and all(change.startswith("eval.") for change in changed):
        fixes += " `flan run --reevaluate` keeps its tuned models and replaces only their scores."
    return FlanError(f"{output_dir} holds another run:", *(f"  {change}" for change in changed), fixes)


def _clear(recipe: Recipe, output_dir: Path) -> None:
    """Unless the new run reads something from the old, or the old is still running."""
    preferences = [recipe.rlhf.reward_model, recipe.rlhf.data, recipe.rlhf.prompts] if recipe.rlhf else []
    for needed in filter(None, [recipe.model, *recipe.train.ewc_data, *preferences]):
        if any(Path(str(needed)).resolve().is_relative_to((output_dir / name).resolve()) for name in _OURS):
            raise FlanError(
                f"Replacing {output_dir} would delete {needed}, which is needed. Give another --output_dir."
            )
    for lock in output_dir.glob("folds/**/.lock"):
        try:
            FileLock(lock).acquire(timeout=0).lock.release()
        except Timeout:
            raise FlanError(f"Another process is running in {output_dir}. Give another --output_dir.") from None
    for name in _OURS:
        if (output_dir / name).is_dir():
            shutil.rmtree(output_dir / name)
        else:
            (output_dir / name).unlink(missing_ok=True)

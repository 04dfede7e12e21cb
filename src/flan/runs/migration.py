"""Reads what format 1 stored, and verifies it by its own digests. The caller then stores it in format 2."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from flan.config.deciding import completed, deciding, dotted
from flan.config.recipe import Recipe
from flan.config.section import Work
from flan.messages import say
from flan.runs import layout
from flan.runs.checksums import Checksums
from flan.runs.claims import Claim
from flan.runs.layout import BASE_INPUT, DATA_INPUT, FORMAT_INPUT, REWARD_INPUT, WEIGHTS_INPUT
from flan.storage import digest, read_json

_MIXTURE_SETTINGS = """
    size cap rate_max formats options_share plain_share inverted shots weights tasks clusters balance_labels
    max_length leak_check tasks_per_cluster templates_per_task prompt
"""


def run(config: Mapping[str, Any]) -> Claim:
    """It knew weights by their path, and a served model by its name alone."""
    model = config["recipe"]["model"]
    weights = {WEIGHTS_INPUT if path == model else BASE_INPUT: each for path, each in config["revisions"].items()}
    if config["recipe"]["eval"]["server"]:
        weights = {WEIGHTS_INPUT: model}
    hub_id, _, commit = weights.get(WEIGHTS_INPUT, "").partition("@")
    pins = {f"models/{model}@{config['recipe']['revision'] or 'main'}": commit} if commit and hub_id == model else {}
    return Claim(config["recipe"], None, weights, pins)


def stage(stored: Mapping[str, Any], today: Recipe) -> Claim:
    """It had `chat` and `max_length` only as the model resolved them, which is how they are still verified."""
    inputs = {
        WEIGHTS_INPUT: stored["model"],
        FORMAT_INPUT: [stored["chat"], stored["max_length"]],
        DATA_INPUT: stored.get("data"),
        REWARD_INPUT: stored.get("reward_model"),
    }
    recipe = {name: stored.get(name) for name in ("seed", "dtype", "hold_out", "train", "rlhf")}
    return Claim(today.model_dump(include={"model", "revision", "chat", "max_length"}) | recipe, None, inputs)


def unexplained(changes: Mapping[str, str], folder: Path, recipe: Recipe, work: Work, reread: bool) -> dict[str, str]:
    """A stage's changes, less the one that a new rule for reading its rows accounts for. Says which rules are new."""
    explained = {DATA_INPUT} & set(changes) if reread else set()
    if set(changes) - explained:
        return dict(changes)
    finished = (folder / layout.PROVENANCE).is_file()
    outcome = "It stays finished." if finished else "It goes on from its checkpoint under the new rule."
    if explained:
        say(f"{folder}: was started under another rule for shortening and laying out its rows. {outcome}")
    if work == "rlhf" and recipe.rlhf and recipe.rlhf.method == "rloo" and not finished:
        say(f"{folder}: was started when RLOO's reward was not normalised. {outcome}")
    return {}


def checkpoint_files(checkpoint: Path, sharing: str) -> Checksums:
    """It listed none. The Trainer would go on without a missing optimizer or schedule, and say nothing."""
    found = [
        path for pattern in ("*", "global_step*/*", "*_0/*") for path in checkpoint.glob(pattern) if path.is_file()
    ]
    needed = ["trainer_state.json", "optimizer.pt", "scheduler.pt"] if sharing == "one process or DDP" else []
    if needed and not layout.weight_files(checkpoint):
        needed.append("adapter_model.safetensors")
    return dict.fromkeys([*needed, *(path.relative_to(checkpoint).as_posix() for path in found)])


def bases(model: Path, provenance: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """Only the stage knew the weights that it started from; a checkpoint lies inside its stage."""
    for stage in (model / layout.STAGE, model.parent / layout.STAGE):
        if stage.is_file() and "model" in (stored := read_json(stage, 3)):
            weights = {"weights": stored["model"].partition("+")[0]}
            if (model / layout.ADAPTER).is_file():
                return {read_json(model / layout.ADAPTER)["base_model_name_or_path"]: weights}
            return {provenance["base_model"]: weights} if len(provenance["stages"]) == 1 else {}
    return {}


def mixture_changes(
    summary: Mapping[str, Any], recipe: Recipe, fold: str, tokenizer: str, tasks: Iterable[tuple[Any, list[Any]]]
) -> list[str]:
    """`tasks` holds each Task with its rows. Its Templates were hashed as bytes."""
    first = recipe.mixture.model_dump(include=set(_MIXTURE_SETTINGS.split()))
    today = recipe.model_dump(mode="json", include={"mixture"})
    then = completed({"mixture": {name: today["mixture"][name] for name in first}})
    later_unchanged = all(value == dotted(then)[name] for name, value in deciding(today, ["mixture"]).items())
    contents = [
        digest(task.name, task.cluster, [(each.name, each.path.read_bytes()) for each in task.templates], rows)
        for task, rows in tasks
    ]
    digests = {
        "settings": digest(fold, recipe.seed, first) if later_unchanged else "",
        "tokenizer or length limit": tokenizer,
        "rows or Templates": digest(contents),
    }
    return [name for name in digests if summary.get("inputs", {}).get(name) != digests[name]]

"""A training stage's folder: the settings it belongs to, its checkpoints and what its model remembers."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from flan.config.loading import changes
from flan.config.released import with_later_defaults
from flan.errors import FlanError
from flan.models import locate
from flan.provenance import Provenance
from flan.storage import read_json, write_json

SETTINGS = "stage.json"
UNFINISHED = ".unfinished"  # where a checkpoint is while it is being written or deleted
# These change speed, memory or what is logged, never the weights, so a run may be resumed under other values.
_FREE = (
    *(
        "tokens_per_pack",
        "gradient_checkpointing",
        "activation_checkpointing",
        "torch_",
        "use_cpu",
        "deepspeed",
        "fsdp",
    ),
    *("ddp_", "dataloader_", "save_", "eval_", "log", "report_to", "run_name", "project", "disable_tqdm"),
)


def binding(section: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a recipe's section that decide the weights.

    >>> binding({"learning_rate": 0.1, "save_steps": 5})
    {'learning_rate': 0.1}
    """
    return {name: value for name, value in section.items() if not name.startswith(_FREE)}


def claim_stage(folder: Path, settings: dict[str, Any]) -> bool:
    """Tie the folder to `settings` (plain JSON data), and say whether its stage is already finished.

    Settings may change until there is a checkpoint or a model to lose. Only the keys given are compared, so a stage
    can check its recipe first and call again once it has read its data.
    """
    finished = Provenance.load(folder) is not None
    if not (folder / SETTINGS).is_file():
        if folder.exists() and (not folder.is_dir() or any(not path.name.startswith(".") for path in folder.iterdir())):
            raise FlanError(f"{folder}: exists, and is not a training stage's folder. Choose another --output_dir.")
    elif finished or checkpoints(folder):
        stored = with_later_defaults(read_json(folder / SETTINGS), settings)
        if changed := changes({key: stored.get(key) for key in settings}, settings):
            raise FlanError(
                f"{folder}: holds a run with other settings:",
                *(f"  {change}" for change in changed),
                "Restore them to resume it, or choose another --output_dir.",
            )
        return finished
    try:
        with locked(folder):
            write_json(folder / SETTINGS, settings)
    except OSError as error:
        raise FlanError(f"{folder}: cannot be written: {error}. Choose another --output_dir.") from error
    return False


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    try:
        held = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise FlanError(f"{folder}: another process is training here. Wait for it, or stop it.") from None
    with held:
        yield


def checkpoints(folder: Path) -> list[Path]:
    """Oldest first. All are whole: a checkpoint gets its name last and loses it first."""
    steps = {path: path.name.removeprefix("checkpoint-") for path in folder.glob("checkpoint-*")}
    return sorted((path for path, step in steps.items() if step.isdigit()), key=lambda path: int(steps[path]))


def flush(folder: Path) -> None:
    """Get a folder's files onto the disk, so that a power cut cannot leave a name without its content."""
    for path in folder.rglob("*"):
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def discard(old: Iterable[Path]) -> None:
    for checkpoint in old:
        bin_folder = checkpoint.parent / UNFINISHED
        bin_folder.mkdir(exist_ok=True)
        checkpoint.rename(bin_folder / checkpoint.name)
        shutil.rmtree(bin_folder)


def after_stage(
    model: str,
    stage: str,
    *,
    chat: bool,
    tasks: Mapping[str, str],
    held_out: Iterable[str],
    outside_data: bool,
    details: dict[str, Any],
    revision: str | None = None,
) -> Provenance:
    """What `model` will remember after one more stage."""
    before = Provenance.load(model)
    if before is None:  # someone else's adapter was tuned on we know not what
        base = str(Path(model).resolve()) if Path(model).is_dir() else model
        outside = locate(model, revision).adapter is not None
        before = Provenance(base, chat, {}, [], [], outside_data=outside, base_revision=revision)
    seen = {**before.tasks, **tasks}
    repeats = before.stages.count(stage)
    return Provenance(
        base_model=before.base_model,
        base_revision=before.base_revision,
        chat=chat,
        tasks=seen,
        held_out=sorted({*before.held_out, *held_out} - set(seen.values())),
        stages=[*before.stages, stage],
        outside_data=before.outside_data or outside_data,
        details={**before.details, f"{stage}-{repeats + 1}" if repeats else stage: details},
    )

"""A training stage's folder: what it was started from, and its checkpoints."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from flan.config.recipe import Recipe
from flan.config.section import Work
from flan.errors import FlanError
from flan.messages import say
from flan.provenance import Provenance
from flan.runs import migration
from flan.runs.checksums import Checksums, checksums, damage
from flan.runs.claims import FORMAT, Claim, Inputs, refusal
from flan.runs.disk import files_in, locked, publish, scratch, writing
from flan.runs.layout import CHECKPOINT, PROVENANCE, STAGE, UNFINISHED, run_of, weight_files
from flan.storage import read_json, write_json

_STAGE_FORMAT = 3


def has_work(folder: Path) -> bool:
    """Until a stage has something to lose, its settings may change."""
    return (folder / STAGE).is_file() and ((folder / PROVENANCE).is_file() or bool(checkpoints(folder)))


def resume_stage(recipe: Recipe, folder: Path, work: Work) -> Recipe:
    """The recipe, with the defaults that the stage started under."""
    return _stored(folder, recipe).resume(recipe, [work], folder) if has_work(folder) else recipe


def ignores_starts(folder: Path) -> bool:
    """Format 2 stored `examples_per_start` but shuffled in full, so such a stage must end in that order."""
    return has_work(folder) and json.loads((folder / STAGE).read_bytes()).get("format") == 2


def check_stage(folder: Path, recipe: Recipe, work: Work) -> None:
    """What can be refused before the data is read. Afterwards the folder is a stage's."""
    if not has_work(folder):
        _store(folder, Claim.of(recipe, {}))
    elif changes := _stored(folder, recipe).changed_settings(recipe, [work]):
        raise refusal(folder, changes)


def claim_stage(folder: Path, recipe: Recipe, work: Work, inputs: Inputs, reread: bool = False) -> bool:
    """Tie the folder to these settings and inputs, and say whether its stage is already finished.

    `reread` says that the data holds rows which format 1 cut or laid out by another rule.
    """
    claim = Claim.of(recipe, inputs)
    if not has_work(folder):
        _store(folder, claim)
        return False
    stored, finished = _stored(folder, recipe), Provenance.load(folder)
    changes = stored.changed_settings(recipe, [work]) | stored.changed_inputs(inputs)
    if stored.given is None:
        changes = migration.unexplained(changes, folder, recipe, work, reread)
    if changes:
        raise refusal(folder, changes)
    if finished and (problem := finished.damage(folder)):
        raise FlanError(f"{problem} Restore it, or delete {folder / PROVENANCE} to train this stage again.")
    if stored.given is None:
        if finished:
            finished.save(folder)  # with the checksums and the relative path that format 1 lacked
        _store(folder, claim)
    return finished is not None


def _stored(folder: Path, recipe: Recipe) -> Claim:
    stored = read_json(folder / STAGE, _STAGE_FORMAT)
    return Claim(**stored) if "recipe" in stored else migration.stage(stored, recipe)


def _store(folder: Path, claim: Claim) -> None:
    others = [path for path in folder.glob("*") if not path.name.startswith(".")]
    if run_of(folder) and not weight_files(folder):  # a user's notes may have outlived a run that was replaced
        others = []
    if folder.is_file() or (others and not (folder / STAGE).is_file()):
        raise FlanError(f"{folder}: exists, and is not a training stage's folder. Choose another --output_dir.")
    with locked(folder), writing(folder):
        write_json(folder / STAGE, asdict(claim), _STAGE_FORMAT)


def checkpoints(folder: Path) -> list[Path]:
    """Oldest first. A folder that holds only a user's files is none."""
    numbered = [path for path in folder.glob("checkpoint-*") if path.name.removeprefix("checkpoint-").isdigit()]
    ours = [path for path in numbered if (path / CHECKPOINT).exists() or (path / "trainer_state.json").exists()]
    return sorted(ours, key=lambda path: int(path.name.removeprefix("checkpoint-")))


def publish_checkpoint(folder: Path, name: str, layout: str) -> None:
    """From where the ranks wrote it. `layout` says how its optimizer state is shared out among them."""
    written = folder / UNFINISHED / name
    write_json(written / CHECKPOINT, {"layout": layout, "files": checksums(written, files_in(written))}, FORMAT)
    publish(written, folder / name, CHECKPOINT)


def checkpoint_files(checkpoint: Path) -> Checksums:
    stored = read_json(checkpoint / CHECKPOINT, FORMAT)
    return stored.get("files") or migration.checkpoint_files(checkpoint, stored["layout"])


def last_whole_checkpoint(folder: Path, layout: str) -> Path | None:
    """Later ones that are damaged are set aside, not deleted."""
    for checkpoint in reversed(checkpoints(folder)):
        problem = damage(checkpoint, {CHECKPOINT: None}) or damage(checkpoint, checkpoint_files(checkpoint))
        if not problem:
            if (saved := read_json(checkpoint / CHECKPOINT, FORMAT)["layout"]) != layout:
                raise FlanError(f"{checkpoint}: was saved under {saved}, not {layout}. Launch it as before.")
            return checkpoint
        aside = f"damaged-{len(list(folder.glob('damaged-*'))) + 1}-{checkpoint.name}"
        checkpoint.rename(folder / aside)
        say(f"{problem} That checkpoint is set aside as {aside}, and its steps are run again.")
    return None


def written_in(checkpoint: Path) -> list[Path]:
    """The files that training put there."""
    if damage(checkpoint, {CHECKPOINT: None}):
        return [checkpoint / name for name in migration.checkpoint_files(checkpoint, "")]
    return [path for name in [CHECKPOINT, *checkpoint_files(checkpoint)] if (path := checkpoint / name).exists()]


def discard(old: Iterable[Path]) -> None:
    """A checkpoint loses its name first. One in which someone has put a file is kept."""
    for checkpoint in old:
        if set(files_in(checkpoint)) <= set(written_in(checkpoint)):
            with scratch(checkpoint.parent / UNFINISHED) as bin_folder:
                checkpoint.rename(bin_folder / checkpoint.name)

"""Builds a fold's training Mixture: a folder that `datasets.load_dataset` opens."""

import copy
import shutil
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import Any

from filelock import FileLock
from rich.console import Console
from rich.progress import track

from flan.catalog.catalog import Catalog
from flan.config.mixture import MixtureConfig
from flan.config.recipe import Recipe, held_out
from flan.config.released import without_later_defaults
from flan.data import shares
from flan.data.encoding import Encoder
from flan.data.pools import Pool, gather
from flan.data.shards import ShardWriter, Tally
from flan.data.workers import count_workers, in_workers
from flan.errors import FlanError
from flan.storage import digest, read_json, write_json

SUMMARY = "mixture.json"
_DATA, _SCRATCH, _LOCK = "data", ".building", ".lock"  # `load_dataset` reads data/train-* and nothing else
_EXAMPLES_PER_WORKER = 4_000


def build_mixture(
    recipe: Recipe, catalog: Catalog, fold: str, output_dir: Path, encoder: Encoder | None, overwrite: bool = False
) -> dict[str, Any]:
    """Returns the summary. A Mixture already there is kept if its settings, rows, Templates and tokenizer all match."""
    if encoder and recipe.mixture.max_length:
        encoder = copy.copy(encoder)
        encoder.max_length = min(encoder.max_length, recipe.mixture.max_length)
    with _claim(output_dir) as scratch:
        pools, skipped, unchecked = gather(recipe, catalog, fold, scratch)
        inputs = _inputs(recipe, fold, encoder, pools)
        stored = read_summary(output_dir)
        if stored and not overwrite:
            return _unless_stale(stored, inputs, output_dir)
        skipped |= {pool.task.name: "every row was dropped" for pool in pools if not pool.rows}
        tallies = _write(recipe, encoder, [pool for pool in pools if pool.rows], scratch / _DATA)
        summary = {
            "held_out": held_out(fold),
            "excluded": sorted(catalog.excluded(held_out(fold))),
            **_summarize(pools, tallies),
            "tokenizer": encoder.fingerprint if encoder else None,
            "skipped": skipped,
            "unchecked": unchecked,
            "shared_families": _shared_families(catalog, fold, pools),
            "inputs": inputs,
        }
        (output_dir / SUMMARY).unlink(missing_ok=True)
        if (output_dir / _DATA).exists():
            (output_dir / _DATA).rename(scratch / "replaced")
        (scratch / _DATA).rename(output_dir / _DATA)
        write_json(output_dir / SUMMARY, summary)
    return summary


def read_summary(folder: Path) -> dict[str, Any] | None:
    """None unless the folder holds a finished Mixture."""
    return read_json(folder / SUMMARY) if (folder / SUMMARY).is_file() else None


@contextmanager
def _claim(folder: Path) -> Iterator[Path]:
    """Locks a folder that is empty or ours, and lends a scratch folder inside it."""
    ours = (folder / SUMMARY).exists() or (folder / _SCRATCH).exists()
    if folder.is_file() or (not ours and any(path.name != _LOCK for path in folder.glob("*"))):
        raise FlanError(f"{folder}: is in use and holds no Mixture. Choose a new or empty folder for output_dir.")
    if others := sorted(set((folder / _DATA).glob("*")) - set((folder / _DATA).glob("train-*-of-*.parquet"))):
        raise FlanError(f"{others[0]}: is not part of the Mixture. Move it, or choose another output_dir.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FlanError(f"{folder}: cannot be made: {error.strerror}. Choose another output_dir.") from None
    with FileLock(folder / _LOCK):
        scratch = folder / _SCRATCH
        shutil.rmtree(scratch, ignore_errors=True)
        (scratch / _DATA).mkdir(parents=True)
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch)


def _inputs(recipe: Recipe, fold: str, encoder: Encoder | None, pools: list[Pool]) -> dict[str, str]:
    """A hash of each thing that decides the Examples, named as a message would name it."""
    settings = without_later_defaults(recipe.mixture.model_dump(exclude={"workers"}), MixtureConfig)
    return {
        "settings": digest(fold, recipe.seed, settings),
        "tokenizer or length limit": digest(encoder and (encoder.fingerprint, encoder.max_length)),
        "rows or Templates": digest([pool.content for pool in pools]),
    }


def _unless_stale(stored: dict[str, Any], inputs: dict[str, str], folder: Path) -> dict[str, Any]:
    if changed := [name for name in inputs if stored["inputs"].get(name) != inputs[name]]:
        raise FlanError(
            f"{folder}: holds a Mixture built from different {', and different '.join(changed)}. "
            "Choose another output_dir, or pass --overwrite."
        )
    return stored


def _write(recipe: Recipe, encoder: Encoder | None, pools: list[Pool], folder: Path) -> dict[str, Tally]:
    if not pools:
        raise FlanError(
            "No training row is left: each one has no label or duplicates a scored row. "
            "Give each Task separate train and eval rows."
        )
    rates = {pool.task.name: shares.rate(recipe.mixture, pool.task, pool.rows) for pool in pools}
    counts = shares.allocate(recipe.mixture, rates, {pool.task.name for pool in pools if pool.reasoned})
    writer = ShardWriter(recipe, encoder, pools, counts)
    console = Console(stderr=True)
    workers = count_workers(recipe.mixture.workers, recipe.mixture.size // _EXAMPLES_PER_WORKER)
    written = in_workers(writer.write_task, len(pools), workers)
    progress = track(
        written, "Mixing", len(pools), auto_refresh=False, console=console, disable=not console.is_terminal
    )
    tallies = dict(zip(rates, progress, strict=True))
    if not any(tally.formats for tally in tallies.values()):
        reasons = " or ".join(sorted({reason for tally in tallies.values() for reason in tally.dropped}))
        raise FlanError(f"No Example is left: every row was dropped ({reasons}). Raise max_length, or fix Templates.")
    with ThreadPoolExecutor(workers) as threads:  # Arrow works outside the interpreter lock
        list(threads.map(writer.write_shard, range(writer.shards), repeat(folder)))
    return tallies


def _summarize(pools: list[Pool], tallies: dict[str, Tally]) -> dict[str, Any]:
    drawn = {name: tally.formats.total() for name, tally in tallies.items()}
    size = sum(drawn.values())
    dropped = [*(pool.dropped for pool in pools), *(tally.dropped for tally in tallies.values())]
    return {
        "size": size,
        "tokens": sum(tally.tokens for tally in tallies.values()),
        "tasks": {
            task.name: {
                "cluster": task.cluster,
                "generated": task.generated,
                "rows": rows,
                "drawn": drawn[task.name],
                "share": drawn[task.name] / size,
            }
            for task, rows in ((pool.task, pool.rows) for pool in pools if pool.rows)
        },
        "formats": dict(sorted(sum((tally.formats for tally in tallies.values()), Counter()).items())),
        "leaks": [
            {"task": pool.task.name, "scored_task": scored, "rows": rows}
            for pool in pools
            for scored, rows in sorted(pool.leaks.items())
        ],
        "truncated": sum(tally.truncated for tally in tallies.values()),
        "dropped": dict(sum(dropped, Counter())),
    }


def _shared_families(catalog: Catalog, fold: str, pools: list[Pool]) -> list[str]:
    """Template families that a held-out cluster shares with training, so that its instructions are not unseen."""
    unseen = catalog.select(clusters=held_out(fold)) if held_out(fold) else []
    trained = {template.family for pool in pools for template in pool.task.templates}
    return sorted(trained & {template.family for task in unseen for template in task.templates})

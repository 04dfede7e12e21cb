"""Writes a Mixture's Examples as shuffled Parquet shards, holding one shard in memory at a time."""

import random
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from flan.config.mixture import Format
from flan.config.recipe import Recipe
from flan.data.drawing import Drawer
from flan.data.encoding import Encoder
from flan.data.pools import Pool
from flan.data.prompts import Example
from flan.storage import digest

SHARD_ROWS = 10_000
_TEXT = {
    **dict.fromkeys(["prompt", "completion", "task", "cluster", "template", "item", "format"], pa.string()),
    **dict.fromkeys(["answers", "distractors"], pa.list_(pa.string())),
}
_IDS = pa.list_(pa.int32())
_TOKENS = {"prompt_ids": _IDS, "completion_ids": _IDS, "distractor_ids": pa.list_(_IDS)}


@dataclass
class Tally:
    formats: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)
    tokens: int = 0
    truncated: int = 0

    def add(self, name: Format, example: Example) -> None:
        self.formats[name] += 1
        self.tokens += len(example.prompt_ids) + len(example.target_ids)
        self.truncated += example.truncated


@dataclass(frozen=True)
class ShardWriter:
    """Each Task writes a slice for every shard; a shard is then those slices, shuffled."""

    recipe: Recipe
    encoder: Encoder | None
    pools: list[Pool]
    counts: Mapping[str, Mapping[Format, int]]

    @property
    def shards(self) -> int:
        return -(-self.recipe.mixture.size // SHARD_ROWS)

    def write_task(self, index: int) -> Tally:
        pool = self.pools[index]
        counts = self.counts[pool.task.name]
        drawer = Drawer(pool.task, pool.items(), self.recipe.mixture, self.encoder, self.recipe.seed)
        drawn, total, tally = drawer.draw(counts), sum(counts.values()), Tally(dropped=drawer.dropped)
        schema = pa.schema(_TEXT | _TOKENS if self.encoder else _TEXT)
        with pa.ipc.new_file(str(pool.path.with_suffix(".arrow")), schema) as file:
            for shard in range(self.shards):
                rows = []
                for name, example in islice(drawn, len(range(shard, total, self.shards))):
                    if example:
                        tally.add(name, example)
                        rows.append(_row(name, example))
                file.write_batch(pa.RecordBatch.from_pylist(rows, schema))
        return tally

    def write_shard(self, shard: int, folder: Path) -> None:
        slices = []
        for pool in self.pools:
            with pa.OSFile(str(pool.path.with_suffix(".arrow"))) as file:
                slices.append(pa.ipc.open_file(file).get_batch(shard))
        table = pa.Table.from_batches(slices)
        if len(table):
            order = random.Random(digest(self.recipe.seed, shard)).sample(range(len(table)), len(table))
            pq.write_table(table.take(order), folder / f"train-{shard:05}-of-{self.shards:05}.parquet")


def _row(name: Format, example: Example) -> dict[str, Any]:
    """Distractors are the wrong options, where they can follow the same prompt as the target does."""
    wrong = [
        index
        for index, (context, text) in enumerate(example.choice_texts)
        if context == example.prompt and text != example.target and example.options[index] not in example.answers
    ]
    if all(text != example.target for _, text in example.choice_texts):  # an inverted Template's target is no option
        wrong = []
    return {
        "prompt": example.prompt,
        "completion": example.target,
        "task": example.task,
        "cluster": example.cluster,
        "template": example.template,
        "item": example.item,
        "format": name,
        "answers": example.answers,
        "distractors": [example.choice_texts[index][1] for index in wrong],
        "prompt_ids": example.prompt_ids,
        "completion_ids": example.target_ids,
        "distractor_ids": [example.choices[index][1] + example.target_ids[-1:] for index in wrong if example.choices],
    }

"""What is about to be trained on, in words: shares, one marked Example, steps and tokens."""

from collections import Counter

import numpy as np
import pyarrow as pa

from flan.data.encoding import Encoder
from flan.training.sft.corpus import Corpus
from flan.training.sft.steps import Steps

# On a Task of four labels, 15 steps gained nothing and 60 gained 44 points.
FEW_STEPS = 20
_MOST_TASKS = 70  # that are listed; the largest
_TOO_FEW = (
    "So few steps may teach the answers' format and little else. For more, raise num_train_epochs or the Mixture's "
    "size, or lower tokens_per_step."
)


def overview(corpus: Corpus, encoder: Encoder, steps: Steps, count: int, validation: int, notes: Counter[str]) -> str:
    rows = len(np.unique(corpus.groups))
    from_rows = f" from {rows:,} rows" if rows < len(corpus) else ""
    (example,) = corpus.take(steps.rows(0)[:1])
    decode, per_step = encoder.tokenizer.decode, steps.tokens_per_epoch / steps.per_epoch
    return "\n".join(
        [
            f"{len(corpus):,} examples{from_rows}, {validation:,} of them kept out for validation",
            *_shares(corpus),
            *(f"  {number:,} {note}" for note, number in notes.items()),
            "\nOne example; only the tokens between ⟦ and ⟧ carry loss:\n",
            f"{decode(example.prompt)}⟦{decode(example.target)}⟧\n",
            f"{count:,} step{'s' * (count != 1)} of about {per_step:,.0f} tokens: "
            f"{count * per_step:,.0f} tokens in all, "
            f"{corpus.target_lengths.sum() / corpus.lengths.sum():.0%} of them targets",
            *([_TOO_FEW] if count < FEW_STEPS else []),
        ]
    )


def _shares(corpus: Corpus) -> list[str]:
    """Each Task's rows, a conversation being one, and its share of the tokens that carry loss."""
    table = corpus.table.select(["task", "cluster", "group"]).append_column("targets", pa.array(corpus.target_lengths))
    counted = table.group_by(["task", "cluster"]).aggregate([("group", "count_distinct"), ("targets", "sum")])
    counted = counted.sort_by([("group_count_distinct", "descending"), ("task", "ascending")])
    tasks = [(t["group_count_distinct"], t["task"], t["cluster"], t["targets_sum"]) for t in counted.to_pylist()]
    rows, targets = sum(task[0] for task in tasks), corpus.target_lengths.sum()
    tasks, others = tasks[:_MOST_TASKS], tasks[_MOST_TASKS:]
    rest = [f"  and {len(others):,} more Tasks, with {sum(task[0] for task in others):,} rows"] if others else []
    task_width, cluster_width = (max(len(task[n]) for task in tasks) for n in (1, 2))
    return [
        f"  {task:{task_width}}  {cluster:{cluster_width}}  {size:>9,}  {size / rows:6.1%}"
        f"  {own / targets:6.1%} of the targets"
        for size, task, cluster, own in tasks
        if task
    ] + rest

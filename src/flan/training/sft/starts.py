"""Finds Examples that begin alike, with one definition or the same exemplars, so that a step computes that once."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flan.training.sft.corpus import Corpus

_LENGTHS = np.array([32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 2048])  # of the starts that are compared
_FEWEST_ITEMS = 4  # with one start; fewer are one row reworded or drawn again, which should not share a step
_FEWEST_GROUPS = 4  # in a step. With two, the validation loss is clearly worse than under a full shuffle
_LEAST_SAVING = 0.2  # of all tokens, below which a full shuffle is kept


def group_by_start(corpus: Corpus, rows: np.ndarray, size: int, tokens_per_step: int, seed: int) -> np.ndarray:
    """`corpus.groups`, with up to `size` of them joined where `rows` start alike, or as they are if that saves little.

    A conversation goes by its first turn.
    """
    if size == 1:
        return corpus.groups
    groups, first, members = np.unique(corpus.groups[rows], return_index=True, return_inverse=True)
    items = pc.index_in(corpus.table["item"], pc.unique(corpus.table["item"])).to_numpy()[rows[first]]
    starts, shared = _longest_common_starts(_hashes(corpus.table["prompt_ids"])[rows[first]], items)
    order = np.lexsort((np.random.default_rng(seed).permutation(len(groups)), starts))
    order = order[shared[order] > 0]
    _, begins, start, counts = np.unique(starts[order], return_index=True, return_inverse=True, return_counts=True)
    tokens = np.bincount(members, corpus.lengths[rows])
    room = tokens_per_step // _FEWEST_GROUPS
    fitting = np.clip(room * counts // np.bincount(start, tokens[order]), 1, size).astype(int)
    place = (np.arange(len(order)) - begins[start]) % fitting[start]  # in its new group
    if shared[order][place > 0].sum() < _LEAST_SAVING * tokens.sum():
        return corpus.groups
    groups[order] = groups[order[np.arange(len(order)) - place]]
    joined = corpus.groups.copy()
    joined[rows] = groups[members]
    return joined


def _longest_common_starts(hashes: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each prompt's longest start that enough other items have, and its length beyond what all prompts have."""
    starts, lengths, in_all = np.zeros(len(items), np.uint64), np.zeros(len(items), int), 0
    for length, column in zip(_LENGTHS, hashes.T, strict=True):
        present = np.flatnonzero(column)
        distinct, start = np.unique(column[present], return_inverse=True)
        if len(distinct) == 1 and len(present) == len(items):
            in_all = length  # any step shares this much
        span = int(items.max()) + 1
        having = np.bincount(np.unique(start * span + items[present]) // span, minlength=len(distinct))
        common = present[having[start] >= _FEWEST_ITEMS]
        starts[common], lengths[common] = column[common], length
    return starts, lengths - in_all


def _hashes(prompts: pa.ChunkedArray) -> np.ndarray:
    """[prompts, lengths]: a hash of each prompt's first tokens, or 0 where it has fewer."""
    weights = np.random.default_rng(0).integers(2**64, size=_LENGTHS[-1], dtype=np.uint64)
    parts = []
    for chunk in prompts.chunks:
        counts = pc.list_value_length(chunk).to_numpy().astype(np.int64)
        begins = np.cumsum(counts) - counts
        positions = np.minimum(np.arange(counts.sum()) - np.repeat(begins, counts), len(weights) - 1)
        terms = (chunk.flatten().to_numpy().astype(np.uint64) + 1) * weights[positions]
        sums = np.concatenate([np.zeros(1, np.uint64), terms.cumsum()])  # modulo 2**64
        ends = begins[:, None] + np.minimum(_LENGTHS, counts[:, None])
        parts.append((sums[ends] - sums[begins, None]) * (counts[:, None] >= _LENGTHS))
    return np.concatenate(parts)

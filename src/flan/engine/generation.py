"""Writes Drafts to their end: with continuous batching on the forest, or through `model.generate` without it."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import LogitsProcessorList, StoppingCriteriaList

from flan.engine import padded
from flan.engine.allocator import limit_growth
from flan.engine.attention import Layout, run_flat
from flan.engine.cache import Cache
from flan.engine.drafts import Draft, choose
from flan.engine.forest import groves, plant, shared_length

_SHORTEST_TRUNK = 16  # a shorter shared prefix is cheaper to copy into each slot


class Batch:
    """Drafts hold the cache's first slots; one that ends gives its slot to the next at once."""

    def __init__(self, model: Any, layout: Layout, drafts: Sequence[Draft], cache_tokens: int, pack_tokens: int):
        self._model, self._layout, self._pack_tokens, self._device = model, layout, pack_tokens, model.device
        self._waiting = deque(sorted(drafts, key=lambda draft: draft.tokens))
        # Each prompt keeps a token of its own, from which its reply starts. Sorted, the outer two share least.
        prompts = [draft.tokens[: draft.start] for draft in drafts]
        trunk = min(shared_length(min(prompts), max(prompts)), min(map(len, prompts)) - 1)
        trunk = trunk if trunk >= _SHORTEST_TRUNK else 0
        fitting = cache_tokens // (max(draft.longest for draft in drafts) - trunk)
        self._rows = max(1, min(len(drafts), fitting, 128 if self._device.type == "cpu" else 1024))
        self._cache = Cache(trunk, self._rows, self._device)
        self._active: list[Draft] = []

    def write(self) -> None:
        while self._waiting or self._active:
            if self._waiting and len(self._active) < self._rows:
                self._admit()
            else:
                self._step()
            self._retire()
            limit_growth()

    def _admit(self) -> None:
        arrivals = [self._waiting.popleft() for _ in range(min(self._rows - len(self._active), len(self._waiting)))]
        for group in groves([draft.tokens for draft in arrivals], self._pack_tokens):
            drafts = [arrivals[index] for index in group]
            forest, known = plant([draft.tokens for draft in drafts]), self._cache.known
            last, rows = np.unique([path[-1] - known for path in forest.paths], return_inverse=True)
            attend = self._cache.prefill(forest, self._layout, len(self._active))
            logits = self._run(forest.tokens[known:], forest.positions[known:], last, attend)
            self._active += drafts
            for draft in drafts:
                draft.cached = len(draft.tokens)
            _extend(drafts, logits[rows])

    def _step(self) -> None:
        """Feed each Draft one token. That is also how a later Turn's tokens join the cache."""
        drafts = self._active
        positions = [draft.cached for draft in drafts]
        ready = [row for row, draft in enumerate(drafts) if draft.cached + 1 == len(draft.tokens)]
        tokens = [draft.tokens[draft.cached] for draft in drafts]
        logits = self._run(tokens, positions, ready, self._cache.step(positions))
        for draft in drafts:
            draft.cached += 1
        _extend([drafts[row] for row in ready], logits)

    def _retire(self) -> None:
        staying = [row for row, draft in enumerate(self._active) if not draft.done]
        holes = [row for row in range(len(staying)) if self._active[row].done]
        if holes:
            self._cache.move(staying[-len(holes) :], holes)
            for hole, row in zip(holes, staying[-len(holes) :], strict=True):
                self._active[hole] = self._active[row]
        del self._active[len(staying) :]

    def _run(self, tokens: Any, positions: Any, keep: Any, attend: Any) -> Tensor:
        first, second, third = (
            torch.as_tensor(x, dtype=torch.long).to(self._device) for x in (tokens, positions, keep)
        )
        return run_flat(self._model, first, second, third, attend)


def write_padded(model: Any, drafts: Sequence[Draft], tokens: int, end_id: int | None) -> None:
    """One `model.generate` call per batch and Turn."""
    while pending := [draft for draft in drafts if not draft.done]:
        for batch in padded.batches([draft.longest for draft in pending], tokens):
            _write_turn(model, [pending[index] for index in batch], end_id)


def _write_turn(model: Any, drafts: list[Draft], end_id: int | None) -> None:
    seq2seq = model.config.is_encoder_decoder
    prompts = [draft.tokens for draft in drafts]
    if seq2seq:  # an encoder's input has one end token, last, however many Turns it joins
        for draft in drafts:
            del draft.tokens[draft.start :]  # a decoder cannot take up a reply that ran out of memory
        prompts = [[t for t in row if t != end_id] + [end_id] if end_id in row else row for row in prompts]
    turns = [len(draft.replies) for draft in drafts]

    def finished(*_: Any, **__: Any) -> Tensor:
        ended = [len(draft.replies) > turn for draft, turn in zip(drafts, turns, strict=True)]
        return torch.tensor(ended, device=model.device)

    def force(_: Tensor, logits: Tensor) -> Tensor:
        rows = (~finished()).nonzero()[:, 0].tolist()
        forced = torch.zeros_like(logits)
        forced[rows, _extend([drafts[row] for row in rows], logits[rows])] = 1
        return forced

    model.generate(
        **padded.pad(prompts, model.device, left=not seq2seq),
        max_new_tokens=max(draft.turn.max_new_tokens for draft in drafts),
        logits_processor=LogitsProcessorList([force]),
        stopping_criteria=StoppingCriteriaList([finished]),
    )


def _extend(drafts: Sequence[Draft], logits: Tensor) -> list[int]:
    tokens = choose(logits, drafts)
    for draft, token in zip(drafts, tokens, strict=True):
        draft.accept(token)
    return tokens

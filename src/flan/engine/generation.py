"""Writes open replies to their end: with continuous batching on the forest, or through `model.generate` without it."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import LogitsProcessorList, StoppingCriteriaList

from flan.engine import padded
from flan.engine.attention import Kernel, attention_over, run_flat
from flan.engine.cache import Cache
from flan.engine.cpu.allocator import limit_growth
from flan.engine.forest import build_forest, shared_length, split_by_prefix
from flan.engine.lookup import guess
from flan.engine.open_replies import OpenReply, choose

_SHORTEST_TRUNK = 16  # a shorter shared prefix is cheaper to copy into each slot


class Batch:
    """Open replies hold the cache's first slots; one that ends gives its slot to the next at once."""

    def __init__(
        self, model: Any, layout: Kernel, open_replies: Sequence[OpenReply], cache_tokens: int, pack_tokens: int
    ):
        self._model, self._layout, self._pack_tokens, self._device = model, layout, pack_tokens, model.device
        self._waiting = deque(sorted(open_replies, key=lambda open_reply: open_reply.tokens))
        # Each prompt keeps a token of its own, from which its reply starts. Sorted, the outer two share least.
        prompts = [open_reply.tokens[: open_reply.start] for open_reply in open_replies]
        trunk = min(shared_length(min(prompts), max(prompts)), min(map(len, prompts)) - 1)
        trunk = trunk if trunk >= _SHORTEST_TRUNK else 0
        longest = max(open_reply.longest for open_reply in open_replies)
        fitting = cache_tokens // (longest - trunk)
        self._rows = max(1, min(len(open_replies), fitting, 128 if self._device.type == "cpu" else 1024))
        self._cache = Cache(trunk, self._rows, longest, self._device)
        self._active: list[OpenReply] = []

    def write(self) -> None:
        while self._waiting or self._active:
            if self._waiting and len(self._active) < self._rows:
                self._admit()
            elif len(self._active) == 1:
                self._step_alone(self._active[0])
            else:
                self._step()
            self._retire()
            limit_growth()

    def _admit(self) -> None:
        arrivals = [self._waiting.popleft() for _ in range(min(self._rows - len(self._active), len(self._waiting)))]
        for group in split_by_prefix([open_reply.tokens for open_reply in arrivals], self._pack_tokens):
            open_replies = [arrivals[index] for index in group]
            forest, known = build_forest([open_reply.tokens for open_reply in open_replies]), self._cache.known
            last, rows = np.unique([path[-1] - known for path in forest.paths], return_inverse=True)
            attend = self._cache.prefill(
                forest, attention_over(forest, self._layout, self._device, known), len(self._active)
            )
            logits = run_flat(self._model, forest.tokens[known:], forest.positions[known:], last, attend, self._device)
            self._active += open_replies
            for open_reply in open_replies:
                open_reply.cached = len(open_reply.tokens)
            _extend(open_replies, logits[rows])

    def _step(self) -> None:
        """Feed each OpenReply one token. That is also how a later Turn's tokens join the cache."""
        open_replies = self._active
        positions = [open_reply.cached for open_reply in open_replies]
        ready = [row for row, open_reply in enumerate(open_replies) if open_reply.cached + 1 == len(open_reply.tokens)]
        tokens = [open_reply.tokens[open_reply.cached] for open_reply in open_replies]
        logits = run_flat(
            self._model, tokens, positions, ready, self._cache.step(positions, len(positions)), self._device
        )
        for open_reply in open_replies:
            open_reply.cached += 1
        _extend([open_replies[row] for row in ready], logits)

    def _step_alone(self, open_reply: OpenReply) -> None:
        """Also feed a guess at the next tokens. Each is kept only if the model then chooses it, so no reply changes."""
        first, known, turn = open_reply.cached, len(open_reply.tokens), len(open_reply.replies)
        guessed = guess(open_reply.tokens)[: open_reply.room - 1]
        tokens = [*open_reply.tokens[first:], *guessed]
        positions, ready = range(first, first + len(tokens)), range(known - first - 1, len(tokens))
        logits = run_flat(self._model, tokens, positions, ready, self._cache.step(positions, 1), self._device)
        for row, expected in enumerate([*guessed, None]):
            open_reply.cached = known + row
            if _extend([open_reply], logits[row : row + 1]) != [expected] or len(open_reply.replies) > turn:
                return

    def _retire(self) -> None:
        staying = [row for row, open_reply in enumerate(self._active) if not open_reply.done]
        holes = [row for row in range(len(staying)) if self._active[row].done]
        if holes:
            self._cache.slots.move(staying[-len(holes) :], holes)
            for hole, row in zip(holes, staying[-len(holes) :], strict=True):
                self._active[hole] = self._active[row]
        del self._active[len(staying) :]


def write_padded(model: Any, open_replies: Sequence[OpenReply], tokens: int, end_id: int | None) -> None:
    """One `model.generate` call per batch and Turn."""
    while pending := [open_reply for open_reply in open_replies if not open_reply.done]:
        for batch in padded.batches([open_reply.longest for open_reply in pending], tokens):
            _write_turn(model, [pending[index] for index in batch], end_id)


def _write_turn(model: Any, open_replies: list[OpenReply], end_id: int | None) -> None:
    seq2seq = model.config.is_encoder_decoder
    prompts = [open_reply.tokens for open_reply in open_replies]
    if seq2seq:  # an encoder's input has one end token, last, however many Turns it joins
        for open_reply in open_replies:
            del open_reply.tokens[open_reply.start :]  # a decoder cannot take up a reply that ran out of memory
        prompts = [[t for t in row if t != end_id] + [end_id] if end_id in row else row for row in prompts]
    turns = [len(open_reply.replies) for open_reply in open_replies]

    def finished(*_: Any, **__: Any) -> Tensor:
        ended = [len(open_reply.replies) > turn for open_reply, turn in zip(open_replies, turns, strict=True)]
        return torch.tensor(ended, device=model.device)

    def force(_: Tensor, logits: Tensor) -> Tensor:
        rows = (~finished()).nonzero()[:, 0].tolist()
        forced = torch.zeros_like(logits)
        forced[rows, _extend([open_replies[row] for row in rows], logits[rows])] = 1
        return forced

    model.generate(
        **padded.pad(prompts, model.device, left=not seq2seq),
        max_new_tokens=max(open_reply.turn.max_new_tokens for open_reply in open_replies),
        logits_processor=LogitsProcessorList([force]),
        stopping_criteria=StoppingCriteriaList([finished]),
    )


def _extend(open_replies: Sequence[OpenReply], logits: Tensor) -> list[int]:
    tokens = choose(logits, open_replies)
    for open_reply, token in zip(open_replies, tokens, strict=True):
        open_reply.accept(token)
    return tokens

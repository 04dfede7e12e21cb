"""Ranking with an encoder-decoder. A question's options share its encoding, its keys and values, and the first step."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from flan.engine.padded import numbered, pad
from flan.engine.requests import Pair


def shared_logits(model: Any, pairs: Sequence[Pair], device: torch.device) -> tuple[Tensor, Tensor]:
    """Logits [computed positions, vocabulary], and each continuation token's row there."""
    questions = numbered([tuple(pair.context) for pair in pairs])
    batch = pad(list(questions), device)
    start = torch.full((len(questions), 1), model.config.decoder_start_token_id, device=device)
    first = model(**batch, decoder_input_ids=start, use_cache=True)
    name = "cache" if "cache" in first else "past_key_values"  # transformers renamed it after 5.17
    logits, size = [first.logits[:, 0]], len(questions)
    tails = [(questions[tuple(context)], tuple(continuation[:-1])) for context, continuation in pairs]
    alike = defaultdict(list)  # decoding tails of like length together saves padding
    for question, tail in dict.fromkeys(tails):
        if tail:
            alike[(len(tail) - 1).bit_length()].append((question, tail))
    starts: dict[tuple[int, tuple[int, ...]], int] = {}
    for members in alike.values():
        which = torch.tensor([question for question, _ in members], device=device)
        cache = copy.deepcopy(first[name])
        cache.reorder_cache(which)
        later = model(
            encoder_outputs=BaseModelOutput(first.encoder_last_hidden_state[which]),
            attention_mask=batch["attention_mask"][which],
            decoder_input_ids=pad([tail for _, tail in members], device)["input_ids"],
            use_cache=True,
            **{name: cache},
        ).logits
        starts |= {member: size + row * later.shape[1] for row, member in enumerate(members)}
        logits.append(later.flatten(0, 1))
        size += len(logits[-1])
    rows = [row for q, tail in tails for row in (q, *(starts[q, tail] + offset for offset in range(len(tail))))]
    return torch.cat(logits), torch.tensor(rows, device=device)

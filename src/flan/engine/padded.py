"""The plain forward, one padded row per sequence: the forest's reference, and the path for models it does not fit."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from flan.engine.requests import Pair, Tokens


def pad(rows: Sequence[Tokens], device: torch.device, left: bool = False) -> dict[str, Tensor]:
    """Filler is masked by position, so its id does not matter."""
    width = max(map(len, rows))
    filled = [[0] * (width - len(row)) + list(row) if left else list(row) + [0] * (width - len(row)) for row in rows]
    mask = torch.arange(width) < torch.tensor([len(row) for row in rows])[:, None]
    mask = mask.flip(1) if left else mask
    return {"input_ids": torch.tensor(filled, device=device), "attention_mask": mask.long().to(device)}


def batches(lengths: Sequence[int], tokens: int) -> list[list[int]]:
    """Indices in batches of similar length and at most `tokens` padded tokens, longest first.

    >>> batches([2, 9, 3, 2], tokens=9)
    [[1], [2, 0, 3]]
    """
    groups: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if groups and (len(groups[-1]) + 1) * lengths[groups[-1][0]] <= tokens:
            groups[-1].append(index)
        else:
            groups.append([index])
    return groups


def keeps_logits(model: Any) -> bool:
    return "logits_to_keep" in inspect.signature(type(model).forward).parameters


def causal_logits(model: Any, wrapped: Any, pairs: Sequence[Pair], device: torch.device) -> Tensor:
    """One row of logits per continuation token."""
    rows = _numbered([pair.inputs for pair in pairs])
    batch = pad(list(rows), device)
    width = batch["input_ids"].shape[1]
    tail = {"logits_to_keep": width - min(len(pair.context) - 1 for pair in pairs)} if keeps_logits(model) else {}
    logits = wrapped(**batch, **tail, use_cache=False).logits
    skipped = width - logits.shape[1]
    return _pick(logits, pairs, [(rows[pair.inputs], len(pair.context) - 1 - skipped) for pair in pairs])


def seq2seq_logits(model: Any, wrapped: Any, pairs: Sequence[Pair], device: torch.device) -> Tensor:
    if torch.is_grad_enabled() or wrapped is not model:  # a distributed wrapper must see the whole pass, once
        return _decode(wrapped, model.config, pairs, lambda contexts: pad(contexts, device), device)
    # Encode each question once, however many options it has, and decode options of like length together.
    questions = _numbered([tuple(pair.context) for pair in pairs])
    batch = pad(list(questions), device)
    states = model.get_encoder()(**batch).last_hidden_state

    def encoded(contexts: Sequence[Tokens]) -> dict[str, Any]:
        which = torch.tensor([questions[tuple(context)] for context in contexts], device=device)
        return {"encoder_outputs": BaseModelOutput(states[which]), "attention_mask": batch["attention_mask"][which]}

    alike = defaultdict(list)
    for index, pair in enumerate(pairs):
        alike[(len(pair.continuation) - 1).bit_length()].append(index)
    pieces: dict[int, Tensor] = {}
    for members in alike.values():
        chosen = [pairs[index] for index in members]
        logits = _decode(model, model.config, chosen, encoded, device)
        pieces.update(zip(members, logits.split([len(pair.continuation) for pair in chosen]), strict=True))
    return torch.cat([pieces[index] for index in range(len(pairs))])


def _decode(
    model: Any, config: Any, pairs: Sequence[Pair], inputs: Callable[[list[Tokens]], Any], device: torch.device
) -> Tensor:
    asked = [(tuple(context), (config.decoder_start_token_id, *continuation[:-1])) for context, continuation in pairs]
    rows = _numbered(asked)
    written = pad([target for _, target in rows], device)["input_ids"]
    logits = model(**inputs([context for context, _ in rows]), decoder_input_ids=written, use_cache=False).logits
    return _pick(logits, pairs, [(rows[row], 0) for row in asked])


def _numbered(values: Sequence[Any]) -> dict[Any, int]:
    return {value: number for number, value in enumerate(dict.fromkeys(values))}


def _pick(logits: Tensor, pairs: Sequence[Pair], starts: Sequence[tuple[int, int]]) -> Tensor:
    width = logits.shape[1]
    wanted = [
        row * width + first + offset
        for pair, (row, first) in zip(pairs, starts, strict=True)
        for offset in range(len(pair.continuation))
    ]
    return logits.flatten(0, 1).index_select(0, torch.tensor(wanted, device=logits.device))

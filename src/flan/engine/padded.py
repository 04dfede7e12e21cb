"""The plain forward, one padded row per sequence: the forest's reference, and the path for models it does not fit."""

import inspect
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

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
    rows = numbered([pair.inputs for pair in pairs])
    batch = pad(list(rows), device)
    width = batch["input_ids"].shape[1]
    tail = {"logits_to_keep": width - min(len(pair.context) - 1 for pair in pairs)} if keeps_logits(model) else {}
    starts = [(rows[pair.inputs], len(pair.context) - 1 - width) for pair in pairs]
    picked = []

    def pick_first(_: Any, args: Any) -> Any:
        """The head is a model's largest product, and most of a padded batch needs no logits."""
        if len(args) != 1 or args[0].dim() != 3 or len(args[0]) != len(rows):
            return None
        picked.append(True)
        return _pick(args[0], pairs, starts)[None]

    head = model.get_output_embeddings()
    with head.register_forward_pre_hook(pick_first) if head is not None else nullcontext():
        logits = wrapped(**batch, **tail, use_cache=False).logits
    return logits[0] if picked else _pick(logits, pairs, starts)


def seq2seq_logits(model: Any, wrapped: Any, pairs: Sequence[Pair], device: torch.device) -> Tensor:
    start = model.config.decoder_start_token_id
    asked = [(tuple(context), (start, *continuation[:-1])) for context, continuation in pairs]
    rows = numbered(asked)
    written = pad([target for _, target in rows], device)["input_ids"]
    logits = wrapped(**pad([context for context, _ in rows], device), decoder_input_ids=written, use_cache=False).logits
    return _pick(logits, pairs, [(rows[row], 0) for row in asked])


def numbered(values: Sequence[Any]) -> dict[Any, int]:
    return {value: number for number, value in enumerate(dict.fromkeys(values))}


def _pick(logits: Tensor, pairs: Sequence[Pair], starts: Sequence[tuple[int, int]]) -> Tensor:
    """`starts` are a row and a place in it, which counts from its end if negative."""
    width = logits.shape[1]
    wanted = [
        row * width + first % width + offset
        for pair, (row, first) in zip(pairs, starts, strict=True)
        for offset in range(len(pair.continuation))
    ]
    return logits.flatten(0, 1).index_select(0, torch.tensor(wanted, device=logits.device))

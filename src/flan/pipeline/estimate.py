"""What each stage of a run will take on this machine: counted tokens, times what a probe takes for one."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import psutil
import torch

from flan.catalog.catalog import Catalog
from flan.config.recipe import Recipe
from flan.engine.cpu.frozen_weights import TRAINING_BYTES
from flan.engine.devices import free_bytes
from flan.engine.forest import build_forest
from flan.engine.forward import Forward
from flan.engine.loading import default_device, outline, resolve_dtype, weight_bytes
from flan.engine.local import Engine
from flan.engine.lora import speed_up
from flan.engine.probe import fastest, seconds_at_full_depth
from flan.engine.requests import Pair, Request, Turn
from flan.models import load_config
from flan.pipeline import workload
from flan.training.adapters import add_lora
from flan.training.sft.memory import Needs, choose_pack, kept_keys

# Tokens times weights past which a run takes several minutes, and a probe's few seconds are well spent.
_LONG = {"cpu": 2e13, "cuda": 5e16}
_PROBED = {"cpu": 512, "cuda": 8192}  # tokens in a timed pass
_STEPS = 8  # of decoding
_SCORING_BYTES = 6e8  # activations, logits and a cache
_LOADING_SECONDS, _LOADING_RATE = 3, 3e8  # to check a model and warm up; bytes a second read and rearranged
_RECOMPUTING = 1.5  # times as long


@dataclass(frozen=True)
class Cost:
    name: str
    seconds: float
    memory: float
    disk: float
    at_most: bool = False  # replies may stop before their limit


def estimate(recipe: Recipe, catalog: Catalog, folds: Sequence[str], mixture: Path | None = None) -> list[Cost]:
    """For all of `folds`, on one device. The first fold's Mixture stands for the others."""
    device = default_device()
    resident = psutil.Process().memory_info().rss * (device.type != "cuda")
    tuning = workload.tuning(recipe, catalog, folds[0], mixture)
    scorings = [workload.scoring(recipe, catalog, fold) for fold in folds]
    tuned = len(folds) * recipe.train_seeds
    models = 1 + recipe.train_seeds * (1 + bool(recipe.rlhf))
    read, written = models * sum(each.read for each in scorings), models * sum(each.written for each in scorings)
    records = models * sum(each.record_bytes for each in scorings)
    memory, stored, recomputes = _tuning_needs(recipe, tuning)
    training, reading, writing = _seconds_a_token(recipe, tuning, scorings)
    weights = weight_bytes(recipe.model, recipe.revision, recipe.dtype)
    scoring_memory = resident + weights + _copies(recipe, weights) + _SCORING_BYTES
    training *= _RECOMPUTING if recomputes else 1
    loading = _LOADING_SECONDS + weights / _LOADING_RATE
    stages = [
        Cost("mix", tuned * tuning.mixing_seconds, resident, tuned * tuning.mixture_bytes),
        Cost("sft", tuned * (loading + tuning.tokens * training), resident + memory, tuned * stored),
        Cost("score", models * len(folds) * loading + read * reading, scoring_memory, records),
        Cost("write", written * writing, scoring_memory, 0, at_most=True),
    ]
    return [stage for stage in stages if stage.seconds]


def is_long(recipe: Recipe, tokens: int) -> bool:
    """For a run that trains on this many."""
    return bool(tokens * outline(recipe.model, recipe.revision).num_parameters() > _LONG[_kind()])


def described(stages: Sequence[Cost], recipe: Recipe) -> str:
    lines = [
        f"  {stage.name:6}{'up to ' * stage.at_most + _duration(stage.seconds):>16}"
        f"{_size(stage.memory):>10} of memory{_size(stage.disk):>10} of disk"
        for stage in stages
    ]
    least, most = (sum(stage.seconds for stage in stages if whole or not stage.at_most) for whole in (False, True))
    span = " to ".join(dict.fromkeys(map(_duration, (least, most))))
    unknown = ", and the RLHF stage on top" * bool(recipe.rlhf)
    threads = torch.get_num_threads()
    where = "one GPU" if _kind() == "cuda" else f"{threads} CPU thread{'s' * (threads > 1)}"
    return "\n".join([f"{recipe.model} will take about {span} on {where}{unknown}:", *lines])


def _tuning_needs(recipe: Recipe, tuning: workload.Tuning) -> tuple[float, float, bool]:
    """Bytes of memory and of disk, and whether activations are recomputed."""
    train, corpus, dtype = recipe.train, tuning.plan.corpus, resolve_dtype(recipe.dtype)
    with torch.device("meta"):
        model = _tunable(outline(recipe.model, recipe.revision), recipe)
    tuned = 4 * sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    frozen = weight_bytes(recipe.model, recipe.revision, recipe.dtype, train.qlora) if train.lora_r else 0
    device, longest = default_device(), int(corpus.lengths.max())
    needs = Needs.of(model, dtype, corpus.target_lengths.sum() / corpus.lengths.sum(), kept_keys(longest, device))
    pack, recomputes = choose_pack(needs, free_bytes(device) - frozen - tuned, device, longest)
    pack = min(train.tokens_per_pack or pack, train.tokens_per_step)
    activations = pack * (needs.per_token_recomputing if recomputes else needs.per_token)
    copies = min(2 * _copies(recipe, frozen), TRAINING_BYTES)
    return frozen + copies + tuned + needs.fixed + activations, tuned, recomputes


def _copies(recipe: Recipe, weights: int) -> int:
    """What rearranging frozen weights takes."""
    return weights * (_kind() == "cpu" and resolve_dtype(recipe.dtype) != torch.float32)


def _tunable(model: Any, recipe: Recipe) -> Any:
    return add_lora(model, recipe) if recipe.train.lora_r else model


def _seconds_a_token(recipe: Recipe, tuning: workload.Tuning, scorings: Sequence[workload.Scoring]) -> list[float]:
    """To train on, to read and to write."""
    plan, encoder = tuning.plan, tuning.plan.encoder
    examples = [example for step in range(min(plan.count, 16)) for example in plan.corpus.take(plan.steps.rows(step))]
    trained = _first([pair for example in examples for pair in example.pairs])
    asked = _first([pair for each in scorings for pair in each.pairs] or trained)
    prompts = [request.turns[0].tokens for each in scorings for request in each.requests]
    # Short prompts, so that the probe's time goes to the steps.
    openings = [prompt[-4:] for prompt in islice(cycle(prompts), min(len(prompts), _PROBED[_kind()] // 8))]

    def timings(model: Any) -> list[float]:
        model = _tunable(model, recipe)
        speed_up(model)
        forward = Forward(model, encoder.max_length)
        forward.verify()
        training = fastest(lambda: forward(trained).sum().backward()) / _tokens(trained)
        engine = Engine(model, encoder.tokenizer, encoder.max_length)
        engine.freeze()
        engine.end_ids = set()
        reading = fastest(lambda: engine.score(asked)) / _tokens(asked)

        def write(length: int) -> float:
            return fastest(lambda: engine.generate([Request((Turn(each, length),)) for each in openings]))

        return [training, reading, (write(1 + _STEPS) - write(1)) / _STEPS / len(openings) if openings else 0]

    return seconds_at_full_depth(load_config(recipe.model, recipe.revision), resolve_dtype(recipe.dtype), timings)


def _first(pairs: Sequence[Pair]) -> list[Pair]:
    """Enough of them for one timed pass."""
    count = 1
    while count < len(pairs) and _tokens(pairs[:count]) < _PROBED[_kind()]:
        count += 1 + count // 8
    return list(pairs[:count])


def _tokens(pairs: Sequence[Pair]) -> int:
    return len(build_forest([pair.inputs for pair in pairs]))


def _kind() -> str:
    return "cuda" if default_device().type == "cuda" else "cpu"


def _duration(seconds: float) -> str:
    """
    >>> _duration(12.3), _duration(400), _duration(9000)
    ('12 s', '7 min', '2.5 h')
    """
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"

"""LoRA tuning on one real Mixture: our trainer beside TRL's, with packing and no gradient checkpointing.

Both make one pass at a learning rate too small to move the weights, so their mean loss per target token must agree.
Rates leave out the first step.
"""

import json
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from harness import Comparison, Setup, Timing, apart, clock
from made_up import Writer

_RATE, _ROW = 1e-12, 512


def training(setup: Setup, rows: int, shared_starts: bool = False) -> Comparison:
    from flan.config.loading import load_recipe

    cpu = setup.device == "cpu"
    step = 4096 if cpu else 16384
    recipe = load_recipe(
        model=setup.model,
        hub_mirror=setup.hub_mirror,
        max_length=_ROW,
        mixture={"size": setup.rows(rows), "formats": {"zero-shot": 1}, "leak_check": False},
        train={"learning_rate": _RATE, "tokens_per_step": step, "validation_rows": 0, "logging_steps": 1 if cpu else 4},
    )
    folder = Path(tempfile.mkdtemp(dir=setup.scratch))
    ours = apart(_ours, recipe, _data(setup, recipe, folder, shared_starts), folder / "ours")
    loss, examples = ours.output
    # A CPU does best with few tokens a pass, since TRL's attention there is dense over the pass.
    variants = [(tokens, False) for tokens in setup.trl_passes] if cpu else [(step, True)]
    peers = {variant: apart(_trl, setup, examples, step, *variant) for variant in variants}
    (tokens, autocast), peer = max(peers.items(), key=lambda entry: entry[1].tokens / entry[1].seconds)
    settings = f"packing, {tokens} tokens a pass, autocast {'on' if autocast else 'off'}{', Liger' * _liger(setup)}"
    return Comparison(
        ours, peer, settings, f"loss {loss:.3f} and {peer.output:.3f}", abs(loss / peer.output - 1) < 0.01
    )


def _data(setup: Setup, recipe: Any, folder: Path, shared_starts: bool) -> Path:
    from flan.catalog.catalog import catalog_for
    from flan.data.encoding import encoder_for
    from flan.data.mixture import build_mixture

    if not (setup.made_up or shared_starts):
        build_mixture(recipe, catalog_for(recipe), "all", folder / "mixture", encoder_for(recipe))
        return folder / "mixture"
    writer = Writer(setup.model)
    rows = (writer.instructions if shared_starts else writer.mixture)(recipe.mixture.size)
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "rows.jsonl"


def _ours(recipe: Any, data: Path, output_dir: Path) -> Timing:
    """Its output is the mean loss, and the Examples as ids."""
    from flan.data.encoding import encoder_for
    from flan.engine import compiling
    from flan.training.sft import plan_sft, train_sft

    compiling.WORTHWHILE = 0  # on a GPU, as in a job of a few minutes or more
    plan = plan_sft(recipe, encoder_for(recipe), data)
    if plan.count < 2:
        raise ValueError("The first step is not timed, and there is no other. Raise --scale.")
    train_sft(recipe, output_dir, data)
    logs = [entry for entry in map(json.loads, (output_dir / "log.jsonl").open()) if "loss" in entry]
    steps = [plan.corpus.take(plan.steps.rows(step)) for step in range(plan.count)]
    targets = [sum(len(each.target) for each in step) for step in steps]
    weights = np.add.reduceat(targets, [0, *(entry["step"] for entry in logs[:-1])])
    tokens = np.diff([entry["tokens"] for entry in logs])
    seconds = (tokens / [entry["tokens_per_second"] for entry in logs[1:]]).sum()
    loss = np.average([entry["loss"] for entry in logs], weights=weights)
    return Timing(seconds, (loss, [(each.prompt, each.target) for step in steps for each in step]), int(tokens.sum()))


def _flash_attention() -> str:
    """Without the flash-attn package, TRL gets the same kernel from torch, in place of a dense mask over the pass."""
    if find_spec("flash_attn"):
        return "flash_attention_2"
    from torch.nn.attention.varlen import varlen_attn
    from transformers import AttentionInterface
    from transformers.modeling_flash_attention_utils import prepare_fa_kwargs_from_position_ids

    from flan.engine.attention import FEWER_KEY_HEADS

    segments: list[Any] = []

    def attend(module: Any, query: Any, key: Any, value: Any, _mask: Any, position_ids: Any, **_: Any) -> Any:
        if module.layer_idx == 0:
            bounds, longest = prepare_fa_kwargs_from_position_ids(position_ids)
            segments[:] = *bounds, *map(int, longest)
        states = (x.squeeze(0).transpose(0, 1).to(value.dtype) for x in (query, key, value))
        return varlen_attn(*states, *segments, scale=module.scaling, window_size=(-1, 0), **FEWER_KEY_HEADS)[None], None

    AttentionInterface.register("varlen", attend)
    return "varlen"


def _liger(setup: Setup) -> bool:
    return setup.device == "cuda" and find_spec("liger_kernel") is not None


def _trl(setup: Setup, examples: list[Any], step: int, tokens: int, autocast: bool) -> Timing:
    import torch
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback
    from trl import SFTConfig, SFTTrainer

    from flan.engine.cpu.allocator import limit_kernel_caches
    from flan.engine.loading import resolve_dtype

    limit_kernel_caches()  # its packs differ in length too
    rows = [
        {"input_ids": prompt + target, "completion_mask": [0] * len(prompt) + [1] * len(target)}
        for prompt, target in examples
    ]
    dtype = resolve_dtype("auto")
    flash = {"attn_implementation": _flash_attention()} if setup.device == "cuda" else {}
    config = SFTConfig(
        str(setup.scratch / "trl"),
        packing=True,
        max_length=_ROW,
        completion_only_loss=True,
        per_device_train_batch_size=tokens // _ROW,
        gradient_accumulation_steps=step // tokens,
        gradient_checkpointing=False,
        use_liger_kernel=_liger(setup),
        bf16=autocast and dtype == torch.bfloat16,
        use_cpu=setup.device == "cpu",
        learning_rate=_RATE,
        num_train_epochs=1,
        logging_steps=1,
        save_strategy="no",
        disable_tqdm=True,
    )
    ends, read, targets = [], [0], [0]

    class Counting(SFTTrainer):
        def training_step(self, model: Any, inputs: Any, *args: Any) -> Any:
            read[-1] += inputs["input_ids"].numel()
            targets[-1] += (inputs["labels"][..., 1:] != -100).sum()
            return super().training_step(model, inputs, *args)

    class Stopwatch(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            for series, value in ((ends, clock()), (read, 0), (targets, 0)):
                series.append(value)

    trainer = Counting(
        AutoModelForCausalLM.from_pretrained(setup.model, dtype=dtype, **flash),
        config,
        train_dataset=Dataset.from_list(rows),
        processing_class=AutoTokenizer.from_pretrained(setup.model),
        peft_config=LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"),
        callbacks=[Stopwatch()],
    )
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return Timing(ends[-1] - ends[0], np.average(losses, weights=[int(n) for n in targets[:-1]]), sum(read[1:]))

"""The Trainer, fed ready-made packs. It keeps the optimizer, schedule, wrappers and trackers; we do a step's passes."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import pyarrow.compute as pc
import torch
from accelerate.utils.memory import clear_device_cache
from torch import nn
from torch.utils.data import DataLoader

from flan.config.train import TrainConfig
from flan.engine.compiling import compile_layers, is_worthwhile
from flan.engine.devices import free_bytes, is_out_of_memory
from flan.engine.forward import Forward
from flan.engine.requests import Pair
from flan.errors import FlanError
from flan.messages import say
from flan.ranks import summed
from flan.training.resumable import Resumable
from flan.training.sft.corpus import Corpus
from flan.training.sft.memory import Needs, choose_pack, kept_keys
from flan.training.sft.packs import Demonstration, Objective, Pack, split
from flan.training.sft.steps import Steps

# Added once to each step's loss. It gets the unwrapped model, so under ZeRO-3 or FSDP it sees shards.
Penalty = Callable[[nn.Module], torch.Tensor]
# Gives figures to log, from a function that scores Pairs under the model as it stands.
Watcher = Callable[[Callable[[list[Pair]], list[float]]], dict[str, float]]
_CHECKPOINTING = ("activation_checkpointing", "gradient_checkpointing")  # transformers' newer name, and its older


class PackTrainer(Resumable):
    """To the Trainer, a step is one batch and nothing accumulates, whatever the number of packs and ranks."""

    def __init__(
        self,
        model: nn.Module,
        args: Any,
        *,
        tokenizer: Any,
        max_length: int,
        config: TrainConfig,
        corpus: Corpus,
        steps: Steps,
        validation: np.ndarray,
        penalty: Penalty | None = None,
        watcher: Watcher | None = None,
    ) -> None:
        super().__init__(model=model, args=args, processing_class=tokenizer, eval_dataset=validation)
        self.forward = Forward(model, max_length)
        self.config, self.corpus, self.steps, self.penalty = config, corpus, steps, penalty
        self.compiled, self.watcher = False, watcher
        self._recomputes = bool(getattr(args, "activation_checkpointing", False) or args.gradient_checkpointing)
        prompt_lengths = pc.list_value_length(corpus.table["prompt_ids"]).to_numpy()
        self._longest = int((prompt_lengths + corpus.target_lengths).max())

    def get_train_dataloader(self) -> DataLoader:
        """Only counts steps. Through accelerate's loader, ranks would repeat batches to come out even."""
        counter: Any = range(self.steps.per_epoch)
        # With a generator of its own, starting an epoch leaves dropout's random numbers alone.
        return DataLoader(counter, collate_fn=list, generator=torch.Generator())

    def _prepare_for_training(self, *args: Any, **kwargs: Any) -> Any:
        """By now the model is on its device, wrapped, and restored from any checkpoint."""
        prepared = super()._prepare_for_training(*args, **kwargs)
        self.forward.verify(self.model_wrapped)
        if self.forward.path == "padded":
            say(f"Using padded batches: {self.forward.reason}")
        self._fit_memory()
        self.model_wrapped.train()
        if self._should_compile():
            self._compile()
        self._last_log = time.monotonic(), self.state.num_input_tokens_seen
        return prepared

    def _fit_memory(self) -> None:
        """Every rank splits a step alike, so the one with the least free memory decides."""
        args, corpus = self.args, self.corpus
        free = torch.zeros(args.world_size, device=args.device)
        free[args.process_index] = free_bytes(args.device)
        dtype = torch.bfloat16 if args.bf16 or args.fp16 else self.forward.core.dtype  # only its size matters
        target_share = corpus.target_lengths.sum() / corpus.lengths.sum()
        keys, shards = kept_keys(self._longest, args.device), args.world_size if self._is_sharded else 1
        needs = Needs.of(self.forward.core, dtype, target_share, keys, shards)
        tokens, recompute = choose_pack(needs, int(summed(free).min()), args.device, self._longest)
        self.pack_tokens = self.config.tokens_per_pack or tokens
        if recompute and self._start_recomputing():
            say("Recomputing activations, for which the free memory has no room. Steps take about half as long again.")

    def _start_recomputing(self) -> bool:
        """Unless that is already so, or the recipe has a word on it."""
        model = self.forward.core
        decided = any(name in (self.config.model_extra or {}) for name in _CHECKPOINTING)
        if decided or self._recomputes or not model.supports_gradient_checkpointing:
            return False
        next(getattr(model, f"{name}_enable") for name in _CHECKPOINTING if hasattr(model, f"{name}_enable"))()
        self._recomputes = True
        return True

    def _should_compile(self) -> bool:
        """For plain LoRA only: sharding, autocast and checkpointing each wrap a layer's call in their own way."""
        wrapped = self._is_sharded or self.args.bf16 or self.args.fp16 or self._recomputes
        plain = self.config.lora_r and not (wrapped or self.config.qlora or self.args.torch_compile)
        tokens = (self.args.max_steps - self.state.global_step) * self.config.tokens_per_step // self.args.world_size
        return bool(plain) and is_worthwhile(self.forward, tokens)

    def _compile(self) -> None:
        problem = compile_layers(self.forward, self._own_packs(self.corpus.take(self.steps.rows(0)))[0].pairs)
        self.compiled = not problem
        if problem:
            say(f"Running without compiled layers: {problem}")

    def _uncompiled(self, wanted: bool = True) -> AbstractContextManager[Any]:
        return torch.compiler.set_stance("force_eager") if self.compiled and wanted else nullcontext()

    @property
    def _is_sharded(self) -> bool:
        return bool(self.is_deepspeed_enabled or self.is_fsdp_enabled)

    def training_step(self, model: nn.Module, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        rows = self.steps.rows(self.state.global_step)
        examples = self.corpus.take(rows)
        self.state.num_input_tokens_seen += int(self.corpus.lengths[rows].sum())
        while True:
            try:
                with self._uncompiled(self._recomputes):
                    return self._passes(model, examples)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            model.zero_grad()
            clear_device_cache(garbage_collection=True)
            self._use_less_memory()

    def _use_less_memory(self) -> None:
        if self.args.world_size > 1 or self._is_sharded:  # other ranks, or DeepSpeed, hold part of the failed step
            raise FlanError(
                f"Out of memory with {self.pack_tokens:,} tokens in a pack. Run the same command with a lower "
                "--tokens_per_pack, or with --gradient_checkpointing; it resumes."
            )
        if self.pack_tokens > self._longest:
            self.pack_tokens //= 2
            say(f"Out of memory: going on with {self.pack_tokens:,} tokens in a pack.")
        elif self._start_recomputing():
            say("Out of memory: going on with activations recomputed.")
        else:
            raise FlanError(
                f"Out of memory even for one Example, of up to {self._longest:,} tokens. Lower max_length, or use "
                "gradient_checkpointing, qlora or a smaller model."
            )

    def _passes(self, model: nn.Module, examples: Sequence[Demonstration]) -> torch.Tensor:
        objective = Objective.over(examples, self.config.loss_weighting, self.config.ranking_weight)
        packs = self._own_packs(examples)
        total = torch.zeros((), device=self.args.device)
        for number, pack in enumerate(packs, start=1):
            last = number == len(packs)
            with self._accumulating(model, last):
                # Wrappers average over ranks, and our losses should add up.
                loss = objective.loss(pack, self.forward(pack.pairs, model)) * self.args.world_size
                if last and self.penalty:
                    loss = loss + self.penalty(self.model)
                self.accelerator.backward(loss)
            total += loss.detach()
        return total

    def _own_packs(self, examples: Sequence[Demonstration]) -> list[Pack]:
        size, ranks = 1 if self.forward.one_at_a_time else self.pack_tokens, self.args.world_size
        return split(examples, size, ranks, shared=self.forward.path == "forest")[self.args.process_index :: ranks]

    def _accumulating(self, model: nn.Module, last: bool) -> AbstractContextManager[None]:
        self.accelerator.sync_gradients = last  # DeepSpeed takes its optimizer step in the backward call that has this
        # Sharded gradients are reduced after every pack; holding them whole would undo the sharding.
        return nullcontext() if self._is_sharded or last else self.accelerator.no_sync(model)

    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        """Gives the validation loss. What the watcher finds is only logged, so no checkpoint is chosen by it."""
        started = time.monotonic()
        self.model_wrapped.eval()
        with self._uncompiled():  # so few tokens would not repay compiling for a pass without gradients
            metrics = self._validation_losses() if len(self.eval_dataset) else {}
            watched = self.watcher(self._logprobs) if self.watcher else {}
        self.model_wrapped.train()
        self._last_log = self._last_log[0] + time.monotonic() - started, self._last_log[1]  # not training time
        self.log(metrics | watched)
        self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def _validation_losses(self) -> dict[str, float]:
        """Per target token, for each Task and over all."""
        examples = [example._replace(distractors=()) for example in self.corpus.take(self.eval_dataset)]
        tasks = sorted({example.task for example in examples})
        losses, counts = self._sums_by_task(examples, tasks)
        by_task = {f"eval_loss/{task}": loss / n for task, loss, n in zip(tasks, losses, counts, strict=True) if task}
        return {"eval_loss": sum(losses) / sum(counts)} | by_task

    @torch.no_grad()
    def _logprobs(self, pairs: list[Pair]) -> list[float]:
        """Every rank scores them all, since sharded ranks must make the same calls."""
        totals: dict[int, float] = {}
        for batch in self.forward.batches(pairs, self.forward.pack_tokens):
            logprobs = self.forward([pairs[index] for index in batch], self.model_wrapped).cpu()
            parts = logprobs.split([len(pairs[index].continuation) for index in batch])
            totals.update(zip(batch, (float(part.sum()) for part in parts), strict=True))
        return [totals[index] for index in range(len(pairs))]

    @torch.no_grad()
    def _sums_by_task(self, examples: Sequence[Demonstration], tasks: list[str]) -> list[list[float]]:
        sums, place = torch.zeros(2, len(tasks), device=self.args.device), {task: n for n, task in enumerate(tasks)}
        for pack in self._own_packs(examples):
            losses = -self.forward(pack.pairs, self.model_wrapped)
            if not pack.filler:
                owners = torch.tensor([place[e.task] for e in pack.examples for _ in e.target], device=sums.device)
                sums.index_add_(1, owners, torch.stack([losses, torch.ones_like(losses)]))
        return summed(sums).tolist()

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            (then, before), now, tokens = self._last_log, time.monotonic(), self.state.num_input_tokens_seen
            logs |= {"tokens": tokens, "tokens_per_second": (tokens - before) / (now - then)}
            self._last_log = now, tokens
        super().log(logs, start_time)

"""Supervised tuning, from a recipe to a saved model."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from peft import PeftModel

from flan.catalog.added import ADDED
from flan.catalog.catalog import catalog_for
from flan.config.deciding import is_free
from flan.config.recipe import Recipe, held_out
from flan.data.describe import about_added, coverage
from flan.data.encoding import Encoder, encoder_for
from flan.data.mixture import build_mixture
from flan.engine.lora import speed_up
from flan.errors import FlanError
from flan.messages import say
from flan.models import load_config, load_tokenizer, locate, provenance_of
from flan.provenance import Provenance
from flan.ranks import on_first
from flan.runs.claims import Input
from flan.runs.layout import MIXTURE
from flan.runs.mixture import read_summary
from flan.runs.stage import check_stage, claim_stage, has_work, ignores_starts, resume_stage
from flan.training.adapters import check_new_tokens, load_tunable
from flan.training.arguments import build_arguments, check_train, compute_dtype
from flan.training.sft.corpus import Corpus
from flan.training.sft.ewc import ewc_penalty, read_earlier, refuse_sharding
from flan.training.sft.overview import overview
from flan.training.sft.reading import Data, read_corpus
from flan.training.sft.starts import group_by_start
from flan.training.sft.steps import Steps
from flan.training.sft.trainer import PackTrainer, Penalty, Watcher
from flan.training.stage import after_stage, stage_inputs

_DEFAULTS = {"lr_scheduler_type": "cosine", "eval_strategy": "steps", "eval_steps": 0.25}  # four times a run
_WARM_UP = 0.03  # of the steps, rounded down: the first warm-up step has a rate of 0, which a short run cannot spare


@dataclass(frozen=True)
class TrainingPlan:
    """All that is known before weights load."""

    encoder: Encoder
    corpus: Corpus
    validation: np.ndarray
    steps: Steps
    count: int  # of steps in the whole run
    tasks: dict[str, str]  # Task -> cluster; "" stands for a cluster that is not known
    held_out: list[str]
    notes: Counter[str]
    earlier: dict[str, Corpus]  # what EWC protects
    summary: dict[str, Any]  # the Mixture's; empty for other data

    def __str__(self) -> str:
        text = overview(self.corpus, self.encoder, self.steps, self.count, len(self.validation), self.notes)
        absent = coverage(self.summary) if self.summary else None
        return "\n".join(filter(None, [text, absent, *about_added(self.summary)]))


def train_sft(
    recipe: Recipe,
    output_dir: Path | str,
    data: Path | str | Data | None = None,
    penalty: Penalty | None = None,
    watch: Callable[[Recipe, Encoder, list[str]], Watcher] | None = None,
) -> None:
    """Tune on `data`, or on the Mixture of the recipe's one fold. Resumes, and returns at once when finished.

    With `train.watch_rows`, `watch` makes a Watcher for the Tasks that are trained on.
    """
    output_dir = Path(output_dir)
    recipe = resume_stage(recipe, output_dir, "sft")
    given, fold, encoder = check_train(recipe), recipe.fold, encoder_for(recipe)
    rates = {"learning_rate": recipe.train.peak_rate, "num_train_epochs": recipe.train.num_train_epochs}
    args = build_arguments(recipe, output_dir, _DEFAULTS | rates | given)
    refuse_sharding(recipe, args)
    if penalty and recipe.train.ewc_lambda:
        raise FlanError("train.ewc_lambda: EWC is itself the penalty. Pass no other, or set ewc_lambda to 0.")
    on_first(lambda: check_stage(output_dir, recipe, "sft"))
    data = data or on_first(lambda: _own_mixture(recipe, fold, encoder, output_dir))
    plan = plan_sft(recipe, encoder, data, full_shuffle=on_first(lambda: ignores_starts(output_dir)))
    content = "; ".join(corpus.fingerprint() for corpus in (plan.corpus, *plan.earlier.values()))
    inputs = stage_inputs(recipe, encoder, Input(content, ", ".join(map(str, [data, *plan.earlier]))))
    reread = any(corpus.relaid for corpus in (plan.corpus, *plan.earlier.values()))
    if on_first(lambda: claim_stage(output_dir, recipe, "sft", inputs, reread)):
        return say(f"{output_dir} is already finished.")
    say(str(plan))
    watcher = watch(recipe, encoder, list(plan.tasks)) if watch and recipe.train.watch_rows else None
    _fit_intervals(args, given, plan, bool(watcher))
    started = time.monotonic()
    trainer = _trainer(recipe, args, given, plan, penalty, watcher)

    def so_far() -> Provenance:
        return _provenance(recipe, plan, given, trainer, time.monotonic() - started)

    trainer.fit(so_far)
    return trainer.finish(so_far())


def dry_run(recipe: Recipe, data: Path | str | Data | None = None) -> str:
    """What `train_sft` would train on. Loads no weights and leaves no files."""
    check_train(recipe)
    fold, encoder = recipe.fold, encoder_for(recipe)
    with tempfile.TemporaryDirectory() as scratch:
        return str(plan_sft(recipe, encoder, data or _own_mixture(recipe, fold, encoder, Path(scratch))))


def plan_sft(recipe: Recipe, encoder: Encoder, data: Path | str | Data, full_shuffle: bool = False) -> TrainingPlan:
    train = recipe.train
    corpus, notes = read_corpus(data, encoder, distractors=train.ranking_weight > 0, hub_mirror=recipe.hub_mirror)
    _check_vocabulary(recipe, encoder.tokenizer, corpus.vocabulary - set(encoder.new_ids))
    if train.ranking_weight:
        notes["have distractors, which the ranking loss needs"] = corpus.with_distractors()
    summary = read_summary(Path(data)) or {}
    clusters = held_out(recipe.fold) or summary.get("held_out", [])
    tasks = checked_tasks(recipe, dict(list(corpus.task_sizes())), clusters, data)
    earlier = read_earlier(recipe, encoder)
    for name, old in earlier.items():  # its gradients shape the model too
        tasks |= checked_tasks(recipe, dict(list(old.task_sizes())), clusters, name)
    max_steps = check_train(recipe).get("max_steps", -1)
    epochs = max_steps * train.tokens_per_step / corpus.lengths.sum() if max_steps > 0 else train.num_train_epochs
    rows, validation = corpus.split(train.validation_rows, recipe.seed, epochs)
    together = 1 if full_shuffle else train.examples_per_start
    groups = group_by_start(corpus, rows, together, train.tokens_per_step, recipe.seed)
    steps = Steps(rows, corpus.lengths, groups, train.tokens_per_step, recipe.seed)
    count = steps.count(train.num_train_epochs, max_steps)
    return TrainingPlan(encoder, corpus, validation, steps, count, tasks, clusters, notes, earlier, summary)


def _own_mixture(recipe: Recipe, fold: str, encoder: Encoder, output_dir: Path) -> Path:
    folder = output_dir / MIXTURE
    build_mixture(recipe, catalog_for(recipe), fold, folder, encoder, overwrite=not has_work(output_dir))
    return folder


def checked_tasks(
    recipe: Recipe, tasks: dict[str, str], clusters: list[str], data: Path | str | Data
) -> dict[str, str]:
    """Neither the data nor the starting model's earlier training may hold a cluster that is held out."""
    unplaced = [task for task, cluster in tasks.items() if task and not cluster]
    if not clusters and not unplaced:
        return tasks
    catalog = catalog_for(recipe)
    tasks = tasks | {task: catalog.tasks[task].cluster for task in unplaced if task in catalog.tasks}
    barred = catalog.excluded(clusters) if recipe.hold_out else set(clusters)
    before = provenance_of(recipe.model, recipe.revision)
    problems = [
        f'{source} Task "{task}" of cluster "{cluster}", which holding out {"+".join(clusters)} rules out. {fix}'
        for source, seen, fix in [
            (f"{data}: holds", tasks, "Mix it again with this hold_out, or drop those rows."),
            (f"{recipe.model}: was tuned on", before.tasks if before else {}, "Start from another model."),
        ]
        for task, cluster in seen.items()
        if cluster in barred
    ]
    if problems:
        raise FlanError(*problems)
    return tasks


def _check_vocabulary(recipe: Recipe, tokenizer: Any, used: set[int]) -> None:
    size = load_config(recipe.model, recipe.revision).get_text_config().vocab_size
    base, revision, adapter = locate(recipe.model, recipe.revision)
    if adapter and len(tokenizer) > len(load_tokenizer(base, revision)):  # loading makes room for its added tokens
        size = max(size, len(tokenizer))
    highest = max(used)
    if highest >= size:
        raise FlanError(
            f"{recipe.model}: its tokenizer writes id {highest}, but the model has {size} embeddings. Resize and save "
            "the model and tune the new rows with lora_modules_to_save, or set `chat: false` to avoid chat tokens."
        )


def _fit_intervals(args: Any, given: dict[str, Any], plan: TrainingPlan, watched: bool) -> None:
    """The defaults that depend on the length of the run."""
    args.max_steps = plan.count
    if "warmup_steps" not in given:
        args.warmup_steps = int(_WARM_UP * plan.count)
    if "logging_steps" not in given:  # logging waits for the GPU
        args.logging_steps = min(10, 1 + plan.count // 50)
    if not (args.metric_for_best_model or "loss").removeprefix("eval_").startswith("loss"):
        raise FlanError("train.metric_for_best_model: only a validation loss may choose. Give loss, or loss/TASK.")
    if args.metric_for_best_model and not len(plan.validation):
        raise FlanError("train: choosing by validation loss needs validation rows. Set validation_rows above 0.")
    if watched and "eval_on_start" not in given:  # a curve needs the base's point
        args.eval_on_start = True
    if not (len(plan.validation) or watched):
        args.eval_strategy, args.eval_on_start = type(args.eval_strategy).NO, False


def _trainer(
    recipe: Recipe,
    args: Any,
    given: dict[str, Any],
    plan: TrainingPlan,
    penalty: Penalty | None,
    watcher: Watcher | None,
) -> PackTrainer:
    model = load_tunable(recipe, args, compute_dtype(recipe, given), plan.encoder.new_ids)
    check_new_tokens(model, plan.encoder.tokenizer, plan.corpus.vocabulary)
    if plan.earlier:  # before speed_up, whose fused layers hide each Example's gradient
        penalty = ewc_penalty(model.to(args.device), recipe, plan.earlier, plan.encoder.max_length)
    if isinstance(model, PeftModel):
        speed_up(model)
    return PackTrainer(
        model,
        args,
        tokenizer=plan.encoder.tokenizer,
        max_length=plan.encoder.max_length,
        config=recipe.train,
        corpus=plan.corpus,
        steps=plan.steps,
        validation=plan.validation,
        penalty=penalty,
        watcher=watcher,
    )


def _provenance(
    recipe: Recipe, plan: TrainingPlan, given: dict[str, Any], trainer: PackTrainer, seconds: float
) -> Provenance:
    train = recipe.train.model_dump(mode="json") | given | {"learning_rate": recipe.train.peak_rate}
    details = {
        "train": {name: value for name, value in train.items() if not is_free(f"train.{name}")},
        "absent": list(plan.summary.get("skipped", ())),
        **({"added": plan.summary["added"]} if "added" in plan.summary else {}),
        **({"chat_template": Path(recipe.chat_template).name} if recipe.chat_template else {}),
        "seed": recipe.seed,
        "examples": {task: size for (task, _), size in plan.corpus.task_sizes().items()},
        "notes": dict(plan.notes),
        "steps": trainer.state.global_step,
        "tokens": trainer.state.num_input_tokens_seen,
        "seconds": round(seconds, 1),  # since the last resume
        "path": trainer.forward.path,
    }
    return after_stage(
        recipe,
        plan.encoder,
        "sft",
        tasks={task: cluster for task, cluster in plan.tasks.items() if cluster},
        held_out=plan.held_out,
        outside_data=any(cluster in ("", ADDED) for cluster in plan.tasks.values()),
        details=details,
    )

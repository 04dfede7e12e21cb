"""What each Task is scored on in each mode, and every mistake that shows without a model."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from flan.catalog.catalog import Catalog
from flan.catalog.tasks import Item, Task
from flan.catalog.templates import Template
from flan.config.evaluation import EvalConfig
from flan.config.recipe import Recipe
from flan.data.prompts import exemplars
from flan.errors import FlanError, collecting, suggest
from flan.scoring.metrics import get_metric

DIRECT = ("zero-shot", "few-shot")
LAST_WORD = "last_word"
_ROWS_CHECKED = 200


@dataclass(frozen=True)
class Candidate:
    """A Template, shown with or without its OPTIONS."""

    template: Template
    show_options: bool
    has_options: bool

    @property
    def name(self) -> str:
        return self.template.name if self.show_options else f"{self.template.name}/no-options"

    def rules(self, config: EvalConfig) -> list[str]:
        """Partial scoring has no one prompt to continue, or to score given an option."""
        return [rule for rule in config.rules if not self.template.partial or rule in ("sum", "per-char")]


@dataclass(frozen=True)
class Plan:
    """One Task in one mode. It does not depend on the model, so every model sees the same items."""

    task: Task
    mode: str
    skipped: str | None = None  # why the mode does not suit the Task
    candidates: Sequence[Candidate] = ()
    items: Sequence[Item] = ()
    dev: Sequence[Item] = ()
    exemplars: dict[int, Sequence[Item]] = field(default_factory=dict)  # by seed; empty without any
    dropped: Counter[str] = field(default_factory=Counter)  # why rows were passed over while drawing `items`


def check(recipe: Recipe, catalog: Catalog, tasks: Sequence[Task]) -> None:
    make_plans(recipe, catalog, tasks)


def make_plans(recipe: Recipe, catalog: Catalog, tasks: Sequence[Task]) -> list[Plan]:
    if not tasks:
        raise FlanError(f"No Task to score. Give --tasks, or --clusters from: {', '.join(sorted(catalog.clusters))}.")
    plans: list[Plan] = []
    problems: list[str] = []
    for task in tasks:
        with collecting(problems):
            plans += _plans(recipe, task)
    known = {template.name for task in tasks for template in task.load_templates()[0] if template.kind != "inverted"}
    problems += [
        f'eval.templates: no Task here can be scored on "{name}". {suggest(name, known)}'
        for name in recipe.eval.templates
        if name not in known
    ]
    if not problems and all(plan.skipped for plan in plans):
        problems = ["Nothing can be scored. Choose other Tasks or --modes."]
        problems += [f"  {plan.task.name}, {plan.mode}: {plan.skipped}" for plan in plans]
    if problems:
        raise FlanError(*dict.fromkeys(problems))
    return plans


def answer_tokens(task: Task, config: EvalConfig) -> int:
    return config.max_new_tokens or task.max_new_tokens


def _plans(recipe: Recipe, task: Task) -> Iterator[Plan]:
    config = recipe.eval
    # A cluster may hold training-only Tasks, and built-in ones whose data is not here. A user's missing file is a slip.
    optional = task.builtin or "eval" not in task.source.splits
    if optional and not task.has("eval") and task.name not in config.tasks:
        yield from (Plan(task, mode, "it has no eval rows here") for mode in config.modes)
        return
    items, dropped = task.items("eval", config.limit, recipe.seed), task.dropped.copy()
    if not items:
        raise FlanError(f"{task.where}: has no eval row with an answer. Check its `source`, `filter` and `labels`.")
    everything = _candidates(task, items, config)
    for mode in config.modes:
        candidates = _for_mode(everything, mode, config)
        if reason := _unsuitable(task, mode, candidates, config):
            yield Plan(task, mode, reason)
            continue
        _check_room(recipe, task, mode)
        dev = _dev(recipe, task, items) if count_choices(candidates, mode, config) > 1 else []
        yield Plan(task, mode, None, candidates, items, dev, _exemplars(recipe, task, mode), dropped)


def count_choices(candidates: Sequence[Candidate], mode: str, config: EvalConfig) -> int:
    """How many pairs of Template and rule there are for dev rows to choose from."""
    return sum(len(each.rules(config)) if each.has_options and mode in DIRECT else 1 for each in candidates)


def _candidates(task: Task, items: Sequence[Item], config: EvalConfig) -> list[Candidate]:
    found: list[Candidate] = []
    problems: list[str] = []
    for template in task.templates:
        if template.kind != "inverted" and (not config.templates or template.name in config.templates):
            with collecting(problems):
                found += _variants(template, items, config.options)
    if problems:
        raise FlanError(*problems)
    return found


def _variants(template: Template, items: Sequence[Item], options: str) -> list[Candidate]:
    rows = [item for item in items if template.applies(item)][:_ROWS_CHECKED]
    if not rows:
        return []
    first, *_ = [template.render(item) for item in rows]  # rendering them all shows mistakes now
    lists_options = first.prompt != template.render(rows[0], show_options=False).prompt
    ways = {"shown": [True], "hidden": [False], "both": [True, False]}[options if lists_options else "shown"]
    return [Candidate(template, shown, bool(first.options)) for shown in ways]


def _for_mode(candidates: Sequence[Candidate], mode: str, config: EvalConfig) -> list[Candidate]:
    usable = [each for each in candidates if not each.template.partial or (mode in DIRECT and each.rules(config))]

    def of_kind(kind: str, most: int | None) -> list[Candidate]:
        names = list(dict.fromkeys(each.template.name for each in usable if each.template.kind == kind))[:most]
        return [each for each in usable if each.template.name in names]

    instruction, plain = of_kind("instruction", config.max_templates), of_kind("plain", None)
    return instruction + plain if mode in DIRECT else of_kind("cot", config.max_templates) or instruction or plain


def _unsuitable(task: Task, mode: str, candidates: Sequence[Candidate], config: EvalConfig) -> str | None:
    votable = get_metric(task.metric).votable
    if mode not in DIRECT and task.metric == LAST_WORD:
        return "its answer is the text's next word, which leaves no place for reasoning"
    if mode == "self-consistency" and not votable:
        return f"answers judged by {task.metric} are free text, which cannot be voted on"
    if mode == "few-shot-cot" and not task.has_rationale:
        return "it declares no `rationale` for its exemplars to show"
    if mode.startswith("few-shot") and not config.shots:
        return "shots is 0"
    return None if candidates else "none of the chosen Templates suits this mode and these rules"


def _check_room(recipe: Recipe, task: Task, mode: str) -> None:
    config, answer = recipe.eval, answer_tokens(task, recipe.eval)
    if mode not in DIRECT and not config.server and config.reasoning_tokens + answer >= recipe.max_length:
        raise FlanError(
            f'Task "{task.name}": {config.reasoning_tokens} tokens of reasoning and {answer} of answer leave no room '
            f"for a prompt in {recipe.max_length}. Lower --reasoning_tokens or raise --max_length."
        )


def _dev(recipe: Recipe, task: Task, scored: Sequence[Item]) -> list[Item]:
    config = recipe.eval
    size = min(config.dev_limit, config.limit or config.dev_limit)
    return task.items("dev", size, recipe.seed, avoid={item.id for item in scored}) if size else []


def _exemplars(recipe: Recipe, task: Task, mode: str) -> dict[int, Sequence[Item]]:
    """Self-consistency samples from few-shot prompts where it can, and otherwise in two stages."""
    config = recipe.eval
    if not (mode.startswith("few-shot") or (mode == "self-consistency" and task.has_rationale and config.shots)):
        return {}
    seeds = range(recipe.seed, recipe.seed + config.seeds)
    return {seed: exemplars(task, config.shots, seed, cot=mode not in DIRECT) for seed in seeds}

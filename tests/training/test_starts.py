import json
import signal

import numpy as np
import pyarrow as pa
import pytest
import torch
import tuning
from hypothesis import given
from hypothesis import strategies as st

from flan.data.encoding import encoder_for
from flan.engine.forest import build_forest
from flan.training.sft import plan_sft, train_sft
from flan.training.sft.corpus import SCHEMA, Corpus
from flan.training.sft.packs import split
from flan.training.sft.starts import group_by_start
from flan.training.sft.steps import Steps


def corpus_of(prompts, items=None, groups=None):
    same = {"task": "", "cluster": "", "shared": 0, "completion_ids": [7, 1], "distractor_ids": []}
    rows = [
        same | {"prompt_ids": prompt, "item": str(items[n] if items else n), "group": groups[n] if groups else n}
        for n, prompt in enumerate(prompts)
    ]
    return Corpus(pa.RecordBatch.from_pylist(rows[at : at + 50], SCHEMA) for at in range(0, len(rows), 50))


def prompts(start, own, tasks=30, rows=16, header=0):
    rng = np.random.default_rng(0)
    starts = rng.integers(5, 500, (tasks, start)).tolist()
    return [[3] * header + starts[n % tasks] + rng.integers(5, 500, own).tolist() for n in range(tasks * rows)]


def grouped(corpus, size=8, tokens_per_step=8192):
    return group_by_start(corpus, np.arange(len(corpus)), size, tokens_per_step, seed=0)


def computed_share(corpus, groups):
    steps = Steps(np.arange(len(corpus)), corpus.lengths, groups, 4096, seed=0)
    packs = [p for step in range(steps.per_epoch) for p in split(corpus.take(steps.rows(step)), 2048, 1, True)]
    return sum(len(build_forest([pair.inputs for pair in pack.pairs])) for pack in packs) / corpus.lengths.sum()


@pytest.mark.parametrize("header", [0, 40])
def test_examples_with_one_definition_compute_it_once_for_each_group(header):
    corpus = corpus_of(prompts(start=170, own=30, header=header))
    assert set(np.unique(grouped(corpus), return_counts=True)[1]) == {8}
    assert computed_share(corpus, grouped(corpus)) < 0.3 < 0.6 < computed_share(corpus, corpus.groups)


def test_a_step_holds_at_least_four_groups():
    groups = grouped(corpus_of(prompts(start=170, own=28)), tokens_per_step=3200)
    assert set(np.unique(groups, return_counts=True)[1]) == {4}


@pytest.mark.parametrize(
    ("corpus", "size"),
    [
        (lambda: corpus_of(prompts(start=20, own=5)), 8),
        (lambda: corpus_of(prompts(start=40, own=300)), 8),
        (lambda: corpus_of(prompts(start=0, own=30, header=200)), 8),
        (lambda: corpus_of(prompts(start=170, own=30), items=list(range(30)) * 16), 8),
        (lambda: corpus_of(prompts(start=170, own=30)), 1),
    ],
    ids=["short starts", "little to save", "one start for all", "rows reworded", "turned off"],
)
def test_a_full_shuffle_is_kept_where_groups_would_not_pay(corpus, size):
    corpus = corpus()
    assert grouped(corpus, size).tolist() == corpus.groups.tolist()


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 150), st.integers(1, 3)), min_size=1, max_size=40))
def test_groups_keep_conversations_whole_and_hold_one_start(talks):
    turns = [
        (n, [start] * length + [9] * turn) for n, (start, length, count) in enumerate(talks) for turn in range(count)
    ]
    owners = [n for n, _ in turns]
    groups = grouped(corpus_of([prompt for _, prompt in turns], owners, owners), size=4)
    assert len(set(zip(owners, groups, strict=True))) == len(talks)
    for group in set(groups):
        members = {owner for owner, each in zip(owners, groups, strict=True) if each == group}
        assert len(members) <= 4 and len({talks[owner][0] for owner in members}) == 1


@pytest.fixture
def defined(tmp_path):
    """Eight definitions, each before eight short inputs."""
    rng = np.random.default_rng(0)
    starts = [" ".join(map(str, rng.integers(0, 9999, 12))) for _ in range(8)]
    rows = [{"prompt": f"{starts[n % 8]} {n}", "completion": " yes"} for n in range(64)]
    return tuning.write(tmp_path / "rows.jsonl", rows)


def test_training_draws_a_definitions_examples_into_one_step(tiny_model, defined):
    def starts_in_steps(**train):
        recipe = tuning.recipe(tiny_model, tokens_per_step=1000, validation_rows=0, **train)
        plan = plan_sft(recipe, encoder_for(recipe), defined)
        steps = (plan.corpus.take(plan.steps.rows(step)) for step in range(plan.steps.per_epoch))
        return sum(len({tuple(example.prompt[:20]) for example in step}) for step in steps)

    assert starts_in_steps() <= 16 < 20 < starts_in_steps(examples_per_start=1)


@pytest.mark.parametrize(("stored_format", "begun_with"), [(2, 1), (3, 8)])
def test_a_stopped_stage_ends_in_the_order_that_it_began_in(tiny_model, defined, tmp_path, stored_format, begun_with):
    def train(folder, together, penalty=None):
        settings = {"tokens_per_step": 1000, "max_steps": 3, "validation_rows": 0, "examples_per_start": together}
        train_sft(tuning.recipe(tiny_model, **settings), tmp_path / folder, defined, penalty)

    train("unbroken", begun_with)
    with pytest.raises(SystemExit):
        train("stopped", begun_with, lambda _: torch.tensor(signal.raise_signal(signal.SIGTERM) or 0.0))
    stage = json.loads((tmp_path / "stopped/stage.json").read_text()) | {"format": stored_format}
    stage["recipe"]["train"]["examples_per_start"] = 8
    (tmp_path / "stopped/stage.json").write_text(json.dumps(stage))
    train("stopped", 8)
    assert tuning.logged(tmp_path / "stopped") == tuning.logged(tmp_path / "unbroken")

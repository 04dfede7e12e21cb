from collections import Counter

import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from flan.config.mixture import MixtureConfig
from flan.data import shards
from flan.data.encoding import Encoder
from flan.data.shares import allocate
from flan.errors import FlanError

ZERO_SHOT = {"formats": {"zero-shot": 1}}


def count(rows, column):
    return Counter(row[column] for row in rows)


def test_tasks_are_drawn_by_capped_size_and_repeat_only_whole_epochs(project):
    project.add("small", train=10)
    project.add("large", train=900)
    summary, rows = project.mix(size=500, cap=200, rate_max=90, **ZERO_SHOT)
    assert count(rows, "task") == {"small": 50, "large": 450}
    assert {name: (task["rows"], task["drawn"]) for name, task in summary["tasks"].items()} == {
        "small": (10, 50),
        "large": (200, 450),
    }
    assert set(count([row for row in rows if row["task"] == "small"], "item").values()) == {5}
    assert set(count([row for row in rows if row["task"] == "large"], "item").values()) == {2, 3}


def test_a_tasks_weight_overrides_its_clusters(project):
    for name in ("one", "two", "three"):
        project.add(name, cluster="mine")
    assert count(project.mix(weights={"mine": 3, "two": 1, "three": 0})[1], "task") == {"one": 75, "two": 25}
    with pytest.raises(FlanError, match='Did you mean "three"'):
        project.mix(weights={"thre": 2})


@given(st.integers(1, 5000), st.lists(st.integers(1, 3000), min_size=1, max_size=9), st.integers(0, 9))
def test_allocation_meets_the_size_and_the_format_shares(size, rates, reasoned):
    config = MixtureConfig(size=size)
    counts = allocate(config, dict(enumerate(rates)), range(reasoned))
    totals = sum(map(Counter, counts.values()), Counter())
    assert totals.total() == size
    assert not any(counts[task].get("cot") for task in counts if task >= reasoned)
    if reasoned:
        assert all(abs(totals[name] - share * size) < 2 for name, share in config.formats.items())
    if sum(rates[:reasoned]) > 0.5 * sum(rates) or not reasoned:
        assert all(abs(sum(counts[task].values()) - size * rate / sum(rates)) < 3 for task, rate in enumerate(rates))


def test_held_out_overlapping_and_evaluation_only_tasks_never_enter(project):
    project.add("near")
    project.add("held", overlaps=["c_near"])
    project.add("exam", eval_only=True)
    project.add("kept")
    summary, rows = project.mix(hold_out=["c_held"])
    assert set(count(rows, "task")) == {"kept"}
    assert summary["excluded"] == ["c_held", "c_near"]
    for name, problem in [("held", "kept out"), ("near", "kept out"), ("exam", "evaluation only")]:
        with pytest.raises(FlanError, match=problem):
            project.mix(hold_out=["c_held"], tasks=[name, "kept"])
    assert set(count(project.mix(hold_out=["c_held", "c_kept"], tasks=["held", "kept"])[1], "task")) == {"kept"}


def test_absent_data_is_skipped_and_listed_unless_named(project):
    project.add("here")
    project.add("gone")
    (project.folder / "gone_train.jsonl").unlink()
    assert list(project.mix()[0]["skipped"]) == ["gone"]
    with pytest.raises(FlanError, match=r"gone_train\.jsonl"):
        project.mix(tasks=["here", "gone"])


def test_generated_tasks_enter_only_when_named(project):
    from flan.catalog.catalog import catalog_for
    from flan.data.shares import candidates

    project.add("one")
    catalog = catalog_for(project.recipe())
    toy = next(task for task in catalog.tasks.values() if task.generated and not task.eval_only)
    assert not any(task.generated for task in candidates(project.recipe(clusters=[]), catalog, "all"))
    assert toy in candidates(project.recipe(clusters=[toy.cluster]), catalog, "all")


def test_formats_come_in_their_shares_with_exemplars_of_the_same_task(project):
    tasks = {"one": project.add("one", rationale="{{ why }}"), "two": project.add("two")}
    formats = {"zero-shot": 4, "few-shot": 2, "cot": 1, "few-shot-cot": 1, "direct": 1, "channel": 1}
    summary, rows = project.mix(size=200, formats=formats, shots=3)
    assert summary["formats"] == count(rows, "format") == {name: 20 * share for name, share in formats.items()}
    texts = {item.fields["text"]: name for name, task in tasks.items() for item in task.items("train")}
    for row in rows:
        shown = [task for text, task in texts.items() if text in row["prompt"] + row["completion"]]
        assert set(shown) == {row["task"]}
        assert len(shown) in ((1,) if row["format"] in ("zero-shot", "cot") else (2, 3, 4))
        assert ("The answer is" in row["completion"]) == ("cot" in row["format"])


def test_options_plain_and_inverted_templates_follow_their_settings(project):
    project.add("one")
    _, rows = project.mix(size=1000, options_share=0.8, plain_share=0.3, inverted=False, **ZERO_SHOT)
    assert set(count(rows, "template")) == {"ask", "judge", "plain"}
    assert 250 < count(rows, "template")["plain"] < 350
    assert 500 < sum("OPTIONS" in row["prompt"] for row in rows) < 620


def test_balanced_labels_are_drawn_equally(project):
    project.add("one", train=[{**row, "label": "bad" if i else "good"} for i, row in enumerate(project.rows(20))])
    _, rows = project.mix(balance_labels=True, inverted=False, **ZERO_SHOT)
    assert Counter(row["answers"][0] for row in rows) == {"good": 50, "bad": 50}


def test_ablations_thin_tasks_templates_and_instructions(project):
    for name in ("one", "two", "three"):
        project.add(name, cluster="mine")
    one, two = (set(project.mix(tasks_per_cluster=n)[0]["tasks"]) for n in (1, 2))
    assert (len(one), len(two), one < two) == (1, 2, True)
    _, rows = project.mix(templates_per_task=1, plain_share=0)
    assert len({(row["task"], row["template"]) for row in rows}) == 3
    assert "write" not in count(rows, "template")
    assert all(row["prompt"].startswith(f"[mine: {row['task']}] ") for row in project.mix(prompt="name")[1])
    assert {len(row["prompt"].split()) for row in project.mix(prompt="none", **ZERO_SHOT)[1]} == {6}


def test_ids_and_distractors_match_the_text(project, encoder):
    project.add("one")
    summary, rows = project.mix(encoder)
    assert summary["tokens"] == sum(len(row["prompt_ids"] + row["completion_ids"]) for row in rows)
    for row in rows:
        texts = [row["completion"], *row["distractors"]]
        expected = [(row["prompt_ids"], ids) for ids in (row["completion_ids"], *row["distractor_ids"])]
        assert encoder.encode([row["prompt"]] * len(texts), texts) == expected
        assert (
            not row["distractors"] if row["template"] == "write" else sorted(map(str.strip, texts)) == ["bad", "good"]
        )


def test_rows_that_cannot_fit_are_replaced_and_none_fitting_is_an_error(project, encoder):
    project.add("one", train=project.rows(20, words=60))
    summary, rows = project.mix(encoder, max_length=80)
    assert len(rows) == summary["truncated"] == 100
    assert summary["dropped"]["too long"] > 0
    assert max(len(row["prompt_ids"] + row["completion_ids"]) for row in rows) <= 80
    with pytest.raises(FlanError, match="too long"):
        project.mix(encoder, max_length=8)


def test_the_seed_decides_the_rows_and_the_worker_count_does_not(project, encoder, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 30)
    for name in ("one", "two", "three"):
        project.add(name)
    summary, rows = project.mix(encoder, workers=1)
    assert project.mix(encoder, workers=3) == (summary, rows)
    assert project.mix(encoder, seed=1)[1] != rows
    assert (len(rows), len(count(rows[:15], "task"))) == (100, 3)


@pytest.mark.parametrize("change", ["vocabulary", "template", "data", "settings"])
def test_a_stale_mixture_is_neither_served_nor_overwritten(project, encoder, change):
    project.add("one")
    folder = project.folder / "out"
    first = project.mix(encoder, folder)
    assert project.mix(encoder, folder) == first
    stored = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    if change == "vocabulary":
        tokenizer = tiny.tokenizer()
        tokenizer.add_tokens(["abcd"])
        encoder = Encoder(tokenizer)
    elif change == "template":
        (project.folder / "templates/my_one/ask.jinja").write_text("Well? {{ text }}")
    elif change == "data":
        project.add("one")
    with pytest.raises(FlanError, match="--overwrite"):
        project.mix(encoder, folder, size=99 if change == "settings" else 100)
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == stored


def test_the_command_overwrites_only_a_mixture_and_only_when_asked(project, cli):
    project.add("one")
    mix = ["mix", "--catalog", project.folder, "--tasks", "one", "--text_only", "--output_dir"]
    assert "holds no Mixture" in cli(*mix, project.folder, "--overwrite")[2]
    assert cli(*mix, project.folder / "out", "--size", 10)[0] == 0
    assert "--overwrite" in cli(*mix, project.folder / "out", "--size", 20)[2]
    assert "20 Examples" in cli(*mix, project.folder / "out", "--size", 20, "--overwrite")[1]
    assert "nli+sentiment" in cli(*mix, project.folder / "other", "--hold_out", "nli,sentiment")[2]


@pytest.mark.slow
def test_load_dataset_and_trl_read_the_folder(project, cli, tiny_model, tmp_path):
    from datasets import load_dataset
    from trl import SFTConfig, SFTTrainer

    project.add("one")
    flags = ["--catalog", project.folder, "--tasks", "one", "--size", 12, "--model", tiny_model]
    assert cli("mix", *flags, "--output_dir", tmp_path / "out")[0] == 0
    dataset = load_dataset(str(tmp_path / "out"), cache_dir=str(tmp_path / "cache"))
    assert dataset.num_rows == {"train": 12}
    config = SFTConfig(str(tmp_path / "trl"), max_steps=1, use_cpu=True, bf16=False, report_to=[], save_strategy="no")
    trainer = SFTTrainer(str(tiny_model), config, train_dataset=dataset["train"])
    for ours, theirs in zip(dataset["train"], trainer.train_dataset, strict=True):
        assert theirs["input_ids"] == ours["prompt_ids"] + ours["completion_ids"]
        assert [label for label in theirs["labels"] if label >= 0] == ours["completion_ids"]
    assert trainer.train().training_loss > 0

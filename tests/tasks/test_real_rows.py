"""Label mappings and prompts, against real rows."""

import re
import shutil

import pyarrow.parquet as pq
import pytest

from flan.catalog.catalog import load_catalog

MIRROR_SPLITS = {"anli_r1": {"eval": "dev_r1"}, "paws": {"eval": "validation"}, "scitldr": {"eval": "validation"}}


@pytest.fixture(scope="module")
def tasks(hub, shared_files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("catalog")
    (folder / "clusters").mkdir()
    shutil.copytree(shared_files / "cot", folder / "data" / "cot", copy_function=shutil.copyfile)
    return load_catalog([folder], hub, MIRROR_SPLITS).tasks


def template(task, name):
    return next(template for template in task.templates if template.name == name)


def plain_requests(task):
    """The plain Template's renderings of all scored rows, in the file's order."""
    items = sorted(task.items("eval"), key=lambda item: int(item.id.partition(":")[2]))
    return [template(task, "plain").render(item) for item in items]


def raw_rows(hub, prefix):
    return pq.read_table(next(hub.glob(f"{prefix}-*.parquet"))).to_pylist()


# Each row's text leaves no doubt about its answer. The number counts rows from 1.
@pytest.mark.parametrize(
    ("name", "split", "answers"),
    [
        ("cb", "train", {1: "entailment", 30: "contradiction", 77: "neutral"}),
        ("wnli", "train", {2: "entailment", 4: "not entailment"}),
        ("rte", "train", {1: "not entailment", 2: "entailment"}),
        ("multirc", "eval", {1: "no", 2: "yes"}),
        ("trec", "eval", {279: "abbreviation", 8: "entity", 4: "description", 3: "person", 2: "location", 1: "number"}),
        ("ag_news", "eval", {1: "Business", 2: "Technology"}),
    ],
)
def test_labels_mean_what_the_rows_say(tasks, name, split, answers):
    found = {item.id: item.answers[0] for item in tasks[name].items(split)}
    assert {number: found[f"{split}:{number}"] for number in answers} == answers


def test_verified_tasks_are_those_with_rows_here(tasks):
    for task in tasks.values():
        if not task.generated:
            assert (task.status == "verified") == task.has("train" if task.name.endswith("_cot") else "eval"), task.name


def test_piqa_prompts_are_lm_evals(tasks, hub):
    rows = raw_rows(hub, "baber/piqa/data/validation")
    expected = [(f"Question: {row['goal']}\nAnswer:", (row["sol1"], row["sol2"]), row["label"]) for row in rows]
    assert [(r.prompt, r.options, r.options.index(r.target)) for r in plain_requests(tasks["piqa"])] == expected


@pytest.mark.parametrize(("name", "config"), [("arc_easy", "ARC-Easy"), ("arc_challenge", "ARC-Challenge")])
def test_arc_prompts_are_lm_evals(tasks, hub, name, config):
    expected = [
        (
            f"Question: {row['question']}\nAnswer:",
            row["choices"]["text"],
            row["choices"]["label"].index(row["answerKey"]),
        )
        for row in raw_rows(hub, f"allenai/ai2_arc/{config}/test")
    ]
    assert [(r.prompt, list(r.options), r.options.index(r.target)) for r in plain_requests(tasks[name])] == expected


def test_winogrande_scores_the_text_after_the_blank_as_lm_eval_does(tasks, hub):
    rows = raw_rows(hub, "allenai/winogrande/winogrande_xl/validation")
    for row, shown in zip(rows, plain_requests(tasks["winogrande"]), strict=True):
        before, after = row["sentence"].split("_", 1)
        assert shown.option_prompts == (before + row["option1"], before + row["option2"])
        assert (shown.target, shown.answers) == (after.strip(), (row[f"option{row['answer']}"],))


def test_lambada_splits_at_the_last_space_as_lm_eval_does(tasks, hub):
    expected = [tuple(row["text"].rsplit(" ", 1)) for row in raw_rows(hub, "EleutherAI/lambada_openai/data/test")]
    found = [(shown.prompt, shown.target) for shown in plain_requests(tasks["lambada"])]
    assert found == [(context, word.strip()) for context, word in expected]
    assert sum(ours != theirs for ours, theirs in zip(found, expected, strict=True)) == 1  # a word after line breaks


def test_gsm8k_rationales_hold_no_calculator_notes_or_answer_line(tasks):
    items = tasks["gsm8k"].items("eval")
    assert len(items) == 1319
    assert not any(re.search("<<|>>|####", item.rationale) for item in items)
    assert all(re.fullmatch(r"-?\d+", item.answers[0]) for item in items)


@pytest.mark.parametrize("name", ["aqua", "creak", "ecqa", "gsm8k", "qasc", "sensemaking", "strategyqa"])
def test_rationale_files_give_bare_questions(tasks, name):
    task = tasks[f"{name}_cot"]
    items = task.items("train")
    assert len(items) >= 0.99 * task.size("train")
    for item in items:
        prompt = template(task, "plain").render(item).prompt
        assert item.rationale and not re.search(r"\\n|Options:|Sentence [AB]:", prompt + item.rationale), item.id


@pytest.mark.parametrize(("name", "inputs", "references"), [("common_gen", 993, 3), ("e2e_nlg", 547, 5)])
def test_rows_that_share_an_input_are_scored_once_against_all_references(tasks, name, inputs, references):
    items = tasks[name].items("eval")
    assert len(items) == inputs
    assert sum(len(item.answers) for item in items) > references * inputs


@pytest.mark.parametrize("name", ["dpr", "wsc"])
def test_the_starred_word_is_the_pronoun(tasks, name):
    for item in tasks[name].items("eval"):
        assert f"*{item.fields['pronoun']}*" in item.fields["marked"]
        assert item.fields["marked"].replace("*", "") == item.fields["sentence"]

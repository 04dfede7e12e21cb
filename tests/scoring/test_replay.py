"""Recorded GPT-3 answers (Kojima et al. 2022), scored again through `flan score`."""

import json

import pytest

from flan.catalog.files import read_rows
from flan.scoring.metrics import get_metric

METRICS = {
    "multiarith": "number",
    "gsm8k": "number",
    "aqua": "letter",
    "coin_flip": "yes_no",
    "last_letters": "exact_match",
}
FILES = [f"{dataset}_zero_shot{method}" for dataset in METRICS for method in ("", "_cot")]
# The published score credits line 137 for the first of the five letters that it lists.
CREDITED_FOR_A_LIST = {"aqua_zero_shot_cot": 1}


@pytest.fixture
def replay(cli, shared_files):
    def run(name, flag):
        path = shared_files / "cot-replay" / f"{name}.jsonl.gz"
        metric = METRICS[name.partition("_zero_shot")[0]]
        columns = ["--output_column", "completion", "--answer_column", "gold"]
        code, out, err = cli("score", path, "--metric", metric, *columns, flag)
        assert code == 0, err
        return read_rows(path), [json.loads(line) for line in out.splitlines()]

    return run


@pytest.mark.parametrize("name", FILES)
def test_the_published_accuracy_is_reached(replay, name):
    rows, (result,) = replay(name, "--json")
    published = sum(row["published_prediction"] == row["gold"] for row in rows)
    assert round(result["score"] * result["n"] / 100) >= published - CREDITED_FOR_A_LIST.get(name, 0)


@pytest.mark.parametrize(
    ("name", "predictions"),
    [
        pytest.param("multiarith_zero_shot_cot", {196: "25", 244: "48"}, id="an equation's result"),
        pytest.param("gsm8k_zero_shot_cot", {60: "3:45", 335: None, 641: "3:00"}, id="colons"),
        pytest.param("gsm8k_zero_shot", {940: "0.5", 1226: "0.2", 1279: "0.09"}, id="a leading decimal point"),
        pytest.param("multiarith_zero_shot_cot", {407: "37", 461: "11"}, id="numbers in words"),
        pytest.param("coin_flip_zero_shot", {374: None, 431: None}, id="no one"),
        pytest.param("aqua_zero_shot_cot", {78: None, 137: None}, id="a letter in a formula, and all five letters"),
        pytest.param("multiarith_zero_shot", {255: None, 587: None}, id="lists of numbers"),
    ],
)
def test_faults_of_the_published_cleansing_are_repaired(replay, name, predictions):
    _, judged = replay(name, "--rows")
    assert {line: judged[line - 1]["prediction"] for line in predictions} == predictions


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        pytest.param("last_letters_zero_shot_cot", [5, 170, 198, 267, 319, 334, 372, 469], id="hyphens"),
        pytest.param("gsm8k_zero_shot_cot", [95, 266, 699, 709, 1179], id="equal numbers"),
    ],
)
def test_right_answers_in_another_spelling_are_credited(replay, name, lines):
    _, judged = replay(name, "--rows")
    assert [judged[line - 1]["score"] for line in lines] == [100] * len(lines)


@pytest.mark.parametrize("dataset", METRICS)
def test_whole_replies_reach_the_published_accuracy_too(shared_files, dataset):
    name, metric = f"{dataset}_zero_shot_cot", get_metric(METRICS[dataset])
    rows = read_rows(shared_files / "cot-replay" / f"{name}.jsonl.gz")
    ours = sum(metric.judge(f"{r['rationale']}\nThe answer is{r['completion']}", [r["gold"]]).score > 0 for r in rows)
    assert ours >= sum(r["published_prediction"] == r["gold"] for r in rows) - CREDITED_FOR_A_LIST.get(name, 0)

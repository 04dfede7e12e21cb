"""What the first release stored must open and resume. If a test here fails, fix the code: its folders never change."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import tuning
from safetensors.torch import load_file

from flan.catalog.catalog import catalog_for
from flan.config.loading import load_recipe
from flan.data.encoding import encoder_for
from flan.data.mixture import build_mixture, read_summary
from flan.engine.local import Engine
from flan.runs.run import TRAINING, is_run_of
from flan.storage import read_json, write_json

STORED = Path(__file__).parent / "format_1"
STOPPED = Path("run/folds/toy_sentiment/sft")


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))


def scores(run):
    cells = json.loads(Path(run, "results.json").read_text())["cells"]
    return {(c["model"], c["task"], c["template"], c["mode"]): c["score"] for c in cells}


def test_its_catalog_files_pass_the_check(cli):
    code, out, err = cli("check", "--tasks", "tickets")
    assert code == 0, out + err


def test_its_records_give_the_same_scores(cli):
    Path("run/results.json").unlink()
    code, _, err = cli("report", "run")
    assert code == 0, err
    assert scores("run") == pytest.approx(scores(STORED / "run"))


@pytest.mark.parametrize("fold", ["tickets", "toy_sentiment"])
def test_its_mixtures_are_reused(fold):
    recipe, folder = load_recipe("mine.yaml"), Path("run/folds", fold, "mixture")
    assert build_mixture(recipe, catalog_for(recipe), fold, folder, encoder_for(recipe)) == read_summary(
        STORED / folder
    )


def test_its_finished_fold_needs_no_weights(cli, monkeypatch):
    monkeypatch.setattr(Engine, "load", lambda *_, **__: pytest.fail("a stored answer was asked for again"))
    code, _, err = cli("run", "run/config.yaml", "--fold", "tickets")
    assert code == 0 and "sft is already finished" in err, err
    assert scores("run") == pytest.approx(scores(STORED / "run"))


def test_its_stopped_fold_resumes_to_the_weights_of_an_unbroken_run(cli):
    code, _, err = cli("run", "mine.yaml", "--output_dir", "run")
    assert code == 0 and f"Resuming from {STOPPED / 'checkpoint-2'}" in err, err
    # A step moves a weight by up to 1e-2, and CPUs differ in their rounding.
    torch.testing.assert_close(tuning.weights(STOPPED), load_file("unbroken.safetensors"), rtol=0, atol=1e-4)
    assert {task for model, task, *_ in scores("run") if model == "sft"} == {"tickets", "toy_moods", "toy_reviews"}


def test_a_sweep_finds_its_runs():
    assert is_run_of(load_recipe("mine.yaml"), Path("run"), TRAINING)
    assert not is_run_of(load_recipe("mine.yaml", mixture={"size": 25}), Path("run"), TRAINING)


def test_a_setting_that_a_stage_did_not_store_counts_as_its_default(cli):
    earlier = read_json(STOPPED / "stage.json")
    del earlier["train"]["ewc_rows"]
    write_json(STOPPED / "stage.json", earlier)
    train = ["train", "--config", "mine.yaml", "--hold_out", "toy_sentiment", "--data", STOPPED.parent / "mixture"]
    assert "train.ewc_rows: 256 -> 8" in cli(*train, "--output_dir", STOPPED, "--ewc_rows", 8)[2]
    assert cli(*train, "--output_dir", STOPPED)[0] == 0


def test_a_setting_that_a_run_did_not_store_counts_as_its_default(cli):
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("    ewc_rows: 256\n", ""))
    run = ["run", "mine.yaml", "--output_dir", "run", "--fold", "tickets"]
    assert "train.ewc_rows: 256 -> 8" in cli(*run, "--ewc_rows", 8)[2]
    assert cli(*run)[0] == 0


def test_it_is_upgraded_once_it_is_verified(cli):
    assert cli("run", "mine.yaml", "--output_dir", "run", "--fold", "tickets")[0] == 0
    for name, version in {"sft/stage.json": 3, "sft/flan.json": 2, "mixture/made_from.json": 2}.items():
        assert json.loads(Path("run/folds/tickets", name).read_text())["format"] == version
    assert Path("run/config.yaml").read_text().startswith("format: 2")


@pytest.mark.parametrize(
    ("file", "old", "new", "refusal"),
    [
        ("templates/tickets/ask.jinja", b"\n", b"\r\n", None),
        ("data/tickets/train.jsonl", b"never came", b"came late", "rows or Templates changed"),
        ("model/config.json", b"10000", b"20000", "weights"),
    ],
)
def test_it_is_verified_by_its_own_digests(cli, file, old, new, refusal):
    Path(file).write_bytes(Path(file).read_bytes().replace(old, new))
    code, _, err = cli("run", "mine.yaml", "--output_dir", "run")
    assert (code, refusal is None or refusal in err) == (2 if refusal else 0, True), err


def test_its_damaged_checkpoint_is_not_resumed_from(cli):
    (STOPPED / "checkpoint-2/optimizer.pt").unlink()
    code, _, err = cli("run", "mine.yaml", "--output_dir", "run", "--fold", "toy_sentiment")
    assert code == 0 and "optimizer.pt: is missing" in err and "Resuming" not in err, err


def test_a_run_stopped_in_rlhf_opens_resumes_and_exports(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED.with_name("format_1_rlhf"), tmp_path / "rlhf"))
    fold = Path("run/folds/toy_sentiment")
    finished = {stage: (fold / stage / "adapter_model.safetensors").read_bytes() for stage in ("sft", "reward")}
    assert cli("report", "run")[0] == 0
    code, _, err = cli("run", "mine.yaml", "--output_dir", "run")
    assert code == 0 and f"Resuming from {fold / 'rlhf/checkpoint-2'}" in err and "under the new rule" in err, err
    assert {stage: (fold / stage / "adapter_model.safetensors").read_bytes() for stage in finished} == finished
    assert tuning.logged(fold / "rlhf", "step") == [1, 2, 3, 4]
    assert {model for model, *_ in scores("run")} == {"base", "sft", "rlhf"}
    assert cli("export", "run", "--output_dir", "merged")[0] == 0
    assert read_json(Path("merged/flan.json"), 2)["stages"] == ["sft", "rloo"]

import os
import stat
from pathlib import Path

import pytest

from flan.pipeline.fold import Fold
from flan.runs import replacing
from flan.runs.layout import record_files

SFT = Path("x/folds/all/sft")


@pytest.fixture
def failing_late(monkeypatch):
    """A mistake in LoRA's layers then shows only once the new run is under way."""
    monkeypatch.setattr("flan.training.adapters.check_lora", lambda _: None)


def test_the_old_run_stays_until_the_new_one_starts(run, contents, failing_late):
    before = contents()
    code, _, err = run("--overwrite", "--lora_target_modules", "q_prj")
    assert (code, 'Did you mean "q_proj"' in err, contents()) == (2, True, before)


def test_old_scores_stay_until_new_ones_exist(run, contents, monkeypatch):
    before = contents()
    monkeypatch.setattr(Fold, "_evaluate", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
    assert (run("--reevaluate", "--limit", 2)[0], contents()) == (130, before)


def test_a_killed_replacement_is_undone_by_the_next_command(run, contents, monkeypatch, failing_late):
    before = contents()
    with monkeypatch.context() as killed:
        killed.setattr(replacing, "settle", lambda *_: None)
        assert run("--overwrite", "--lora_target_modules", "q_prj")[0] == 2
    assert not (SFT / "flan.json").exists()
    code, _, err = run("--lora_r", 3)
    assert (code, "train.lora_r: 2 -> 3" in err, contents()) == (2, True, before)


def test_only_what_flan_wrote_is_deleted(run, cli, contents):
    assert cli("export", "x", "--output_dir", "x/folds/all/merged")[0] == 0
    places = ["studies/notes.txt", "records/mine.jsonl", "records/sft@all/picked.jsonl", "folds/all/sft/todo.md"]
    for place in [*places, "folds/all/sft/checkpoint-2/why.txt", "folds/all/mixture/about.md"]:
        Path("x", place).parent.mkdir(exist_ok=True)
        Path("x", place).write_text("mine")
    mine = {name: content for name, content in contents().items() if content == b"mine" or "merged" in name}
    old = [*record_files(Path("x/records/sft@all")), *Path("x/records/journal").rglob("*.log")]
    code, _, err = run("--overwrite", "--lora_r", 3, "--save_total_limit", 1)
    assert code == 0, err
    assert mine.items() <= contents().items() and not any(path.exists() for path in old)
    assert not [path for path in Path("x").glob(".*") if path.is_dir()]


def test_another_models_records_cannot_take_a_runs_names(cli, project, tiny_model, contents):
    before, flags = contents(), ["eval", "--config", "mine.yaml", "--fold", "all", "--output_dir", "x"]
    for name in ("sft", "base"):
        code, _, err = cli(*flags, "--model", tiny_model, "--name", name)
        assert (code, str(tiny_model) in err, contents()) == (2, True, before)
    assert cli(*flags, "--model", tiny_model, "--name", "other")[0] == 0
    assert cli(*flags, "--model", SFT, "--name", "other")[0] == 2


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o077, 0o600)])
def test_the_umask_decides_who_may_read(run, cli, umask, mode):
    before = os.umask(umask)
    try:
        assert run("--overwrite")[0] == cli("export", "x", "--output_dir", "merged")[0] == 0
    finally:
        os.umask(before)
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path("merged").iterdir()} == {mode}
    assert {stat.S_IMODE(path.stat().st_mode) for path in SFT.rglob("*.safetensors")} == {mode}

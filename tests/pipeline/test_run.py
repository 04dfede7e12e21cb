import json
import shutil

import pytest
import yaml
from filelock import FileLock

import flan
from flan.catalog.catalog import catalog_for, load_catalog
from flan.cli.flags import run_parser
from flan.cli.main import main
from flan.config.loading import load_recipe
from flan.data.shares import candidates
from flan.evaluation.selection import fold_tasks
from flan.pipeline import processes
from flan.provenance import Provenance
from flan.runs.run import claimed
from flan.storage import BUILTIN


def cells(folder):
    return json.loads((folder / "results.json").read_text())["cells"]


def scores(folder):
    return {(c["model"], c["task"], c["template"], c["mode"]): c["score"] for c in cells(folder)}


def test_a_run_tunes_one_model_per_fold_and_resumes_without_weights(cli, recipe, tmp_path, forbid_weights):
    code, out, err = cli("run", recipe)
    run = tmp_path / "runs/mine"
    assert code == 0, err
    assert "toy_sentiment" in out and "generated" in out and "report.html" in out
    assert {(c["model"], c["cluster"], c["mode"]) for c in cells(run)} == {
        (model, cluster, mode)
        for model in ("base", "sft")
        for cluster in ("toy_sentiment", "toy_topic")
        for mode in ("zero-shot", "few-shot", "zero-shot-cot")
    }
    assert set(Provenance.load(run / "folds/toy_topic/sft").tasks.values()) == {"toy_sentiment", "toy_symbolic"}
    stored = yaml.safe_load((run / "config.yaml").read_text())
    assert set(stored) == {"format", "recipe", "given", "versions", "pins", "revisions"}
    first = cells(run)
    forbid_weights()
    assert cli("run", recipe)[0] == cli("run", run / "config.yaml")[0] == 0
    assert cells(run) == first


def test_a_run_is_replaced_only_when_asked(cli, recipe, tmp_path):
    run, one = tmp_path / "runs/mine", ["run", recipe, "--hold-out", "toy_topic", "--modes", "zero-shot"]
    assert cli(*one)[0] == 0
    (run / "notes.txt").write_text("mine")
    adapter = run / "folds/toy_topic/sft/adapter_model.safetensors"
    weights, written = adapter.read_bytes(), adapter.stat().st_mtime_ns
    for flags in (["--lora_r", 4], ["--lora_r", 4, "--reevaluate"]):
        code, _, err = cli(*one, *flags)
        assert (code, "train.lora_r: 2 -> 4" in err) == (2, True)
    assert "--reevaluate" in cli(*one, "--limit", 3)[2]
    assert cli(*one, "--limit", 3, "--reevaluate")[0] == 0
    assert ({cell["n"] for cell in cells(run)}, adapter.stat().st_mtime_ns) == ({3}, written)
    assert cli(*one, "--lora_r", 4, "--overwrite")[0] == 0
    assert (adapter.read_bytes() != weights, (run / "notes.txt").read_text()) == (True, "mine")


def test_a_folder_with_someone_elses_config_is_left_alone(cli, recipe, tmp_path):
    (tmp_path / "config.yaml").write_text("theirs: 1")
    code, _, err = cli("run", recipe, "--output_dir", ".", "--overwrite")
    assert (code, "not a run folder" in err, (tmp_path / "config.yaml").read_text()) == (2, True, "theirs: 1")


def test_folds_run_apart_merge_into_the_same_report(cli, recipe, tmp_path):
    flags = ["--modes", "zero-shot", "--output_dir"]
    assert cli("run", recipe, *flags, "whole")[0] == 0
    for fold in ("toy_topic", "toy_sentiment"):
        assert cli("run", recipe, "--fold", fold, *flags, "parts")[0] == 0
    assert cells(tmp_path / "parts") == cells(tmp_path / "whole")


@pytest.mark.slow
def test_jobs_and_launched_stages_give_the_same_scores(cli, recipe, tmp_path):
    (tmp_path / "cpu.yaml").write_text("distributed_type: 'NO'\nuse_cpu: true\nnum_processes: 1\n")
    flags = ["--modes", "zero-shot", "--output_dir"]
    assert cli("run", recipe, *flags, "here")[0] == 0
    assert cli("run", recipe, "--jobs", 2, "--launch", "cpu.yaml", *flags, "apart")[0] == 0
    assert scores(tmp_path / "apart") == scores(tmp_path / "here")


def test_a_shipped_launch_config_is_found_by_its_path_outside_a_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert processes.find_launch("train/accelerate/ddp.yaml") == BUILTIN / "train/accelerate/ddp.yaml"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("eval", "Default: zero-shot,few-shot,zero-shot-cot."),
        ("mix", "Default: {zero-shot: 0.6, few-shot: 0.3, cot: 0.1}."),
        ("sample", "Replies sampled per prompt. Default: 4."),
        ("study layers", "drawn at random. Default: 200."),
        ("study prompts", "never more than limit. Default: 0."),
    ],
)
def test_help_gives_the_commands_own_defaults_as_one_would_type_them(capsys, monkeypatch, command, expected):
    monkeypatch.setenv("COLUMNS", "500")
    with pytest.raises(SystemExit):
        main([*command.split(), "--help"])
    assert expected in capsys.readouterr().out


def test_jobs_share_out_the_visible_gpus(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    assert [job["CUDA_VISIBLE_DEVICES"] for job in processes.job_environments(2)] == ["4,5", "6,7"]


@pytest.mark.parametrize(
    ("file", "content", "flags", "expected"),
    [
        ("templates/{family}/bad.jinja", "{{ txet }} Good?", [], ["bad.jinja", "txet"]),
        ("templates/{family}/bad.jinja", "{% if %}", [], ["bad.jinja", "line 1"]),
        ("clusters/bad.yaml", "tasks:\n  a: {sorce: 1}", [], ["bad.yaml", 'Did you mean "source"']),
        ("mine.yaml", "hold_out: [toy_topic]\nlimit: 3", [], ["mine.yaml", "limit", 'under "eval:"']),
        ("mine.yaml", "seed: 1\nseed: 2", [], ["mine.yaml, line 2", "twice"]),
        ("mine.yaml", "train:\n\tlora_r: 2", [], ["mine.yaml, line 2", "tabs"]),
        ("mine.yaml", "eval: {shots: many}", [], ["mine.yaml: eval.shots", "integer"]),
        ("mine.yaml", "recipe: small", [], ["mine.yaml: recipe: unknown key"]),
        ("mine.yaml", "train: {lora_r: true}", [], ["train.lora_r", "not true"]),
        ("mine.yaml", "mixture: {size: 20,000}", [], ["without commas"]),
        ("", "", ["--learning_rat", "1"], ['Did you mean "--learning_rate"']),
        ("", "", ["--shots", "x"], ["flags", "shots"]),
        ("", "", ["--hold_out", "toy_topik"], ['Did you mean "toy_topic"']),
        ("", "", ["--lr_scheduler_type", "cosin"], ["cosine"]),
        ("", "", ["--lora_target_modules", "q_proj,v_prj"], ['no layer "v_prj"']),
        ("", "", ["--model", "./nowhere"], ["./nowhere"]),
        ("", "", ["--launch", "zero33"], ['Did you mean "zero3"']),
        ("", "", ["--batch_size", "16"], ["RLHF stage", "--tokens_per_step"]),
        ("", "", ["--fold", "toy_topic", "--reevaluate"], ["without --fold"]),
        ("", "", ["--fold", "nli"], ['does not hold out "nli"']),
    ],
)
def test_mistakes_are_named_before_weights_load(cli, recipe, tmp_path, forbid_weights, file, content, flags, expected):
    forbid_weights()
    if file:
        path = tmp_path / file.format(family=load_catalog().tasks["toy_reviews"].templates[0].family)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    code, _, err = cli("run", recipe, *flags)
    assert code == 2
    assert [part for part in expected if part not in err] == [], err
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("path", sorted((BUILTIN / "recipes").glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_recipes_load_by_name_and_survive_being_stored(path, tmp_path):
    own_data = {"mixture": {"add": {"mine.jsonl": 0.5}}} if path.stem == "my_data" else {}
    loaded = load_recipe(path.stem, **own_data)
    if not loaded.catalog:  # `superni` runs in the importer's tests, on the Tasks that it needs
        assert all(candidates(loaded, catalog_for(loaded), fold) for fold in loaded.folds)
    with claimed(loaded, tmp_path, {}):
        assert load_recipe(tmp_path / "config.yaml").model_dump() == loaded.model_dump()


def test_a_recipe_saved_on_windows_reads_the_same(recipe, tmp_path):
    shutil.copy(recipe, "clean.yaml")
    (tmp_path / recipe).write_text((tmp_path / recipe).read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_recipe(recipe) == load_recipe("clean.yaml")


def test_the_python_calls_chain_like_the_commands(recipe, tmp_path):
    one = {"hold_out": ["toy_topic"], "eval": {"modes": ["zero-shot"]}}
    whole = flan.run(recipe, **one)
    assert flan.mix(recipe, output_dir="mix", **one)["size"] == 40
    model = flan.train(recipe, data="mix", output_dir="sft", **one)
    parts = flan.evaluate(recipe, model=model, **one)
    assert [cell["score"] for cell in parts["cells"]] == [cell["score"] for cell in whole["cells"]]
    with pytest.raises(flan.FlanError, match="2 folds"):
        flan.train(recipe, output_dir="other")


@pytest.mark.parametrize(("only", "expected"), [(False, ["toy_headlines", "toy_moods"]), (True, ["toy_moods"])])
def test_a_fold_scores_the_named_tasks_or_only_those_it_holds_out(recipe, only, expected):
    loaded = load_recipe(recipe, eval={"tasks": ["toy_headlines", "toy_moods"], "held_out_only": only})
    assert sorted(task.name for task in fold_tasks(loaded, catalog_for(loaded), "toy_sentiment")) == expected


def test_a_path_in_a_recipe_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert load_recipe(output_dir="~/runs").output_dir == tmp_path / "runs"


def test_a_run_resumes_from_a_copy_and_keeps_what_is_in_use(cli, recipe, tmp_path):
    one = ["run", recipe, "--hold_out", "toy_topic", "--modes", "zero-shot", "--weight_decay", "1e-2", "--output_dir"]
    assert cli(*one, "a")[0] == cli(*one, "a")[0] == 0
    adapter = tmp_path / "a/folds/toy_topic/sft/adapter_model.safetensors"
    written = adapter.stat().st_mtime_ns
    shutil.copytree("a", "b")
    assert "b/report.html" in cli("run", "b/config.yaml", "--overwrite")[1]
    assert "would delete" in cli(*one, "a", "--model", adapter.parent, "--overwrite")[2]
    with FileLock(tmp_path / "a/folds/toy_topic/.lock"):
        assert "Another process" in cli(*one, "a", "--overwrite")[2]
    assert adapter.stat().st_mtime_ns == written


def test_a_cluster_is_not_held_out_once_one_that_overlaps_it_was_seen():
    tuned = Provenance("base", False, {"mrpc": "paraphrase"}, [], ["sft"])
    catalog = load_catalog()
    assert [tuned.exposure(name, catalog.excluded([name])) for name in ("nli", "sentiment")] == ["unknown", "held-out"]


@pytest.mark.slow
def test_a_launched_run_goes_on_to_rlhf(cli, recipe, tmp_path):
    (tmp_path / "cpu.yaml").write_text("distributed_type: 'NO'\nuse_cpu: true\nnum_processes: 1\n")
    flags = ["--method", "rloo", "--steps", 1, "--batch_size", 2, "--measure_limit", 2, "--rlhf.max_new_tokens", 3]
    assert cli("run", recipe, "--hold_out", "toy_topic", "--modes", "zero-shot", "--launch", "cpu.yaml", *flags)[0] == 0
    assert {cell["model"] for cell in cells(tmp_path / "runs/mine")} == {"base", "sft", "rlhf"}


def test_a_study_reads_a_runs_flags_as_the_run_does():
    parser = run_parser("study ablate")
    parser.add_argument("source")
    flags, _ = parser.parse_recipe(["rlhf", "--shots", "2", "--steps", "3"])
    assert (flags.eval.shots, flags.mixture.shots, flags.rlhf.steps) == (2, 4, 3)

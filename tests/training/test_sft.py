import json
import math

import pytest
import tiny
import torch
import tuning
from peft import PeftModel, get_peft_model
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModelForCausalLM
from tuning import assert_same_run, logged, recipe, weights

from flan.config.loading import load_recipe, revise
from flan.data.encoding import load_encoder
from flan.engine.loading import load_model
from flan.errors import FlanError
from flan.provenance import Provenance
from flan.storage import BUILTIN
from flan.training import adapters
from flan.training.arguments import check_train
from flan.training.sft import dry_run, train_sft


@pytest.fixture
def data(tmp_path):
    return tuning.write(tmp_path / "rows.jsonl", tuning.rows())


def test_the_command_gives_a_pinned_loss_curve_and_an_ordinary_adapter(cli, tiny_model, data, tmp_path):
    out = tmp_path / "out"
    flags = "--dtype float32 --lora-r 4 --learning_rate 1e-2 --tokens_per_step 200 --num_train_epochs 3".split()  # noqa: SIM905
    code, stdout, stderr = cli("train", "--model", tiny_model, "--data", data, "--output_dir", out, *flags)
    assert (code, stdout) == (0, f"{out}\n")
    assert all(text in stderr for text in ("50.0%", "</s>⟧")) and min(logged(out, "tokens_per_second")) > 0
    assert logged(out) == pytest.approx([6.2348, 6.1979, 6.1539, 6.1248, 6.0871, 6.0917], abs=1e-3)
    tuned = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny_model), out)
    assert all(weight.any() for name, weight in tuned.named_parameters() if "lora_B" in name)
    assert Provenance.load(out).tasks == {"left": "sentiment", "right": "nli"}
    assert not list(out.glob("checkpoint-*"))


def test_full_tuning_equals_a_plain_loop_over_whole_batches(tiny_model, data, tmp_path):
    settings = {"optim": "sgd", "learning_rate": 0.5, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    whole = recipe(tiny_model, lora_r=0, tokens_per_step=10**6, tokens_per_pack=60, max_steps=3, **settings)
    train_sft(whole, tmp_path / "out", data)
    model, rows, losses = load_model(str(tiny_model), dtype="float32"), tuning.rows(), []
    pairs = load_encoder(str(tiny_model)).encode([r["prompt"] for r in rows], [r["completion"] for r in rows])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(3):
        sums = [
            model(torch.tensor([p + t]), labels=torch.tensor([[-100] * len(p) + t])).loss * len(t) for p, t in pairs
        ]
        loss = sum(sums) / sum(len(target) for _, target in pairs)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert logged(tmp_path / "out") == pytest.approx(losses, rel=1e-5)
    torch.testing.assert_close(weights(tmp_path / "out"), dict(model.state_dict()))


@pytest.mark.parametrize("change", [{"tokens_per_pack": 20}, {"gradient_checkpointing": "true"}])
def test_saving_memory_changes_no_result(tiny_model, data, tmp_path, change):
    settings = {"validation_rows": 2, "ranking_weight": 0.5, "adam_epsilon": 1e-4}
    train_sft(recipe(tiny_model, **settings), tmp_path / "plain", data)
    train_sft(recipe(tiny_model, **settings, **change), tmp_path / "lean", data)
    assert_same_run(tmp_path / "plain", tmp_path / "lean")


@pytest.mark.parametrize(
    ("model", "dtype", "settings"),
    [
        ("tiny_t5", "float32", {}),
        ("tiny_t5", "float32", {"lora_r": 0, "optim": "adafactor", "gradient_checkpointing": True}),
        ("tiny_model", "bfloat16", {"loss_weighting": "example"}),
        ("tiny_model", "bfloat16", {"lora_r": 0}),
        pytest.param("tiny_chat", "float32", {"qlora": True}, marks=pytest.mark.slow),
    ],
)
def test_each_way_of_tuning_learns_and_keeps_fp32_weights(request, data, tmp_path, model, dtype, settings):
    if "qlora" in settings:
        pytest.importorskip("bitsandbytes")
    chosen = recipe(request.getfixturevalue(model), {"dtype": dtype}, tokens_per_step=10**6, max_steps=6, **settings)
    train_sft(chosen, tmp_path / "out", data)
    assert logged(tmp_path / "out")[-1] < logged(tmp_path / "out")[0] - 0.1
    assert {weight.dtype for weight in weights(tmp_path / "out").values()} == {torch.float32}


def test_lora_keeps_logits_in_bf16_whatever_the_launch_config_says(tiny_model, data, tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    types = []

    def look(model):
        types.append(model(input_ids=torch.tensor([[2, 9]])).logits.dtype)
        return torch.zeros(())

    train_sft(recipe(tiny_model, {"dtype": "bfloat16"}, max_steps=1), tmp_path / "out", data, penalty=look)
    assert types == [torch.bfloat16]


def test_a_penalty_is_added_once_a_step(tiny_model, data, tmp_path):
    chosen = recipe(tiny_model, tokens_per_pack=20, max_steps=1)
    train_sft(chosen, tmp_path / "plain", data)
    train_sft(chosen, tmp_path / "fined", data, penalty=lambda model: torch.tensor(3.0))
    assert logged(tmp_path / "fined")[0] == pytest.approx(logged(tmp_path / "plain")[0] + 3)


def test_validation_loss_is_logged_per_task_to_the_file_and_tensorboard(tiny_model, data, tmp_path):
    out = tmp_path / "out"
    train_sft(recipe(tiny_model, validation_rows=3, eval_steps=2, max_steps=4, report_to="tensorboard"), out, data)
    left, right, both = (logged(out, key) for key in ("eval_loss/left", "eval_loss/right", "eval_loss"))
    assert len(left) == 2 and min(left[0], right[0]) < both[0] < max(left[0], right[0])
    (events,) = out.rglob("events.out.tfevents.*")
    board = EventAccumulator(str(events)).Reload()
    assert [event.value for event in board.Scalars("eval/loss/left")] == pytest.approx(left)
    assert [event.value for event in board.Scalars("train/loss")] == pytest.approx(logged(out))


def test_the_best_checkpoint_can_be_the_result(tiny_model, data, tmp_path):
    out, best = tmp_path / "out", {"load_best_model_at_end": True, "greater_is_better": True, "eval_steps": 2}
    train_sft(recipe(tiny_model, validation_rows=3, max_steps=8, **best), out, data)
    torch.testing.assert_close(weights(out), weights(out / "checkpoint-2"))


def test_the_cosine_schedule_runs_exactly_once(tiny_model, data, tmp_path):
    train_sft(recipe(tiny_model, max_steps=8, tokens_per_pack=20), tmp_path / "out", data)
    cosine = [1e-2 * (1 + math.cos(math.pi * step / 8)) / 2 for step in range(8)]
    assert logged(tmp_path / "out", "learning_rate") == pytest.approx(cosine)


def test_an_adapter_is_tuned_further_and_remembers_both_stages(tiny_model, data, tmp_path):
    first, second, full = (tmp_path / name for name in ("first", "second", "full"))
    once = {"tokens_per_step": 10**6, "max_steps": 1}
    train_sft(recipe(tiny_model, **once), first, data)
    bare = tuning.write(tmp_path / "bare.jsonl", [{k: r[k] for k in ("prompt", "completion")} for r in tuning.rows()])
    train_sft(recipe(first, **once), second, bare)
    train_sft(recipe(first, lora_r=0, **once), full, bare)
    assert logged(full) == pytest.approx(logged(second)) and logged(second) < logged(first)
    remembered = Provenance.load(second)
    assert (remembered.base_model, remembered.stages) == (str(tiny_model), ["sft", "sft"])
    assert [remembered.exposure(cluster) for cluster in ("nli", "translation")] == ["held-in", "unknown"]
    with pytest.raises(FlanError, match='was tuned on Task "right" of cluster "nli"'):
        train_sft(recipe(first, {"hold_out": ["nli"]}), tmp_path / "refused", bare)


def test_someone_elses_adapter_leaves_no_cluster_known_to_be_unseen(tiny_model, data, tmp_path):
    train_sft(recipe(tiny_model, max_steps=1), tmp_path / "theirs", data)
    assert Provenance.load(tmp_path / "theirs").exposure("translation") == "held-out"
    (tmp_path / "theirs/flan.json").unlink()
    train_sft(recipe(tmp_path / "theirs", max_steps=1), tmp_path / "ours", data)
    assert Provenance.load(tmp_path / "ours").exposure("translation") == "unknown"


def test_an_adapter_finds_its_base_from_another_directory(tiny_model, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tiny_model.parent)
    train_sft(recipe(tiny_model.name, max_steps=1), tmp_path / "out", data)
    assert json.loads((tmp_path / "out/adapter_config.json").read_text())["base_model_name_or_path"] == str(tiny_model)


def test_new_chat_tokens_are_trained_and_saved_or_refused(data, tmp_path):
    model, tokenizer = tiny.model(), tiny.tokenizer(chat=True)
    model.get_input_embeddings().weight.data[3:5] = 0
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "blank")
    with pytest.raises(FlanError, match=r"never been trained on <\|start\|>, <\|end\|>"):
        train_sft(recipe(tmp_path / "blank"), tmp_path / "out", data)
    train_sft(recipe(tmp_path / "blank", lora_modules_to_save=["embed_tokens", "lm_head"]), tmp_path / "out", data)
    assert weights(tmp_path / "out")["base_model.model.model.embed_tokens.weight"][3].any()

    tokenizer.add_tokens([f"<{number}>" for number in range(tiny.VOCAB)] + ["ootbal"])
    tokenizer.save_pretrained(tmp_path / "blank")
    with pytest.raises(FlanError, match="has 512 embeddings"):
        train_sft(recipe(tmp_path / "blank"), tmp_path / "beyond", data)


def test_every_mistake_in_the_settings_is_reported_together():
    wrong = {"weight_decy": 1, "gradient_accumulation_steps": 2, "optim": "adafacter", "max_steps": "many"}
    with pytest.raises(FlanError) as raised:
        check_train(load_recipe(train=wrong | {"qlora": True, "lora_r": 0, "report_to": "tensorbored"}))
    for text in ('"weight_decay"?', "tokens_per_step", '"adafactor"?', "'many'", "4-bit", "not installed"):
        assert text in str(raised.value)


def test_text_from_yaml_and_flags_gets_the_type_of_its_field():
    given = {"adam_epsilon": "1e-6", "tf32": "false", "save_steps": "5", "run_name": 7, "report_to": "none"}
    typed = {"adam_epsilon": 1e-6, "tf32": False, "save_steps": 5, "run_name": "7", "report_to": []}
    assert check_train(load_recipe(train=given)) == typed


@pytest.mark.parametrize("path", sorted(BUILTIN.glob("recipes/*.yaml")), ids=lambda path: path.stem)
def test_shipped_recipes_have_valid_training_settings(path):
    assert check_train(load_recipe(path)).keys() == load_recipe(path).train.model_extra.keys()


def test_a_misspelt_layer_is_refused(tiny_model, data, tmp_path):
    with pytest.raises(FlanError, match=r'no layer "v_prj"\. Did you mean "v_proj"'):
        train_sft(recipe(tiny_model, lora_target_modules=["q_proj", "v_prj"]), tmp_path / "out", data)


def test_a_dry_run_shows_the_plan_and_loads_and_writes_nothing(cli, tiny_model, data, tmp_path, monkeypatch):
    monkeypatch.delattr(adapters, "load_model")
    flags = ["--tokens_per_step", 100, "--max_steps", 7, "--output_dir", tmp_path / "out", "--dry_run"]
    code, out, _ = cli("train", "--model", tiny_model, "--data", data, *flags)
    assert code == 0 and all(text in out for text in ("24 examples", "sentiment", "⟦", "7 steps"))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("epochs", "warned"), [(1, True), (100, False)])
def test_a_run_too_short_to_learn_says_so(cli, tiny_model, data, epochs, warned):
    code, out, _ = cli("train", "--model", tiny_model, "--data", data, "--num_train_epochs", epochs, "--dry_run")
    assert code == 0 and ("So few steps" in out) == warned


def test_layers_tuned_in_full_beside_lora_work_in_bfloat16(tiny_model, data, tmp_path):
    half = {"dtype": "bfloat16"}
    train_sft(recipe(tiny_model, half, lora_modules_to_save=["embed_tokens", "lm_head"]), tmp_path / "first", data)
    train_sft(recipe(tmp_path / "first", half), tmp_path / "further", data)
    assert logged(tmp_path / "further")[-1] < logged(tmp_path / "first")[0]


def test_the_end_token_carries_loss_when_it_is_also_the_pad_token(tmp_path):
    model, tokenizer = tiny.model(pad_token_id=1), tiny.tokenizer()
    tokenizer.pad_token = tokenizer.eos_token
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "base")
    data = tuning.write(tmp_path / "one.jsonl", [{"prompt": "the coin", "completion": " is"}])
    train_sft(recipe(tmp_path / "base"), tmp_path / "out", data)
    prompt, whole = tokenizer.encode("the coin"), [*tokenizer.encode("the coin is"), 1]
    labels = [-100] * len(prompt) + whole[len(prompt) :]
    expected = model(torch.tensor([whole]), labels=torch.tensor([labels])).loss.item()
    assert logged(tmp_path / "out") == pytest.approx([expected], abs=1e-5)


@pytest.mark.parametrize("settings", [{"lora_r": 0}, {"lora_modules_to_save": ["norm"]}, {}], ids=str)
def test_mixed_precision_keeps_the_forest(tiny_model, data, tmp_path, capsys, settings):
    mixed = revise(recipe(tiny_model, max_steps=1, **settings), dtype="bfloat16")
    train_sft(mixed, tmp_path / "out", data=data)
    assert logged(tmp_path / "out") and "padded" not in capsys.readouterr().err


@pytest.mark.parametrize(("layers", "embeddings"), [("all-linear", 0), ("q_proj,embed_tokens", 1)])
def test_saving_an_adapter_asks_nothing_of_the_hub(tiny_model, data, tmp_path, monkeypatch, layers, embeddings):
    def named_as_on_the_hub(model, *args, **kwargs):
        model.name_or_path = "someone/model"
        return get_peft_model(model, *args, **kwargs)

    asked = []
    monkeypatch.setattr(adapters, "get_peft_model", named_as_on_the_hub)
    monkeypatch.setattr("peft.utils.save_and_load.check_file_exists_on_hf_hub", lambda *file: asked.append(file))
    train_sft(recipe(tiny_model, max_steps=2, save_steps=1, lora_target_modules=layers), tmp_path / "out", data)
    assert asked == []
    assert sum("embed_tokens.base_layer" in name for name in weights(tmp_path / "out")) == embeddings


def test_paths_may_be_text(tiny_model, data, tmp_path):
    train_sft(recipe(tiny_model, max_steps=1), str(tmp_path / "out"), str(data))
    assert Provenance.load(tmp_path / "out").stages[-1] == "sft"


def test_the_overview_lists_the_largest_tasks_and_counts_the_rest(tiny_model, tmp_path):
    rows = [row | {"task": f"made_up_{number}"} for number, row in enumerate(tuning.rows(75))]
    told = dry_run(recipe(tiny_model), tuning.write(tmp_path / "rows.jsonl", rows))
    assert told.count("made_up_") == 70 and "and 5 more Tasks, with 5 rows" in told

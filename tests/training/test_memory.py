import inspect

import pytest
import tiny
import torch
import tuning
from peft import LoraConfig, get_peft_model
from transformers import Trainer
from tuning import assert_same_run, recipe

from flan.engine import devices
from flan.engine.forward import Forward
from flan.engine.lora import speed_up
from flan.engine.requests import Pair
from flan.errors import FlanError
from flan.training.sft import train_sft, trainer
from flan.training.sft.memory import Needs, kept_keys

SETTINGS = {"tokens_per_step": 300, "adam_epsilon": 1e-4, "validation_rows": 2}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tuning.write(tmp_path_factory.mktemp("data") / "rows.jsonl", tuning.rows(40))


@pytest.fixture(scope="module")
def roomy(tiny_model, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("roomy") / "out"
    train_sft(recipe(tiny_model, **SETTINGS), folder, data)
    return folder


@pytest.fixture
def limit(monkeypatch):
    """Makes a backward pass run out of memory, half done, where `fits(tokens, model)` is false."""

    def set_limit(fits):
        def call(self, pairs, wrapped=None):
            logprobs = plain(self, pairs, wrapped)
            if logprobs.requires_grad and not fits(sum(len(pair.inputs) for pair in pairs), self.core):
                logprobs.sum().backward()
                raise torch.OutOfMemoryError
            return logprobs

        monkeypatch.setattr(Forward, "__call__", call)

    plain = Forward.__call__
    monkeypatch.setattr(trainer, "clear_device_cache", lambda **_: None)
    return set_limit


def recomputes(model):
    return model.model.layers[0].gradient_checkpointing


@pytest.mark.parametrize("length", [200, 2000])
def test_the_estimate_is_a_little_above_what_a_pass_keeps(length):
    model = tiny.model(hidden_size=128, head_dim=32, intermediate_size=512, num_hidden_layers=8)
    model = get_peft_model(model, LoraConfig(r=4, target_modules="all-linear"))
    speed_up(model)
    weights, kept = {weight.data_ptr() for weight in model.parameters()}, {}

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        Forward(model)([Pair([row] * (length - 19), [7] * 20) for row in range(2000 // length)])
    measured = sum(size for address, size in kept.items() if address not in weights)
    needs = Needs.of(model.get_base_model(), torch.float32, 20 / length, kept_keys(length, torch.device("cpu")))
    assert measured < 2000 * needs.per_token < 1.7 * measured


def test_little_free_memory_turns_checkpointing_on_beforehand_unless_the_recipe_says_not(
    tiny_model, data, roomy, tmp_path, monkeypatch, limit
):
    monkeypatch.setattr(trainer, "free_bytes", lambda _: 10**6)
    passes = []
    limit(lambda _, model: passes.append(recomputes(model)) or True)
    train_sft(recipe(tiny_model, **SETTINGS), tmp_path / "tight", data)
    assert set(passes) == {True}
    assert_same_run(tmp_path / "tight", roomy)
    passes.clear()
    train_sft(recipe(tiny_model, gradient_checkpointing=False, max_steps=1), tmp_path / "told", data)
    assert set(passes) == {False}


@pytest.mark.parametrize(
    ("fits", "said"),
    [(lambda tokens, _: tokens < 150, "tokens in a pack"), (lambda _, model: recomputes(model), "recomputed")],
    ids=["smaller packs", "checkpointing"],
)
def test_a_step_that_runs_out_of_memory_is_done_again_with_less(
    tiny_model, data, roomy, tmp_path, limit, capsys, fits, said
):
    limit(fits)
    train_sft(recipe(tiny_model, **SETTINGS), tmp_path / "out", data)
    assert said in capsys.readouterr().err
    assert_same_run(tmp_path / "out", roomy)


def test_an_example_that_never_fits_is_named_as_the_cause(tiny_model, data, tmp_path, limit):
    limit(lambda *_: False)
    with pytest.raises(FlanError, match="even for one Example"):
        train_sft(recipe(tiny_model), tmp_path / "out", data)


def test_free_memory_heeds_a_containers_limit_and_the_other_ranks(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_CGROUP", tmp_path)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    (tmp_path / "memory.max").write_text("5000\n")
    (tmp_path / "memory.stat").write_text("anon 1000\nfile 3000\n")
    assert devices.free_bytes(torch.device("cpu")) == 2000


def test_the_trainer_still_calls_the_private_method_that_we_extend_with_the_model_wrapped():
    assert "self._prepare_for_training(" in inspect.getsource(Trainer)
    assert "self.model_wrapped = " in inspect.getsource(Trainer._prepare_for_training)

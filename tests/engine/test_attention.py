import pytest
import tiny
import torch
import transformers
from plain import alone, errors_on_large_scores, some_pairs, with_gradients

from flan.engine import activations, blocks
from flan.engine.attention import Varlen, attention_over
from flan.engine.forest import build_forest, split_by_prefix
from flan.engine.forward import Forward
from flan.engine.local import Engine
from flan.engine.requests import Pair, Request, Turn

CPU = torch.device("cpu")


@pytest.fixture
def short_spans(monkeypatch):
    monkeypatch.setattr(blocks, "MOST_KEYS", 100)
    monkeypatch.setattr(blocks, "_SPAN", 24)
    monkeypatch.setattr(blocks, "_CPU_BATCH", 128)


@pytest.mark.parametrize("trunk", [0, 32])
@pytest.mark.parametrize("most_keys", [2048, 16], ids=["blocks", "spans"])
@pytest.mark.parametrize("autocast", [False, True])
def test_large_attention_scores_are_as_exact_as_in_sdpa(monkeypatch, trunk, most_keys, autocast):
    monkeypatch.setattr(blocks, "MOST_KEYS", most_keys)
    with torch.autocast("cpu", enabled=autocast):
        *ours, sdpa = errors_on_large_scores(blocks.Blocks, "cpu", trunk)
    assert max(ours) < 2 * sdpa < 0.01


def test_spans_among_blocks_give_the_plain_numbers_gradients_and_text(short_spans):
    model, pairs = tiny.model(initializer_range=0.2), some_pairs()
    expected = with_gradients(model, torch.cat([alone(model, pair) for pair in pairs]))
    prompts = [[*range(5, 125), *pair.context] for pair in pairs[::4]]
    written = [model.generate(torch.tensor([prompt]), max_new_tokens=4)[0, -4:].tolist() for prompt in prompts]
    torch.testing.assert_close(with_gradients(model, Forward(model)(pairs)), expected, atol=1e-4, rtol=1e-4)
    engine = Engine(model, tiny.tokenizer())
    engine._halvings = 5  # so that later prompts arrive after the shared start is cached
    assert [list(reply.tokens) for (reply,) in engine.generate([Request((Turn(p, 4),)) for p in prompts])] == written


def test_what_training_keeps_of_attention_grows_with_the_length_and_not_its_square(short_spans):
    forward = Forward(tiny.model())

    def kept(length):
        sizes = {}

        def note(tensor):
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            forward([Pair([5 + at % 400 for at in range(length)], [7])])
        return sum(sizes.values())

    short, middle, long = kept(400), kept(800), kept(1200)
    assert long - middle == pytest.approx(middle - short, rel=0.02)


def test_a_prompt_longer_than_a_pack_is_computed_once_and_its_keys_are_not_copied_for_each_option():
    rows = [[*range(9000), option, 7] for option in range(100)]
    assert len(split_by_prefix(rows, nodes=2048)) == 1
    assert isinstance(attention_over(build_forest(rows), Varlen, CPU), blocks.Blocks)
    assert isinstance(attention_over(build_forest(rows[:4]), Varlen, CPU), Varlen)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("llama", {}),
        ("gpt2", {}),
        ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}),
    ],
)
@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_last_layer_runs_on_the_scored_tokens_only(kind, settings, checkpointing):
    model, pairs = tiny.model(kind, initializer_range=0.2, **settings).train(), some_pairs()
    expected = with_gradients(model, torch.cat([alone(model, pair) for pair in pairs]))
    if checkpointing:
        model.gradient_checkpointing_enable()
    forward, rows = Forward(model), []
    forward.verify()
    last = [layer for name, layer in model.named_modules() if name.endswith(".mlp")][-1]
    last.register_forward_pre_hook(lambda _, args: rows.append(args[0].shape[1]))
    torch.testing.assert_close(with_gradients(model, forward(pairs)), expected, atol=1e-4, rtol=1e-4)
    assert max(rows) <= sum(len(pair.continuation) for pair in pairs)


def test_a_last_layer_whose_mlp_mixes_tokens_is_run_whole():
    model, pairs = tiny.model(initializer_range=0.2), some_pairs()
    # Stands in for any MLP that cannot take a subset of the rows.
    seen = []
    model.model.layers[-1].input_layernorm.register_forward_hook(lambda _, args, __: seen.append(args[0]))
    model.model.layers[-1].mlp.down_proj.register_forward_hook(lambda _, args, output: output + seen[-1])
    expected, forward = torch.cat([alone(model, pair) for pair in pairs]), Forward(model)
    forward.verify()
    assert forward.path == "forest"
    torch.testing.assert_close(forward(pairs), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", activations.PLAIN_NORMS)
def test_the_fused_norm_is_each_familys_own(family):
    package = {"Qwen3Moe": "qwen3_moe"}.get(family, family.lower())
    source = getattr(getattr(transformers.models, package), f"modeling_{package}")
    layer, states = getattr(source, f"{family}RMSNorm")(16, eps=0.1), torch.randn(3, 5, 16)
    torch.nn.init.normal_(layer.weight)
    torch.testing.assert_close(activations.fused_norm(layer, states), layer(states))

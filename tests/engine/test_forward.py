import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model
from plain import alone, some_pairs, with_gradients
from transformers import BartConfig, BartForConditionalGeneration

from flan.engine import attention, lora
from flan.engine.activations import fuse_activations
from flan.engine.cpu import frozen_weights as products
from flan.engine.forest import build_forest, split_by_prefix
from flan.engine.forward import Forward
from flan.engine.head import centre_head
from flan.engine.local import Engine
from flan.engine.lora import speed_up
from flan.engine.requests import Pair

LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "factor": 2.0}
MODELS = {
    "llama": ("llama", {}, "forest"),
    "qwen2": ("qwen2", {}, "forest"),
    "gpt2": ("gpt2", {}, "forest"),
    "mistral, long window": ("mistral", {"sliding_window": 4096}, "forest"),
    "mistral, short window": ("mistral", {"sliding_window": 8}, "padded"),
    "gemma2": ("gemma2", {"_attn_implementation": "eager", "attn_logit_softcapping": 2.0}, "padded"),
    "bloom": ("bloom", {}, "padded"),
}
sequences = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=8), min_size=1, max_size=12)


def sharp(kind, **settings):
    """Large weights, so that attending to the wrong token shows."""
    return tiny.model(kind, **({} if kind == "t5" else {"initializer_range": 0.2}), **settings)


@pytest.mark.parametrize(("kind", "settings", "path"), [*MODELS.values(), ("t5", {}, "padded")], ids=[*MODELS, "t5"])
def test_log_probabilities_and_gradients_equal_one_sequence_at_a_time(kind, settings, path):
    model, pairs = sharp(kind, **settings), some_pairs()
    each = [alone(model, pair) for pair in pairs]
    expected = with_gradients(model, torch.cat(each))
    forward = Forward(model, 256)
    forward.verify()
    assert forward.path == path
    assert bool(forward.reason) == (path == "padded")
    torch.testing.assert_close(with_gradients(model, forward(pairs)), expected, atol=1e-4, rtol=1e-4)
    scored = Engine(model, tiny.tokenizer(), 256).score(pairs)
    assert [found.logprob for found in scored] == pytest.approx([x.sum().item() for x in each], abs=2e-4)


def test_positions_scaled_by_the_longest_input_are_scored_alone():
    rope = LONGROPE | {"original_max_position_embeddings": 64, "rope_theta": 10000.0}
    model, pairs = sharp("llama", rope_parameters=rope, max_position_embeddings=256), some_pairs()
    expected = [alone(model, pair).sum().item() for pair in pairs]
    engine = Engine(model, tiny.tokenizer(), 256)
    assert engine.path == "padded"
    assert [found.logprob for found in engine.score(pairs)] == pytest.approx(expected, abs=2e-4)


def test_a_model_that_ignores_the_layout_is_caught_at_load():
    model = sharp("llama")
    model.model.register_forward_pre_hook(lambda _, a, kw: (a, kw | {"position_ids": None}), with_kwargs=True)
    forward = Forward(model)
    assert forward.path == "forest"
    forward.verify()
    assert (forward.path, "did not match" in forward.reason) == ("padded", True)


def test_sequences_too_long_for_plain_products_take_the_fused_kernel():
    model = sharp("llama", max_position_embeddings=4096)
    pair = Pair([5 + i % 400 for i in range(2200)], [9, 10])
    torch.testing.assert_close(Forward(model, 4096)([pair]), alone(model, pair), atol=1e-4, rtol=1e-4)


def test_segments_for_the_variable_length_kernel_describe_the_forest(monkeypatch):
    """The kernel needs CUDA, so this stands in its documented meaning: causal, aligned at the bottom right."""

    def kernel(query, key, value, q_bounds, k_bounds, *_, scale, **__):
        outputs = []
        for i in range(len(q_bounds) - 1):
            q, k, v = (
                x[b[i] : b[i + 1]].transpose(0, 1) for x, b in ((query, q_bounds), (key, k_bounds), (value, k_bounds))
            )
            mask = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool).tril(k.shape[1] - q.shape[1])
            attend = torch.nn.functional.scaled_dot_product_attention
            outputs.append(attend(q, k, v, mask, scale=scale, enable_gqa=True).transpose(0, 1))
        return torch.cat(outputs)

    monkeypatch.setattr(attention.varlen, "varlen_attn", kernel)
    forward, pairs = Forward(sharp("llama")), some_pairs()
    expected = forward(pairs)
    forward.layout = attention.Varlen
    torch.testing.assert_close(forward(pairs), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_fused_lora_equals_pefts(kind, monkeypatch):
    monkeypatch.setattr(products, "_SMALLEST", 0)
    config = LoraConfig(
        r=4, lora_alpha=12, target_modules="all-linear", init_lora_weights=False, fan_in_fan_out=kind == "gpt2"
    )
    model, pairs = get_peft_model(sharp(kind), config), some_pairs()
    forward, names = Forward(model), list(model.state_dict())
    expected = with_gradients(model, forward(pairs))
    speed_up(model)
    torch.testing.assert_close(with_gradients(model, forward(pairs)), expected, atol=2e-4, rtol=1e-3)
    assert list(model.state_dict()) == names
    with model.disable_adapter():
        torch.testing.assert_close(forward(pairs), Forward(sharp(kind))(pairs))


@pytest.mark.parametrize("rate", [0.05, 0.5])
def test_fused_dropout_equals_pefts_under_the_same_masks(rate, monkeypatch):
    config = LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False, lora_dropout=rate)
    model, pairs = get_peft_model(sharp("llama"), config).train(), some_pairs()
    forward = Forward(model)
    with monkeypatch.context() as patched:
        patched.setattr(torch.nn.Dropout, "forward", lambda _, x: x * lora._kept(x, rate) / (1 - rate))
        torch.manual_seed(0)
        expected = with_gradients(model, forward(pairs))
    speed_up(model)
    monkeypatch.delattr(torch.nn.Dropout, "forward")
    torch.manual_seed(0)
    torch.testing.assert_close(with_gradients(model, forward(pairs)), expected, atol=2e-4, rtol=1e-3)
    model.eval()
    assert torch.equal(forward(pairs), forward(pairs))


@pytest.mark.parametrize("rate", [0.05, 0.5, 0.9])
def test_dropout_drops_each_of_a_draws_four_elements_at_its_rate(rate):
    torch.manual_seed(0)
    kept = lora._kept(torch.empty(50_000, 4), rate)
    assert kept.mean(0).tolist() == pytest.approx([1 - rate] * 4, abs=0.01)
    assert kept.prod(1).mean().item() == pytest.approx((1 - rate) ** 4, abs=0.01)


def test_the_padded_path_gives_the_head_only_the_tokens_that_are_scored():
    model, pairs = sharp("llama"), some_pairs()
    forward, seen = Forward(model), []
    forward.layout = None
    model.lm_head.register_forward_hook(lambda *call: seen.append(call[-1].shape[:-1].numel()))
    assert len(forward(pairs)) == seen[0] == sum(len(pair.continuation) for pair in pairs)


def test_greedy_says_whether_every_token_was_the_first_choice():
    model = sharp("llama")
    best = model.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=3, do_sample=False)[0, 3:].tolist()
    scored = Engine(model, tiny.tokenizer()).score([Pair([5, 6, 7], best), Pair([5, 6, 7], [*best[:2], best[2] + 1])])
    assert [found.greedy for found in scored] == [True, False]


@given(sequences)
def test_a_forest_holds_each_prefix_once_and_nodes_see_their_ancestors(rows):
    forest = build_forest(rows)
    assert len(forest) == len({tuple(row[: end + 1]) for row in rows for end in range(len(row))})
    for row, path in zip(rows, forest.paths, strict=True):
        assert forest.tokens[path].tolist() == row
        assert forest.positions[path].tolist() == list(range(len(row)))
        assert [k for k in range(len(forest)) if k <= path[-1] < forest.ends[k]] == path.tolist()


@given(sequences, st.integers(0, 20))
def test_forests_hold_every_sequence_once(rows, nodes):
    assert sorted(index for group in split_by_prefix(rows, nodes) for index in group) == list(range(len(rows)))


def test_a_centred_head_keeps_bfloat16_logits_far_from_zero_precise():
    model = tiny.model("llama").bfloat16()
    head, states = model.lm_head, torch.randn(8, 32).bfloat16()
    head.weight.data[:, 0], states[:, 0] = 1, -100
    exact = (states.float() @ head.weight.float().T).log_softmax(-1)
    before = (head(states).float().log_softmax(-1) - exact).abs().max()
    centre_head(model)
    assert (head(states).float().log_softmax(-1) - exact).abs().max() < 0.01 < 0.1 < before


@pytest.mark.parametrize("kind", ["llama", "gpt2", "t5"])
def test_rearranged_weights_give_the_same_numbers_and_never_go_stale(kind, monkeypatch):
    monkeypatch.setattr(products, "_SMALLEST", 0)
    monkeypatch.setattr(products, "_PATIENCE", 0)
    monkeypatch.setattr(products, "_FEW_ROWS", 10**6)
    plain, frozen, pairs = sharp(kind), sharp(kind), some_pairs()
    products.freeze_products(frozen)
    with torch.no_grad():
        for _ in range(2):
            torch.testing.assert_close(Forward(frozen)(pairs), Forward(plain)(pairs), atol=1e-4, rtol=1e-4)
            for weight in (*plain.parameters(), *frozen.parameters()):
                weight.mul_(0.5)


@pytest.mark.parametrize(("rows", "plain_calls"), [(3, 12), (128, 12), (129, 20)])
def test_in_float32_only_a_long_job_of_thin_products_rearranges_weights(monkeypatch, rows, plain_calls):
    monkeypatch.setattr(products, "_AVX512", False)
    layer, x = torch.nn.Linear(256, 256), torch.randn(rows, 256)
    rearrange, copies = products._rearranged, []
    if not products._works(x.dtype):
        pytest.skip("this build of torch cannot rearrange weights")
    monkeypatch.setattr(products, "_rearranged", lambda weight: copies.append(weight) or rearrange(weight))
    monkeypatch.setattr(products, "free_bytes", lambda _: float("inf"))
    expected = layer(x).detach()
    products.freeze_products(layer)
    with torch.no_grad():
        for call in range(1, 16):
            torch.testing.assert_close(layer(x), expected)
            assert len(copies) == (call > plain_calls)


@pytest.mark.parametrize(
    ("dtype", "avx512", "copied"), [(torch.float32, False, 0), (torch.float32, True, 3), (torch.bfloat16, False, 3)]
)
def test_training_copies_weights_only_where_that_pays_and_only_so_many(monkeypatch, dtype, avx512, copied):
    monkeypatch.setattr(products, "_AVX512", avx512)
    weights, copies = [torch.randn(256, 256).to(dtype) for _ in range(4)], []
    monkeypatch.setattr(products, "_arranged", type(products._arranged)())
    monkeypatch.setattr(products, "TRAINING_BYTES", 3 * weights[0].nbytes)
    monkeypatch.setattr(products, "_works", lambda _: True)
    monkeypatch.setattr(products, "_rearranged", lambda weight: copies.append(weight) or weight)
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", lambda x, weight, *_: x @ weight.T)
    for weight in weights:
        for transposed in (False, True):
            products.frozen_product(torch.ones(4, 256, dtype=dtype), weight, None, transposed, training=True)
    assert len(copies) == copied


@pytest.mark.parametrize(("kind", "settings"), [("gpt2", {}), ("t5", {"feed_forward_proj": "gated-gelu"})])
def test_fused_activations_give_the_same_numbers_and_gradients(kind, settings):
    model, pairs = sharp(kind, **settings), some_pairs()
    expected = with_gradients(model, Forward(model)(pairs))
    fuse_activations(model)
    assert any(type(layer) is torch.nn.GELU for layer in model.modules())
    torch.testing.assert_close(with_gradients(model, Forward(model)(pairs)), expected, atol=1e-4, rtol=1e-4)


def bart():
    torch.manual_seed(0)
    sizes = {"layers": 2, "attention_heads": 4, "ffn_dim": 64}
    shape = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    return BartForConditionalGeneration(BartConfig(vocab_size=tiny.VOCAB, d_model=32, init_std=0.2, **shape)).eval()


@pytest.mark.parametrize("make", [lambda: sharp("t5"), bart], ids=["t5", "bart"])
def test_an_encoder_decoder_projects_each_question_once_for_all_its_options(make):
    model, pairs = make(), some_pairs()
    expected = [alone(model, pair).sum().item() for pair in pairs]
    engine, rows = Engine(model, tiny.tokenizer()), []
    names = ("block.0.layer.1.EncDecAttention.k", "layers.0.encoder_attn.k_proj")
    keys = next(layer for name, layer in model.get_decoder().named_modules() if name in names)
    keys.register_forward_hook(lambda _, inputs, output: rows.append(len(output)))
    assert [found.logprob for found in engine.score(pairs)] == pytest.approx(expected, abs=2e-4)
    assert sum(rows) == len({tuple(pair.context) for pair in pairs}) < len(pairs)


def test_a_decoder_that_misreads_its_cache_is_caught_at_load():
    model, pairs, names = sharp("t5"), some_pairs(), {"cache", "past_key_values"}
    model.register_forward_pre_hook(lambda _, a, kw: (a, {k: kw[k] for k in kw.keys() - names}), with_kwargs=True)
    expected = [alone(model, pair).sum().item() for pair in pairs]
    scored = Engine(model, tiny.tokenizer()).score(pairs)
    assert [found.logprob for found in scored] == pytest.approx(expected, abs=2e-4)

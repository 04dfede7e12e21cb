"""The engine's plain twin, one sequence at a time through the model's own forward, and inputs for both."""

import random

import torch

from flan.engine.requests import Pair


def some_pairs():
    rng = random.Random(0)

    def tokens(low, high):
        return [rng.randrange(5, 500) for _ in range(rng.randint(low, high))]

    shots = tokens(90, 90)
    questions = [shots + tokens(3, 30) for _ in range(3)] + [tokens(1, 150) for _ in range(4)] + [[7]]
    pairs = [Pair(question, tokens(1, 5)) for question in questions for _ in range(rng.randint(1, 3))]
    return [*pairs, pairs[0], Pair(shots[:10], shots[10:14])]


def alone(model, pair):
    context, continuation = (torch.tensor([tokens], device=model.device) for tokens in pair)
    if model.config.is_encoder_decoder:
        logits = model(input_ids=context, labels=continuation).logits[0]
    else:
        logits = model(input_ids=torch.cat([context, continuation], 1)).logits[0, len(pair.context) - 1 : -1]
    return logits.float().log_softmax(-1).gather(1, continuation.T)[:, 0]


def with_gradients(model, logprobs):
    weights = torch.linspace(0.5, 1.5, len(logprobs), device=logprobs.device) / len(logprobs)
    return logprobs, torch.autograd.grad(logprobs @ weights, [p for p in model.parameters() if p.requires_grad])


def large_scores(device):
    """Queries, keys and values [tokens, heads, 64] in bfloat16, and the exact causal attention over them.

    Products lie near 3,600 and differ by a few, as in Qwen2's first layer.
    """
    torch.manual_seed(0)
    query, key, value = (torch.randn(80, heads, 64).bfloat16().to(device) for heads in (4, 2, 2))
    query[..., 0], key[..., 0] = 60, 60
    with torch.autocast(device, enabled=False):
        return query, key, value, causal(query.float(), key.float(), value.float())


def causal(*states):
    heads_first = (x.transpose(0, 1)[None] for x in states)
    return torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=True, enable_gqa=True)[0].transpose(
        0, 1
    )


def error(found, exact):
    return ((found.float() - exact).norm() / exact.norm()).item()


def errors_on_large_scores(kernel, device, trunk):
    """Of the forest's attention, of a decoding step after it, and of SDPA."""
    from flan.engine.cache import Cache
    from flan.engine.forest import build_forest

    query, key, value, exact = large_scores(device)
    forest, cache = build_forest([range(70)]), Cache(trunk, 1, 80, query.device)
    prompt = cache.prefill(forest, kernel(forest, query.device), 0)(query[:70], key[:70], value[:70], 1 / 8, 0.0)
    steps = [cache.step([at], 1)(query[at, None], key[at, None], value[at, None], 1 / 8, 0.0) for at in range(70, 80)]
    return error(prompt, exact[:70]), error(torch.cat(steps), exact[70:]), error(causal(query, key, value), exact)

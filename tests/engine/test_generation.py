import random
from collections import Counter

import pytest
import tiny
import torch

from flan.engine import cache, generation
from flan.engine import local as engine_module
from flan.engine.local import Engine
from flan.engine.open_replies import OpenReply, unspoken_ids
from flan.engine.requests import Pair, Request, Turn
from flan.engine.slots import PaddedSlots
from flan.errors import FlanError

TOKENIZER = tiny.tokenizer()


def build(kind="llama", **settings):
    size = {"initializer_factor": 3.0} if kind == "t5" else {"initializer_range": 0.2}
    return Engine(tiny.model(kind, **size, **settings), TOKENIZER, 256)


def prompts(shared=40, count=9):
    rng = random.Random(1)
    shots = [rng.randrange(5, 500) for _ in range(shared)]
    return [shots + [rng.randrange(5, 500) for _ in range(rng.randint(1, 40))] for _ in range(count)]


def reference(engine, prompt, limit):
    written = engine.model.generate(torch.tensor([prompt]), max_new_tokens=limit, do_sample=False)[0].tolist()
    written = written[1:] if engine.model.config.is_encoder_decoder else written[len(prompt) :]
    return [token for token in written if token != TOKENIZER.eos_token_id]


def text(tokens):
    return TOKENIZER.decode(tokens, skip_special_tokens=True)


def count_tokens(engine):
    fed = []
    engine.model.get_input_embeddings().register_forward_hook(lambda _, args, __: fed.append(args[0].numel()))
    return fed


@pytest.mark.parametrize(
    ("kind", "settings", "shared"),
    [
        ("llama", {}, 40),
        ("llama", {}, 0),
        ("gpt2", {}, 40),
        ("mistral", {"sliding_window": 8}, 40),
        ("bloom", {}, 0),
        ("t5", {}, 0),
    ],
)
@pytest.mark.parametrize("gpu_slots", [False, True])
def test_greedy_text_equals_generate_at_batch_size_one(kind, settings, shared, gpu_slots, monkeypatch):
    if gpu_slots:
        monkeypatch.setattr(cache, "RaggedSlots", lambda rows, _: PaddedSlots(rows, torch.device("cpu")))
    engine, rows = build(kind, **settings), prompts(shared)
    monkeypatch.setattr(engine, "_cache_tokens", lambda: 400)  # fewer slots than rows
    limits = [3 + 5 * index for index in range(len(rows))]
    replies = engine.generate([Request((Turn(row, limit),)) for row, limit in zip(rows, limits, strict=True)])
    expected = [text(reference(engine, row, limit)) for row, limit in zip(rows, limits, strict=True)]
    assert [reply.text for (reply,) in replies] == expected
    assert len(set(expected)) > 3


@pytest.mark.parametrize("window", [None, 8], ids=["forest", "padded"])
def test_rows_stop_on_their_own(window):
    engine, rows = build("mistral", sliding_window=window), prompts()
    whole = [text(reference(engine, row, 30)) for row in rows]
    stops = [
        next(c for c in written[3 + index :] if c.isalpha() and c.isascii()) for index, written in enumerate(whole)
    ]
    replies = engine.generate([Request((Turn(row, 30, (stop,)),)) for row, stop in zip(rows, stops, strict=True)])
    assert [reply[:2] for (reply,) in replies] == [
        (w.partition(s)[0], False) for w, s in zip(whole, stops, strict=True)
    ]


def test_a_chat_models_end_of_turn_token_stops_the_reply():
    engine, row = build(), prompts()[0]
    written = reference(engine, row, 10)
    [[reply]] = Engine(engine.model, TOKENIZER, end_ids=[written[4]]).generate([Request((Turn(row, 10),))])
    end = written.index(written[4])
    assert reply == (text(written[:end]), False, tuple(written[: end + 1]))


def test_special_tokens_that_mark_thinking_stay_in_the_text_and_can_stop_it():
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens(["[/THINK]", "<|image|>"], special_tokens=True)
    ids = tokenizer.encode("yes<|image|>[/THINK] no", add_special_tokens=False)
    for stop, expected in [((), "yes[/THINK] no"), (("[/THINK]",), "yes")]:
        reply = OpenReply(Request((Turn([2], len(ids), stop),)), tokenizer, (), unspoken_ids(tokenizer), 99)
        for token in ids:
            if not reply.done:
                reply.accept(token)
        assert reply.replies[0].text == expected


@pytest.mark.parametrize("kind", ["llama", "bloom"])
def test_a_second_turn_follows_the_first_reply(kind):
    engine, rows, cue = build(kind), prompts(), [11, 12, 13]
    replies = engine.generate([Request((Turn(row, 4 + i), Turn(cue, 6))) for i, row in enumerate(rows)])
    for i, (row, (first, second)) in enumerate(zip(rows, replies, strict=True)):
        reasoning = reference(engine, row, 4 + i)
        assert (first.text, second.text) == (text(reasoning), text(reference(engine, row + reasoning + cue, 6)))


def test_a_second_turn_never_sees_the_stop_string():
    engine, cue = build(), [11, 12]
    row, written, at = next(
        (row, written, at)
        for row in prompts()
        for written in [reference(engine, row, 20)]
        for at, piece in enumerate(text([token]) for token in written)
        if at and len(piece) > 2 and piece.isascii() and piece[1:] not in text(written[:at]) + piece[:-1]
    )
    piece = text([written[at]])
    [[_, second]] = engine.generate([Request((Turn(row, 20, (piece[1:],)), Turn(cue, 6)))])
    kept = written[:at] + TOKENIZER.encode(piece[0], add_special_tokens=False)
    assert second.text == text(reference(engine, row + kept + cue, 6))


def test_shared_prefixes_samples_and_second_turns_compute_no_token_twice():
    engine, rows = build(), prompts(count=4)
    engine.end_ids = set()
    fed = count_tokens(engine)
    turns = [(Turn(row, 5, temperature=1.0), Turn([11, 12], 3)) for row in rows]
    engine.generate([Request(pair, seed) for pair in turns for seed in range(3)])
    assert sum(fed) == 40 + sum(len(row) - 40 for row in rows) + 12 * (5 + 2 + 2)


def test_a_sample_depends_on_its_seed_and_not_its_batch():
    engine = build()
    requests = [Request((Turn(row, 8, temperature=0.7, top_k=40),), seed) for row in prompts()[:2] for seed in (0, 1)]
    together = engine.generate(requests)
    assert together == [engine.generate([request])[0] for request in requests]
    assert len({reply.text for (reply,) in together}) == 4


def test_samples_follow_the_tempered_top_k_distribution():
    engine, row = build(), [5, 6, 7]
    top = engine.model(torch.tensor([row])).logits[0, -1].topk(3)
    expected = Counter()
    for token, share in zip(top.indices.tolist(), (top.values / 0.5).softmax(-1).tolist(), strict=True):
        expected[text([token])] += share
    drawn = engine.generate([Request((Turn(row, 1, temperature=0.5, top_k=3),), seed) for seed in range(2000)])
    shares = {word: count / 2000 for word, count in Counter(reply.text for (reply,) in drawn).items()}
    assert shares == pytest.approx(dict(expected), abs=0.03)


def test_decoding_settings_stored_with_the_model_do_not_apply():
    engine, requests = build("bloom"), [Request((Turn(row, 20),)) for row in prompts()]
    expected = engine.generate(requests)
    engine.model.generation_config.update(repetition_penalty=9.0, do_sample=True, no_repeat_ngram_size=1)
    assert engine.generate(requests) == expected


def test_writing_ends_at_the_length_limit():
    engine = Engine(tiny.model("gpt2", max_position_embeddings=48), TOKENIZER, 48)
    [[first, second]] = engine.generate([Request((Turn([9] * 45, 20), Turn([11], 5)))])
    assert (first.cut_off, second) == (True, ("", True, ()))


def test_running_out_of_memory_shrinks_the_batch(monkeypatch):
    monkeypatch.setattr(engine_module, "clear_device_cache", lambda **_: None)
    engine, rows = build(), prompts(0)
    requests, pairs = [Request((Turn(row, 12),)) for row in rows], [Pair(row, [7, 8]) for row in rows]
    replies, scores = engine.generate(requests), [found.logprob for found in engine.score(pairs)]
    room, calls = 100, iter(range(10**6))

    def run_out(_, args):
        if args[0].numel() > room or next(calls) == 9:  # also once in the middle of writing
            raise torch.OutOfMemoryError

    engine.model.get_input_embeddings().register_forward_pre_hook(run_out)
    assert engine.generate(requests) == replies
    engine._halvings = 0
    assert [found.logprob for found in engine.score(pairs)] == pytest.approx(scores, abs=1e-4)
    room = 0
    with pytest.raises(FlanError, match="even for one sequence"):
        engine.score(pairs)


@pytest.mark.parametrize("temperature", [0, 0.5])
def test_guessing_ahead_changes_no_reply_and_saves_passes(temperature, monkeypatch):
    engine = Engine(tiny.model(), TOKENIZER, 256)  # weights so small that greedy text soon repeats
    requests = [
        Request((Turn(row, 60, temperature=temperature, top_k=2), Turn([7, 8], 9)), 3) for row in prompts(20, 3)
    ]
    passes = count_tokens(engine)
    guessed = [engine.generate([request]) for request in requests]
    with_guesses = len(passes)
    monkeypatch.setattr(generation, "guess", lambda tokens: [])
    assert [engine.generate([request]) for request in requests] == guessed
    assert temperature or with_guesses < len(passes) - with_guesses  # a sample seldom repeats itself

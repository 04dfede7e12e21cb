"""Small data and readers that the tests of supervised tuning share."""

import json
import random

import torch
from safetensors.torch import load_file

from flan.config.loading import load_recipe

WORDS = "the coin is still heads up and last letters of words are there football team has more apples".split()  # noqa: SIM905


def rows(count=24, seed=0):
    """Prompts and targets of uneven lengths, in two Tasks."""
    rng = random.Random(seed)
    return [
        {
            "prompt": " ".join(rng.choices(WORDS, k=rng.randint(2, 14))) + "\n",
            "completion": " ".join(rng.choices(WORDS[:4], k=rng.randint(1, 7))),
            "distractors": [" ".join(rng.choices(WORDS[4:], k=2)) for _ in range(number % 3)],
            "task": ["left", "right"][number % 2],
            "cluster": ["sentiment", "nli"][number % 2],
        }
        for number in range(count)
    ]


def write(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def recipe(model, top=None, **train):
    train = {"lora_r": 4, "learning_rate": 1e-2, "tokens_per_step": 100, "disable_tqdm": True} | train
    return load_recipe(**{"model": str(model), "dtype": "float32", "train": train} | (top or {}))


def logged(folder, key="loss"):
    lines = map(json.loads, (folder / "log.jsonl").read_text().splitlines())
    return [line[key] for line in lines if key in line]


def weights(folder):
    (path,) = folder.glob("*.safetensors")
    return load_file(path)


def assert_same_run(one, other, tolerance=1e-5):
    for key in ("loss", "grad_norm", "eval_loss"):
        torch.testing.assert_close(logged(one, key), logged(other, key), rtol=10 * tolerance, atol=tolerance)
    torch.testing.assert_close(weights(one), weights(other), rtol=10 * tolerance, atol=tolerance)

"""Two CPU ranks, started by `accelerate launch` with the shipped configs."""

import json
import math
from importlib.util import find_spec
from pathlib import Path

import pytest
from launching import launch

from flan.provenance import Provenance


@pytest.mark.slow
@pytest.mark.parametrize("config", ["ddp", "zero3"])
def test_every_stage_runs_on_two_ranks(config, cli, policy, preferences, questions, tmp_path, log):
    if config != "ddp" and not find_spec("deepspeed"):
        pytest.skip("needs the deepspeed extra")
    common = ["--model", policy, "--data", preferences, "--dtype", "float32", "--limit", 32, "--eval_limit", 9]
    common += ["--steps", 2, "--max_new_tokens", 6, "--learning_rate", 1e-2, "--micro_batch_size", 2]
    runs = {
        "reward": ["reward", *common],
        "rloo": ["rlhf", *common, "--reward_model", tmp_path / "reward"],
        "grpo": [
            "rlhf",
            *common,
            "--method",
            "grpo",
            "--prompts",
            questions["prompts"],
            "--metric",
            questions["metric"],
        ],
        "dpo": ["rlhf", *common, "--method", "dpo"],
    }
    sample = ["sample", "--model", policy, "--prompts", preferences, "--limit", 3, "--dtype", "float32", "--output"]
    stages = [[*flags, "--output_dir", tmp_path / name] for name, flags in runs.items()]
    plan = json.dumps([list(map(str, run)) for run in [[*sample, tmp_path / "two.jsonl"], *stages]])
    printed = launch(config, Path(__file__).with_name("ranks.py"), plan).stdout
    assert cli(*sample, tmp_path / "one.jsonl")[0] == 0
    assert (tmp_path / "two.jsonl").read_text() == (tmp_path / "one.jsonl").read_text()
    assert printed.count("On 9 unseen prompts") == 3  # each prompt once, and from one rank
    assert cli(*runs["reward"], "--output_dir", tmp_path / "alone")[0] == 0
    for key in ("loss", "grad_norm"):
        assert [e[key] for e in log(tmp_path / "reward")] == pytest.approx(
            [e[key] for e in log(tmp_path / "alone")], rel=1e-2
        )
    assert log(tmp_path / "dpo")[0]["loss"] == pytest.approx(math.log(2), abs=1e-5)
    for method in ("rloo", "grpo"):
        assert log(tmp_path / method)[0]["kl"] == pytest.approx(0, abs=1e-6)
        assert Provenance.load(tmp_path / method).details[method]["unseen"]["kl"]["after"] != 0

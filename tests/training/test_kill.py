import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import tuning
from tuning import logged, weights

FLAGS = "--dtype float32 --lora_r 4 --lora_dropout 0.1 --learning_rate 1e-2 --tokens_per_step 100 "
FLAGS += "--tokens_per_pack 40 --max_steps 31 --save_steps 2 --save_total_limit 1 --validation_rows 2"


@pytest.mark.slow
def test_ten_kills_and_resumes_end_with_the_weights_of_an_unbroken_run(cli, tiny_model, tmp_path):
    data = tuning.write(tmp_path / "rows.jsonl", tuning.rows())
    flags = ["--model", tiny_model, "--data", data, *FLAGS.split(), "--use_cpu", "--output_dir"]
    assert cli("train", *flags, tmp_path / "unbroken")[0] == 0
    command = [sys.executable, Path(__file__).with_name("killed.py"), *flags, tmp_path / "killed"]
    done = subprocess.run(
        command, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr[-4000:]
    outcome = json.loads(done.stdout)
    assert [code for _, code in outcome["kills"]] == [-signal.SIGKILL] * 10 and outcome["last"] == 0, done.stderr[
        -4000:
    ]
    assert done.stderr.count("Resuming from") >= 7
    torch.testing.assert_close(weights(tmp_path / "killed"), weights(tmp_path / "unbroken"))
    assert logged(tmp_path / "killed") == pytest.approx(logged(tmp_path / "unbroken"))

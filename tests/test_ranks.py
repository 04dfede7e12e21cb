import os
import subprocess
import sys
from pathlib import Path

import pytest
from launching import LOCAL


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="sets the priority of single threads")
@pytest.mark.parametrize(("ending", "status"), [("gather", "0"), ("leave", "0"), ("refuse", "2")])
def test_a_rank_exits_cleanly_however_late_gloo_frees_its_tensors(ending, status):
    command = [sys.executable, Path(__file__).with_name("exiting_ranks.py"), ending]
    done = subprocess.run(command, env=os.environ | LOCAL, capture_output=True, text=True, timeout=900)
    assert done.stdout.split() == [status, status], done.stderr


@pytest.mark.parametrize("command", [["run", "quickstart"], ["study", "layers", "--tasks", "rte"]])
def test_commands_for_one_process_refuse_a_launcher(command, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("WORLD_SIZE", "2")
    code, _, err = cli(*command, "--output_dir", tmp_path / "run")
    assert code == 2 and "as 2 processes" in err and not (tmp_path / "run").exists()

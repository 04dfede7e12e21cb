import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="sets the priority of single threads")
@pytest.mark.parametrize(("ending", "status"), [("gather", "0"), ("leave", "0"), ("refuse", "2")])
def test_a_rank_exits_cleanly_however_late_gloo_frees_its_tensors(ending, status):
    command = [sys.executable, Path(__file__).with_name("exiting_ranks.py"), ending]
    local = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, env=local, capture_output=True, text=True, timeout=900)
    assert done.stdout.split() == [status, status], done.stderr

"""Starts two CPU ranks on this machine."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from flan.storage import BUILTIN

CONFIGS = BUILTIN / "train/accelerate"
_PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # DeepSpeed looks there for ninja
LOCAL = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo", "PATH": _PATH}


def launch(config, script, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", CONFIGS / f"{config}.yaml"]
    command += ["--num_processes", "2", "--main_process_port", str(port), script, *arguments]
    done = subprocess.run(command, env=os.environ | LOCAL, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-8000:]
    return done

"""What each rank runs under `accelerate launch`: several tunings in one process, since imports take the time.

The argument is a JSON list of {"flags": [...], "stop_at": step or null}. The last one goes through train/sft.py.
"""

import json
import os
import runpy
import signal
import sys
from itertools import count

import torch
from accelerate.state import AcceleratorState

from flan.cli.flags import Parser
from flan.storage import BUILTIN
from flan.training.sft import train_sft


def sigterm_to_last_rank(step):
    steps = count(1)

    def penalty(model):
        if next(steps) == step and os.environ["RANK"] == "1":
            os.kill(os.getpid(), signal.SIGTERM)
        return torch.zeros(())

    return penalty


if __name__ == "__main__":
    *earlier, last = json.loads(sys.argv[1])
    for run in earlier:
        parser = Parser("train", sections=["train"])
        parser.add_argument("--data")
        recipe, args = parser.parse_recipe(run["flags"])
        try:
            train_sft(recipe, recipe.output_dir, args.data, sigterm_to_last_rank(run["stop_at"]))
            assert not run["stop_at"]
        except SystemExit as stop:
            assert run["stop_at"] and stop.code == 143
        AcceleratorState._reset_state(reset_partial_state=True)
    sys.argv[1:] = last["flags"]
    runpy.run_path(str(BUILTIN / "train/sft.py"), run_name="__main__")

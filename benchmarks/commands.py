"""Times each command on a small input and on one ten times as large: python benchmarks/commands.py [--hub_mirror DIR]

"Command" is the whole process. "Call" is the Python function behind it, with torch and transformers already imported.
The models and Tasks are other than those in compare.py, which the engine was tuned on.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from command_cases import CASES, write_inputs

# Libraries are imported before the clock starts only for work that would import them anyway.
_WITHOUT_TORCH = ("new", "list", "check", "preview", "import", "fetch", "score", "report", "flan.task", "flan.load")
_CHILD = f"""
import os, sys, time
import flan
from flan.cli.main import main
name, *command = sys.argv[1:]
if name.startswith("flan."):
    from pandas import read_csv
if name not in {_WITHOUT_TORCH} and not name.startswith("mix"):
    from transformers import AutoModelForCausalLM, AutoTokenizer
started = time.perf_counter()
eval(*command) if name.startswith("flan.") else main(command)
if os.environ.get("RANK", "0") == "0":
    open("seconds", "w").write(str(time.perf_counter() - started))
"""


def measure(name: str, times: int, folder: Path) -> tuple[float, float, float]:
    """Seconds for the command and for the call, and the largest process's peak memory in GB."""
    from flan.pipeline.processes import find_launch

    size, _, template = CASES[name]
    work = template.format(n=size * times, times=times, out=f"{name}-{times}")
    command = ["child.py", name, *([work] if name.startswith("flan.") else shlex.split(work))]
    shutil.rmtree(folder / f"{name}-{times}", ignore_errors=True)  # or the work would resume
    if name == "train-zero2":
        launch = [
            "-m",
            "accelerate.commands.launch",
            "--config_file",
            str(find_launch("zero2")),
            "--num_processes",
            "2",
        ]
        command = launch + command
    with (folder / "log").open("w") as log:
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, *command], cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise ChildProcessError((folder / "log").read_text()[-2000:])
    return time.perf_counter() - started, float((folder / "seconds").read_text()), usage.ru_maxrss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--hub_mirror", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder for the outputs, so that --only can use earlier ones")
    args = parser.parse_args()
    if args.hub_mirror:
        os.environ["FLAN_HUB_MIRROR"] = str(args.hub_mirror.resolve())
    print("| Work | Small input | Command, s | Call, s | Peak GB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder, failed = args.keep or Path(scratch), False
        folder.mkdir(exist_ok=True)
        write_inputs(folder)
        (folder / "child.py").write_text(_CHILD)
        for name in args.only:
            try:
                small, large = (measure(name, times, folder) for times in (1, 10))
            except ChildProcessError as error:
                print(f"{name} failed:\n{error}", file=sys.stderr)
                failed = True
                continue
            cells = " | ".join(f"{one:.1f} → {ten:.1f}" for one, ten in zip(small, large, strict=True))
            print(f"| {name} | {CASES[name][0]:,} {CASES[name][1]} | {cells} |", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()

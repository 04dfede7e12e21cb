"""Times each command on a small input and on one ten times as large: python benchmarks/commands.py [--hub_mirror DIR]

"Command" is the whole process. "Call" is the Python function behind it, with the libraries already imported.
The models and Tasks are other than those in compare.py, which the engine was tuned on.
"""

import argparse
import json
import os
import random
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GPT2, SMOL, T5 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-360M", "google/flan-t5-small"
MIX = "--formats '{{zero-shot: 1}}' --tasks trec,copa,cola --cap 300 --leak_check false --size {n}"
TRAIN = f"train {MIX} --tokens_per_step 1024 --output_dir {{out}} --model"
RL = "--model train-lora-1 --mixture_dir train-lora-10/mixture --eval_limit 4 --output_dir {out}"
STEPS = f"rlhf {RL} --measure_limit 4 --max_new_tokens 8 --batch_size 2 --steps {{n}}"
EVAL = "eval --limit {n} --dev_limit 0 --reasoning_tokens 32 --shots 3 --output_dir {out}"
COT = f"{EVAL} --model {GPT2} --tasks gsm8k --max_templates 1 --modes"
# Name -> the small input's size, its unit, and the command. Later ones read what earlier ones wrote.
CASES = {
    "mix": (5000, "Examples", "mix --hold_out reading --size {n} --leak_check false --output_dir {out}"),
    "mix-leak-check": (5000, "Examples", "mix --hold_out reading --size {n} --output_dir {out}"),
    "import": (5000, "rows", "import natural-instructions task{n}_made_up.json --catalog {out}"),
    "train-lora": (20, "Examples", f"{TRAIN} {GPT2}"),
    "train-full": (20, "Examples", f"{TRAIN} {GPT2} --lora_r 0"),
    "train-t5": (20, "Examples", f"{TRAIN} {T5}"),
    "train-zero2": (20, "Examples", f"{TRAIN} {GPT2}"),
    "reward": (8, "prompts", f"reward {RL} --limit {{n}}"),
    "rloo": (1, "steps", f"{STEPS} --reward_model reward-1"),
    "grpo": (1, "steps", f"{STEPS} --method grpo"),
    "dpo": (1, "steps", f"{STEPS} --method dpo"),
    "zero-shot-long": (2, "rows", f"{EVAL} --model {SMOL} --tasks imdb --templates plain --modes zero-shot"),
    "few-shot-many-options": (4, "rows", f"{EVAL} --model {GPT2} --tasks record --templates plain --modes few-shot"),
    "zero-shot-cot": (4, "rows", f"{COT} zero-shot-cot"),
    "few-shot-cot": (4, "rows", f"{COT} few-shot-cot"),
    "self-consistency": (1, "rows", f"{COT} self-consistency"),
    "score": (10_000, "rows", "score outputs-{n}.jsonl --metric f1"),
    "report": (4, "rows", "report zero-shot-cot-{times}"),
    "export": (20, "Examples", "export train-lora-{times} --output_dir {out}"),
}
_CHILD = """
import os, sys, time
from flan.cli.main import main
if sys.argv[1] not in ("import", "score", "report"):
    import datasets, peft, transformers.trainer
started = time.perf_counter()
main(sys.argv[1:])
if os.environ.get("RANK", "0") == "0":
    open("seconds", "w").write(str(time.perf_counter() - started))
"""


def write_inputs(folder: Path) -> None:
    rng = random.Random(0)

    def text() -> str:
        return " ".join(f"w{rng.randrange(50)}" for _ in range(12))

    for times in (1, 10):
        rows = [{"input": text(), "output": [text()]} for _ in range(CASES["import"][0] * times)]
        task = {"Definition": ["Reword it."], "Positive Examples": [], "Negative Examples": [], "Instances": rows}
        (folder / f"task{len(rows)}_made_up.json").write_text(json.dumps(task))
        lines = [json.dumps({"output": text(), "answer": text()}) for _ in range(CASES["score"][0] * times)]
        (folder / f"outputs-{len(lines)}.jsonl").write_text("\n".join(lines))
    (folder / "child.py").write_text(_CHILD)


def measure(name: str, times: int, folder: Path) -> tuple[float, float, float]:
    """Seconds for the command and for the call, and the largest process's peak memory in GB."""
    from flan.pipeline.processes import find_launch

    size, _, template = CASES[name]
    command = ["child.py", *shlex.split(template.format(n=size * times, times=times, out=f"{name}-{times}"))]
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
        sys.exit(f"{name} failed:\n{(folder / 'log').read_text()[-2000:]}")
    return time.perf_counter() - started, float((folder / "seconds").read_text()), usage.ru_maxrss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--hub_mirror", type=Path)
    args = parser.parse_args()
    if args.hub_mirror:
        os.environ["FLAN_HUB_MIRROR"] = str(args.hub_mirror.resolve())
    print("| Work | Small input | Command, s | Call, s | Peak GB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(Path(scratch))
        for name in args.only:
            small, large = (measure(name, times, Path(scratch)) for times in (1, 10))
            cells = " | ".join(f"{one:.1f} → {ten:.1f}" for one, ten in zip(small, large, strict=True))
            print(f"| {name} | {CASES[name][0]:,} {CASES[name][1]} | {cells} |", flush=True)


if __name__ == "__main__":
    main()

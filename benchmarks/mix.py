"""Times `flan mix` against `datasets.map` rendering followed by TRL's own preparation.

    python benchmarks/mix.py --hub_mirror DIR --sizes 250000,1000000 --peer_size 100000

Ours is the whole command: imports, reading rows, the leak check, rendering, tokenizing and writing. The peer's clock
starts with its libraries imported and its rows in memory. It renders the rows and Templates of a zero-shot Mixture.
"""

import argparse
import contextlib
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import psutil

MIXTURES = {"zero-shot": ["--formats", "{zero-shot: 1}", "--options_share", "1"], "default": []}


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def memory(process: psutil.Process) -> int:
    """Over a process and its workers, with each shared page counted once."""
    total = 0
    with contextlib.suppress(psutil.Error):  # a worker may end between two calls
        for each in (process, *process.children(recursive=True)):
            total += each.memory_full_info().pss
    return total


def ours(args: argparse.Namespace, size: int, flags: list[str], folder: Path) -> dict[str, float]:
    command = [sys.executable, "-m", "flan", "mix", "--size", size, "--output_dir", folder, *flags]
    command += ["--model", args.model, "--hub_mirror", args.hub_mirror, "--hold_out", args.hold_out]
    start, peak, before = time.perf_counter(), 0, sum(os.times()[2:4])
    process = psutil.Popen([*map(str, command), "--workers", str(args.workers)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, memory(process))
        time.sleep(0.25)
    seconds, cpu = time.perf_counter() - start, sum(os.times()[2:4]) - before
    if process.returncode:
        sys.exit("flan mix failed")
    summary = json.loads((folder / "mixture.json").read_text())
    return {"size": summary["size"], "tokens": summary["tokens"], "seconds": seconds, "cpu": cpu, "peak": peak}


def peer(args: argparse.Namespace, folder: Path) -> dict[str, float]:
    import datasets
    from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig
    from trl import SFTConfig, SFTTrainer

    from flan.catalog.catalog import load_catalog
    from flan.data.layout import direct

    datasets.disable_progress_bars()
    rows = datasets.Dataset.from_parquet(str(folder / "data" / "*"), cache_dir=str(folder / "cache"))
    rows = rows.select_columns(["task", "template", "item"])
    tasks = load_catalog(hub_mirror=args.hub_mirror).select(rows.unique("task"))
    items = {(task.name, item.id): item for task in tasks for item in task.items("train")}
    templates = {(task.name, template.name): template for task in tasks for template in task.templates}

    def render(row: dict[str, str]) -> dict[str, str]:
        template = templates[row["task"], row["template"]]
        text = direct(template.render(items[row["task"], row["item"]]), template.kind)
        return {"prompt": text.prompt, "completion": text.target}

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=len(tokenizer), **shape))  # never run
    workers = args.workers if args.workers > 1 else None
    config = SFTConfig(str(folder / "trl"), use_cpu=True, bf16=False, report_to=[], dataset_num_proc=workers)
    start, before = time.perf_counter(), cpu_seconds()
    # A given fingerprint spares the peer from hashing every row that `render` can reach.
    text = rows.map(render, remove_columns=rows.column_names, new_fingerprint="rendered")
    ready = SFTTrainer(model, config, train_dataset=text, processing_class=tokenizer).train_dataset
    seconds, cpu = time.perf_counter() - start, cpu_seconds() - before
    return {"size": len(ready), "tokens": sum(map(len, ready["input_ids"])), "seconds": seconds, "cpu": cpu}


def show(name: str, run: dict[str, float], against: dict[str, float] | None = None) -> None:
    rate = run["size"] / run["seconds"]
    line = f"{name:15} {run['size']:>9,} Examples {run['tokens']:>12,} tokens {run['seconds']:6.1f} s"
    line += f" {run['cpu']:6.1f} CPU s {rate:7,.0f} a second"
    line += f"  peak {run['peak'] / 1e9:.2f} GB" if "peak" in run else ""
    print(line + (f"  {rate * against['seconds'] / against['size']:.1f}x the peer" if against else ""), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hub_mirror", type=Path, required=True)
    parser.add_argument("--sizes", default="250000,1000000", help="Sizes to run flan mix at.")
    parser.add_argument("--peer_size", type=int, default=100_000, help="0 leaves the peer out.")
    parser.add_argument("--mixtures", default="zero-shot,default", help="The peer is compared on zero-shot.")
    parser.add_argument("--workers", type=int, default=min(os.cpu_count() or 1, 4), help="For both sides.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--hold_out", default="nli")
    args = parser.parse_args()
    print(
        f"{platform.machine()}, {args.workers} workers;", *(f"{name} {version(name)}" for name in ("datasets", "trl"))
    )
    runs = []  # ours go first, so that this process is still small and shares no library pages with them
    for name in args.mixtures.split(","):
        for size in args.sizes.split(","):
            with tempfile.TemporaryDirectory() as folder:
                runs.append((name, ours(args, int(size), MIXTURES[name], Path(folder))))
    theirs = None
    if args.peer_size:
        with tempfile.TemporaryDirectory() as folder:
            ours(args, args.peer_size, MIXTURES["zero-shot"], Path(folder))
            theirs = peer(args, Path(folder))
        show("peer zero-shot", theirs)
    for name, run in runs:
        show(f"flan {name}", run, theirs if name == "zero-shot" else None)


if __name__ == "__main__":
    main()

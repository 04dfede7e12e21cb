"""flan beside TRL, lm-eval and vLLM on this machine: python benchmarks/compare.py [--hub_mirror DIR]

Needs the bench extra. Exits with 1 if the two sides of any row computed different things.
"""

import argparse
import os
import sys
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path

import against_vllm
from against_lm_eval import generation, ranking
from against_trl import training
from harness import Comparison, Setup, Timing
from long_prompt import long_prompt
from random_models import save_random

# Name -> the ratio aimed at on a CPU and on a GPU, and the comparison.
CASES = {
    "sft": (2.5, 2, partial(training, rows=240)),
    "sft-shared-starts": (5, 5, partial(training, rows=120, shared_starts=True)),
    "rank-0-shot": (4, 4, partial(ranking, task="commonsense_qa", rows=200, shots=0)),
    "rank-5-shot": (12, 12, partial(ranking, task="commonsense_qa", rows=200, shots=5)),
    "rank-yes-no": (1.5, 1.5, partial(ranking, task="boolq", rows=200, shots=0)),
    "rank-seq2seq": (3, 3, partial(ranking, task="commonsense_qa", rows=200, shots=0, seq2seq=True)),
    "cot-0-shot": (None, None, partial(generation, rows=128, shots=0)),
    "cot-8-shot": (4, 4, partial(generation, rows=64, shots=8)),
    "one-reply": (None, None, partial(generation, rows=1, shots=0)),
    "self-consistency": (5, 5, partial(generation, rows=8, shots=8, samples=8)),
    "long-prompt": (None, None, partial(long_prompt, tokens=32_000)),
    "vllm-0-shot": (1.3, 1.3, partial(against_vllm.generation, rows=128, shots=0)),
    "vllm-8-shot": (2, 2, partial(against_vllm.generation, rows=64, shots=8)),
    "vllm-one-reply": (1, 1, partial(against_vllm.generation, rows=1, shots=0)),
    "vllm-rank-0-shot": (17, None, partial(against_vllm.ranking, task="commonsense_qa", rows=200, shots=0)),
    "vllm-rank-5-shot": (34, None, partial(against_vllm.ranking, task="commonsense_qa", rows=200, shots=5)),
    "vllm-rank-yes-no": (2.9, None, partial(against_vllm.ranking, task="boolq", rows=200, shots=0)),
}


def main() -> None:
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    small = device == "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, help="default: all, the vllm rows only with --vllm")
    parser.add_argument("--vllm", type=Path, help="the Python of an environment that has vLLM")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M" if small else "random")
    parser.add_argument("--seq2seq", default="google/flan-t5-small" if small else "random")
    parser.add_argument("--scale", type=float, default=1 if small else 20, help="multiplies every row count")
    parser.add_argument("--hub_mirror", type=Path, default=os.environ.get("FLAN_HUB_MIRROR"))
    parser.add_argument("--keep_models", type=Path, help="a folder for the random models, to reuse them")
    parser.add_argument("--trl_passes", type=int, nargs="+", default=[512, 1024, 2048], help="sizes that TRL tries")
    args = parser.parse_args()
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    hardware = f"{torch.get_num_threads()} CPU threads" if small else torch.cuda.get_device_name()
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "peft", "trl", "lm_eval"))
    lines = [
        f"{args.model} on {hardware}; {versions}\n",
        "| Work | flan | Peer | Ratio | Target | Whole process | Memory | Peer's settings | Check |",
        "|---" * 9 + "|",
    ]
    agreed = True
    with tempfile.TemporaryDirectory() as scratch:
        model, seq2seq = (
            save_random(kind, Path(args.keep_models or scratch, kind)) if name == "random" else name
            for kind, name in (("llama", args.model), ("t5", args.seq2seq))
        )
        made_up = args.model == "random"
        setup = Setup(
            model, seq2seq, args.hub_mirror, device, args.scale, Path(scratch), made_up, args.vllm, args.trl_passes
        )
        for name in args.only or [name for name in CASES if args.vllm or not name.startswith("vllm")]:
            on_cpu, on_gpu, compare = CASES[name]
            comparison = compare(setup)
            agreed &= comparison.agrees
            lines.append(_row(name, comparison, on_cpu if small else on_gpu))
            print(lines[-1], file=sys.stderr)
    print("\n".join(lines))
    sys.exit(0 if agreed else 1)


def _row(name: str, comparison: Comparison, target: float | None) -> str:
    ours, peer = comparison.ours, comparison.peer
    cells = [name, _amount(ours), _amount(peer), f"{comparison.ratio:.2f}x", f"{target}x" if target else ""]
    cells += [
        f"{ours.whole:.0f} s, {peer.whole:.0f} s",
        ", ".join(f"{side.gigabytes:.1f} GB" for side in (ours, peer) if side.gigabytes),
    ]
    cells += [comparison.peer_settings, comparison.agreement + ("" if comparison.agrees else ": DIFFERENT")]
    return f"| {' | '.join(cells)} |"


def _amount(timing: Timing) -> str:
    return f"{timing.tokens / timing.seconds:,.0f} tokens/s" if timing.tokens else f"{timing.seconds:.1f} s"


if __name__ == "__main__":
    main()

"""How format_1/ was written, by the code of commit 4d73d9e. Later code must never write it again.

PYTHONPATH=RELEASE/src:RELEASE/tests python write_format_1.py NEW_FOLDER
"""

import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import tiny

from flan.cli.main import main
from flan.pipeline.fold import Fold
from flan.training.logs import Progress

RECIPE = """\
model: model
dtype: float32
hold_out: [tickets, toy_sentiment]
mixture: {clusters: [tickets, toy_sentiment, toy_topic], size: 24, cap: 20, shots: 1}
train: {tokens_per_step: 400, max_steps: 4, learning_rate: 0.01, lora_r: 2, lora_target_modules: [v_proj]}
eval: {modes: [zero-shot, zero-shot-cot], limit: 2, dev_limit: 1, max_templates: 1, reasoning_tokens: 2}
"""
TROUBLES = {"billing": "was charged twice", "delivery": "never came"}
THINGS = ["lamp", "kettle", "chair", "radio", "clock", "rug"]


def write_inputs():
    tiny.save("model", hidden_size=16, num_hidden_layers=1, tie_word_embeddings=True)
    rows = [f"My {thing} {trouble},{category}\n" for thing in THINGS for category, trouble in TROUBLES.items()]
    Path("tickets.csv").write_text("body,category\n" + "".join(rows))
    main(["new", "tickets.csv"])
    Path("mine.yaml").write_text(RECIPE)


def make_paths_relative():
    """An adapter names its base by an absolute path."""
    for path in [*Path("run").rglob("*.json"), *Path("run").rglob("*.md")]:
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))


def write_run():
    """The first fold is tuned and scored. The second is stopped halfway; `unbroken` is where it would have ended."""
    run, sft = ["run", "mine.yaml", "--output_dir", "run"], Fold._sft

    def portable_sft(fold):  # before scoring, which files answers by the adapter's content
        folder = sft(fold)
        make_paths_relative()
        return folder

    def stop_halfway(self, args, state, control, **_):
        if state.global_step == 2:
            os.kill(os.getpid(), signal.SIGTERM)

    with patch.object(Fold, "_sft", portable_sft):
        main([*run, "--fold", "tickets"])
    with patch.object(Progress, "on_step_end", stop_halfway), suppress(SystemExit):
        main([*run, "--fold", "toy_sentiment"])
    make_paths_relative()
    main(["run", "mine.yaml", "--output_dir", "unbroken", "--fold", "toy_sentiment"])
    shutil.move("unbroken/folds/toy_sentiment/sft/adapter_model.safetensors", "unbroken.safetensors")
    shutil.rmtree("unbroken")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    write_inputs()
    write_run()
    for unread in ["tickets.csv", "run/report.html", *Path().rglob("*.lock"), *Path().rglob("README.md")]:
        Path(unread).unlink()

"""What commands.py times, and the made-up files that it reads."""

import csv
import json
import random
from pathlib import Path

GPT2, SMOL, T5 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-360M", "google/flan-t5-small"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
MIX = "--formats '{{zero-shot: 1}}' --tasks trec,copa,cola --cap 300 --leak_check false --size {n}"
TRAIN = f"train {MIX} --tokens_per_step 1024 --save_steps 0.5 --output_dir {{out}} --model"
ADD = "--add '{{chats-{n}.jsonl: 1}}' --add_epochs 1"
TRL = f"--model_name_or_path {CHAT} --use_peft --num_train_epochs 1"
TUNED = "--model train-lora-1 --mixture_dir train-lora-10/mixture"
RL = f"{TUNED} --eval_limit 4 --output_dir {{out}}"
STEPS = f"rlhf {RL} --measure_limit 4 --max_new_tokens 8 --batch_size 2 --steps {{n}}"
EVAL = "eval --limit {n} --dev_limit 0 --reasoning_tokens 32 --shots 3 --output_dir {out}"
COT = f"{EVAL} --model {GPT2} --tasks gsm8k --max_templates 1 --modes"
PROBE = f"--model {GPT2} --tasks copa --max_templates 1 --dev_limit 0 --limit {{n}} --output_dir {{out}}"
SEQUENCE = "--sequence toy_topic,toy_comparison --lambdas 100 --dev_rows 8"
LOADED = f"AutoModelForCausalLM.from_pretrained('{GPT2}'), AutoTokenizer.from_pretrained('{GPT2}')"
FRAME = "flan.task('t', read_csv('tickets-{n}.csv'), 'Team for: {{{{ text }}}}', answer='team', options=['a', 'b'])"
SCORED = f"tasks={FRAME.replace('{n}', '10000')}, eval=dict(modes=['zero-shot'], limit={{n}}, dev_limit=0)"

# Name -> the small input's size, its unit, and a command or a Python call. Later ones read what earlier ones wrote.
CASES = {
    "new": (10_000, "rows", "new tickets-{n}.csv --task tickets --catalog {out}"),
    "list": (10_000, "rows", "list --catalog new-{times}"),
    "check": (10_000, "rows", "check --catalog new-{times} --tasks tickets"),
    "preview": (10_000, "rows", "preview tickets --catalog new-{times}"),
    "import": (5000, "rows", "import natural-instructions task{n}_made_up.json --catalog {out}"),
    "fetch": (20, "Examples", "fetch run-{n}.yaml"),
    "mix": (5000, "Examples", "mix --hold_out reading --size {n} --leak_check false --output_dir {out}"),
    "mix-leak-check": (5000, "Examples", "mix --hold_out reading --size {n} --output_dir {out}"),
    "mix-chats": (1000, "conversations", f"mix --model {CHAT} {ADD} --output_dir {{out}}"),
    "train-lora": (20, "Examples", f"{TRAIN} {GPT2}"),
    "train-full": (20, "Examples", f"{TRAIN} {GPT2} --lora_r 0"),
    "train-t5": (20, "Examples", f"{TRAIN} {T5}"),
    "train-zero2": (20, "Examples", f"{TRAIN} {GPT2}"),
    "sft": (4, "conversations", f"sft {TRL} --dataset_name chats-{{n}}.jsonl --output_dir {{out}}"),
    "sample": (4, "prompts", f"sample {TUNED} --limit {{n}} --max_new_tokens 16 --output {{out}}.xlsx --overwrite"),
    "reward": (8, "prompts", f"reward {RL} --limit {{n}}"),
    "rloo": (1, "steps", f"{STEPS} --reward_model reward-1"),
    "grpo": (1, "steps", f"{STEPS} --method grpo"),
    "dpo": (1, "steps", f"{STEPS} --method dpo"),
    "zero-shot-long": (2, "rows", f"{EVAL} --model {SMOL} --tasks imdb --templates plain --modes zero-shot"),
    "few-shot-many-options": (4, "rows", f"{EVAL} --model {GPT2} --tasks record --templates plain --modes few-shot"),
    "zero-shot-cot": (4, "rows", f"{COT} zero-shot-cot"),
    "few-shot-cot": (4, "rows", f"{COT} few-shot-cot"),
    "self-consistency": (1, "rows", f"{COT} self-consistency"),
    "ifeval": (2, "rows", f"{EVAL} --model {CHAT} --tasks ifeval --modes zero-shot --max_new_tokens 32"),
    "two-models": (8, "rows", f"{EVAL} --model {GPT2},{T5} --tasks copa --max_templates 2 --modes zero-shot"),
    "dry-run": (20, "Examples", "run run-{n}.yaml --dry_run"),
    "run": (20, "Examples", "run run-{n}.yaml --output_dir {out}"),
    "score": (10_000, "rows", "score outputs-{n}.jsonl --metric f1"),
    "report": (20, "Examples", "report run-{times} --format latex"),
    "export": (20, "Examples", "export train-lora-{times} --output_dir {out}"),
    "ask": (16, "tokens", f"ask --model {GPT2} --max_new_tokens {{n}} 'Once upon a time'"),
    "ablate": (20, "Examples", "study ablate run-{n}.yaml --setting eval.limit --values 4,8 --output_dir {out}"),
    "prompts": (8, "rows", f"study prompts {PROBE}"),
    "layers": (4, "rows", f"study layers {PROBE} --starts 3 --shuffles 1"),
    "influence": (20, "Examples", "study influence --model train-lora-{times} --task trec --output_dir {out}"),
    "ewc": (4, "Examples", f"study ewc --model {GPT2} {SEQUENCE} --size {{n}} --output_dir {{out}}"),
    "flan.task": (10_000, "rows", FRAME),
    "flan.evaluate": (20, "rows", f"flan.evaluate(model=({LOADED}), {SCORED}, output_dir='{{out}}')"),
    "flan.load": (20, "Examples", "flan.load('run-{times}').records"),
}


def write_inputs(folder: Path) -> None:
    rng = random.Random(0)

    def text() -> str:
        return " ".join(f"w{rng.randrange(50)}" for _ in range(12))

    def write_lines(name: str, rows: list[object]) -> None:
        (folder / f"{name}-{len(rows)}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    for times in (1, 10):
        size = {name: small * times for name, (small, _, _) in CASES.items()}
        rows = [{"input": text(), "output": [text()]} for _ in range(size["import"])]
        task = {"Definition": ["Reword it."], "Positive Examples": [], "Negative Examples": [], "Instances": rows}
        (folder / f"task{len(rows)}_made_up.json").write_text(json.dumps(task))
        write_lines("outputs", [{"output": text(), "answer": text()} for _ in range(size["score"])])
        for count in (size["sft"], size["mix-chats"]):
            roles = ("user", "assistant") * 2
            write_lines("chats", [{"messages": [{"role": r, "content": text()} for r in roles]} for _ in range(count)])
        with (folder / f"tickets-{size['new']}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("text", "team"), *((text(), rng.choice("ab")) for _ in range(size["new"]))])
        recipe = {
            "model": GPT2,
            "hold_out": ["sentiment"],
            "mixture": {"tasks": ["trec", "copa", "cola"], "size": size["run"], "formats": {"zero-shot": 1}},
            "eval": {"tasks": ["sst2"], "modes": ["zero-shot"], "limit": 4 * times, "dev_limit": 4, "max_templates": 2},
        }
        (folder / f"run-{size['run']}.yaml").write_text(json.dumps(recipe))

# A 7B model on one node of eight 80 GB GPUs. With LoRA, a fold fits on one of them:
#   flan run 7b --jobs 8
# To tune every weight, shard each fold over all eight:
#   flan run 7b --launch train/accelerate/zero3.yaml --lora_r 0 --learning_rate 1e-5
# These settings are a starting point: this recipe has not been run.
model: Qwen/Qwen2.5-7B
chat: false  # a base model, although its tokenizer has a chat template
dtype: bfloat16
max_length: 2048
hold_out: [nli, sentiment, commonsense, paraphrase, coreference, translation]
mixture: {size: 500000}
train:
  lora_r: 32
  learning_rate: 2.0e-4
  tokens_per_step: 65536
  tokens_per_pack: 8192
  gradient_checkpointing: true
eval: {modes: [zero-shot, few-shot], shots: 5, limit: 1000}

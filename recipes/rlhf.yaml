# InstructGPT's three steps, small enough for a laptop's CPU: SFT, a reward model, RLOO, and then the matrix.
#   flan run rlhf
# The preferences are Anthropic's hh-rlhf, which holds offensive text.
model: HuggingFaceTB/SmolLM2-135M
hold_out: [sentiment]
mixture:
  size: 620
  cap: 400
  max_length: 128
  formats: {zero-shot: 1}
  tasks: [arc_easy, cola, common_gen, copa, mrpc, piqa, rte, trec, wic]
train: {tokens_per_step: 1024}
rlhf:
  method: rloo
  data: Anthropic/hh-rlhf
  split: test  # a few thousand pairs are plenty here; for a real run, use train
  limit: 800
  eval_limit: 500
  max_length: 128
  steps: 16
  batch_size: 8
  num_generations: 4
  max_new_tokens: 32
  learning_rate: 2.0e-4
  measure_limit: 96
eval:
  tasks: [sst2, rotten_tomatoes]
  modes: [zero-shot]
  limit: 100
  dev_limit: 24
  max_templates: 1

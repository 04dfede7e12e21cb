# A few minutes on a laptop, on generated Tasks: nothing is downloaded but the model.
# It shows each stage and the report. The model is too small, and the rows too few, to show a gain.
model: HuggingFaceTB/SmolLM2-135M
hold_out: [toy_sentiment]
leave_out: [toy_moods]  # one scored Task is enough here
mixture:
  clusters: [toy_sentiment, toy_topic, toy_comparison, toy_symbolic, toy_arithmetic]
  size: 360
  formats: {zero-shot: 0.55, few-shot: 0.15, cot: 0.3}
  shots: 2
train:
  learning_rate: 1e-3
  tokens_per_step: 768
eval:
  modes: [zero-shot, few-shot, zero-shot-cot]
  shots: 3
  limit: 32
  dev_limit: 12
  max_templates: 3
  reasoning_tokens: 32

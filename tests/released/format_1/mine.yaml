model: model
dtype: float32
hold_out: [tickets, toy_sentiment]
mixture: {clusters: [tickets, toy_sentiment, toy_topic], size: 24, cap: 20, shots: 1}
train: {tokens_per_step: 400, max_steps: 4, learning_rate: 0.01, lora_r: 2, lora_target_modules: [v_proj]}
eval: {modes: [zero-shot, zero-shot-cot], limit: 2, dev_limit: 1, max_templates: 1, reasoning_tokens: 2}

# T0's protocol (Sanh et al. 2022): one model, with four kinds of task held out together. Options are ranked by
# summed log-probability. Read the report's median and IQR over templates: T0 selects none.
# It trains on this catalog, not on T0's mixture (paraphrase goes with nli, and all of misc with WiC),
# and leaves out T0's BIG-bench tasks.
model: HuggingFaceTB/SmolLM2-1.7B
hold_out: [nli+coreference+commonsense+misc]
mixture:
  size: 1000000
  cap: 500000
  rate_max: 500000
  formats: {zero-shot: 1}
  plain_share: 0
train:
  tokens_per_step: 16384
eval:
  # story_cloze is T0's too; add it once you have its files (docs/tasks.md).
  tasks: [rte, cb, anli_r1, anli_r2, anli_r3, wsc, winogrande, copa, hellaswag, wic]
  modes: [zero-shot]
  rules: [sum]

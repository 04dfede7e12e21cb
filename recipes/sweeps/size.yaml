title: Model size, in millions of parameters
setting: model
values:
  135: HuggingFaceTB/SmolLM2-135M
  360: HuggingFaceTB/SmolLM2-360M
  1700: HuggingFaceTB/SmolLM2-1.7B
fixed:
  revision: null

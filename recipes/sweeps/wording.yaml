# What the training prompts hold. Every model is scored on the same Templates.
title: Tuning on instructions, on the dataset's name, or on the bare input
setting: mixture.prompt
values: [instruction, name, none]

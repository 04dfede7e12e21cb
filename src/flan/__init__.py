"""Instruction tuning, measured on kinds of task the model never saw."""

"""Rows to Examples to tokens: prompts, exemplars and the Mixture."""

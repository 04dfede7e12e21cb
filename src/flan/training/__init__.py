"""Supervised tuning, the reward model and preference training."""

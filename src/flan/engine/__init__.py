"""Tokens to log-probabilities or text. Knows no Task."""

"""Ablations and probes over the pipeline."""

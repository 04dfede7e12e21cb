"""Modes, records and statistics."""

"""A recipe's stages, chained in a run folder."""

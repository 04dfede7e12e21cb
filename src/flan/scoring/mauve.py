"""MAUVE (Pillutla et al. 2021): how alike two sets of open-ended texts are. It has no score per item."""

from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np

from flan.errors import FlanError
from flan.models import load_config, load_tokenizer, naming

MAX_TOKENS = 1024
MIN_TEXTS = 20  # two clusters of ten; the authors use 5,000 a side


def mauve(outputs: Sequence[str], references: Sequence[str], model: str, seed: int = 0) -> float:
    """From 0 to 100, on the final hidden state that `model` gives each text's last token."""
    if find_spec("mauve") is None:
        raise FlanError("MAUVE needs the mauve extra. Run: pip install mauve-text")
    if (fewest := min(len(outputs), len(references))) < MIN_TEXTS:
        raise FlanError(f"MAUVE compares sets of texts, and needs {MIN_TEXTS} or more a side; one side has {fewest}.")
    from mauve import compute_mauve

    features = _features([*references, *outputs], model)
    result = compute_mauve(p_features=features[: len(references)], q_features=features[len(references) :], seed=seed)
    # Equal histograms put the whole curve on one point, and the library's area then depends on how ties sort.
    return 100.0 if np.array_equal(result.p_hist, result.q_hist) else 100 * float(result.mauve)


def _features(texts: list[str], model: str) -> np.ndarray:
    """mauve-text's own featurizer takes only models with "gpt2" or "bert" in their name."""
    from transformers import pipeline

    config = load_config(model)
    if config.is_encoder_decoder:
        raise FlanError(f'Model "{model}" is an encoder-decoder. MAUVE needs a model such as gpt2-large.')
    with naming(model):
        embed = pipeline("feature-extraction", model, tokenizer=load_tokenizer(model), dtype="float32")
    cut = {"truncation": True, "max_length": min(MAX_TOKENS, getattr(config, "max_position_embeddings", MAX_TOKENS))}
    return np.array([embed(text, tokenize_kwargs=cut, return_tensors=True)[0, -1].tolist() for text in texts])

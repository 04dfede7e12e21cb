"""Models of a real shape with random weights, for a machine that can download nothing."""

import json
from pathlib import Path

_SHAPES = {
    "llama": {  # Llama 3.2 1B
        "vocab_size": 128256,
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "max_position_embeddings": 8192,
        "tie_word_embeddings": True,
    },
    "t5": {  # Flan-T5 base
        "vocab_size": 32128,
        "d_model": 768,
        "d_ff": 2048,
        "num_layers": 12,
        "num_heads": 12,
        "feed_forward_proj": "gated-gelu",
        "decoder_start_token_id": 0,
    },
}


def save_random(kind: str, folder: Path, hub_mirror: Path | None) -> str:
    """The tokenizer is trained on the benchmark's own Tasks, so that texts have about their usual length."""
    import torch
    from tokenizers import ByteLevelBPETokenizer, Tokenizer
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, PreTrainedTokenizerFast

    from flan.catalog.catalog import load_catalog

    tasks = load_catalog(hub_mirror=hub_mirror).select(["commonsense_qa", "gsm8k", "boolq", "rte", "imdb", "ag_news"])
    bpe = ByteLevelBPETokenizer(add_prefix_space=kind == "t5")  # as in T5, a leading space changes nothing
    texts = (text for task in tasks for item in task.items("train", 3000) for text in task.texts(item).values())
    bpe.train_from_iterator(texts, vocab_size=32000, special_tokens=["<pad>", "</s>"], show_progress=False)
    # Spare ids go in the vocabulary. As added tokens they would take seconds to load, which no real tokenizer does.
    rules = json.loads(bpe.to_str())
    rules["model"]["vocab"] |= {f"<{n}>": n for n in range(bpe.get_vocab_size(), _SHAPES[kind]["vocab_size"])}
    filled = Tokenizer.from_str(json.dumps(rules))
    PreTrainedTokenizerFast(tokenizer_object=filled, pad_token="<pad>", eos_token="</s>").save_pretrained(folder)
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, pad_token_id=0, eos_token_id=1, bos_token_id=None, **_SHAPES[kind])
    auto = AutoModelForSeq2SeqLM if kind == "t5" else AutoModelForCausalLM
    auto.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    return str(folder)

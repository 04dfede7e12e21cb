"""Tiny random models that need no download."""

import string

VOCAB = 512
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_TEXT = """Question: what is the answer to this question? Answer: yes or no. OPTIONS: positive negative good bad
Let's think step by step. The answer is that the coin is still heads up, and the last letters of the words are there.
Which of these should we choose for the following sentence? A football team has more apples than they had before.
Read the review and say whether it was true or false, because one number comes after another with each thing."""


def tokenizer(chat=False, seq2seq=False):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB,
        special_tokens=["<pad>", "</s>", "<s>", "<|start|>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator([_TEXT, " ".join(string.ascii_letters + string.digits)], trainer)
    bpe.post_processor = processors.TemplateProcessing(
        single="$A </s>" if seq2seq else "<s> $A", special_tokens=[("</s>", 1), ("<s>", 2)]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=bpe,
        pad_token="<pad>",
        eos_token="</s>",
        bos_token=None if seq2seq else "<s>",
        chat_template=CHAT_TEMPLATE if chat else None,
    )


def model(kind="llama", seed=0, **settings):
    """`kind` is a transformers model type."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    if kind == "t5":
        shape = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4, "decoder_start_token_id": 0}
        shape |= {"dropout_rate": 0.0}
    elif kind == "gpt2":
        shape |= {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
    elif kind != "bloom":
        shape |= {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 2048}
    tokens = {"vocab_size": VOCAB, "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
    torch.manual_seed(seed)
    auto = AutoModelForSeq2SeqLM if kind == "t5" else AutoModelForCausalLM
    return auto.from_config(AutoConfig.for_model(kind, **tokens | shape | settings)).eval()


def save(folder, kind="llama", chat=False, **settings):
    model(kind, **settings).save_pretrained(folder)
    tokenizer(chat, seq2seq=kind == "t5").save_pretrained(folder)
    return folder

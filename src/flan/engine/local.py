"""A model ready to rank and to write."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Self

import torch
from accelerate.utils import patch_environment
from accelerate.utils.memory import clear_device_cache
from transformers import GenerationConfig

from flan.engine.cpu.frozen_weights import freeze_products
from flan.engine.devices import free_bytes, is_out_of_memory, is_spread
from flan.engine.forward import Forward
from flan.engine.generation import Batch, write_padded
from flan.engine.head import centre_head
from flan.engine.loading import load_model, placement
from flan.engine.open_replies import OpenReply, unspoken_ids
from flan.engine.requests import Likelihood, Pair, Reply, Request
from flan.engine.slots import key_dtype
from flan.errors import FlanError
from flan.messages import say
from flan.models import in_memory, load_tokenizer

_CPU_CACHE_BYTES = 2**31
_MOST_HALVINGS = 14


class Engine:
    def __init__(self, model: Any, tokenizer: Any, max_length: int = 1024, end_ids: Collection[int] = ()) -> None:
        """`end_ids` adds to the model's own end tokens, for a chat template's end of turn."""
        self.model, self.tokenizer, self.max_length = model.eval(), tokenizer, max_length
        self.forward = Forward(model, max_length)
        self.forward.verify()
        stored = self.forward.core.generation_config
        ends = stored.eos_token_id if isinstance(stored.eos_token_id, list) else [stored.eos_token_id]
        self.end_ids = {*ends, *end_ids, tokenizer.eos_token_id} - {None}
        self._unspoken = unspoken_ids(tokenizer)
        self._halvings = 0  # of the batch size, after running out of memory

    @classmethod
    def load(
        cls,
        model: str,
        *,
        revision: str | None = None,
        dtype: str = "auto",
        four_bits: bool | None = None,
        max_length: int = 1024,
        end_ids: Collection[int] = (),
        new_ids: Collection[int] = (),
        tokenizer: Any = None,
    ) -> Self:
        """A `tokenizer` stands in for the model's own, and its `new_ids` get embeddings as in training."""
        if lent := in_memory(model):
            loaded = lent.model
        else:
            options: dict[str, Any] = {"revision": revision, "dtype": dtype, "four_bits": four_bits}
            # Under an FSDP launch config, transformers would give real weights to the first rank only.
            with patch_environment(accelerate_use_fsdp="false"):
                loaded = load_model(model, new_ids=new_ids, **options, **placement(model, **options))
        tokenizer = load_tokenizer(model, revision) if tokenizer is None else tokenizer
        engine = cls(loaded, tokenizer, max_length, end_ids)
        engine.freeze()
        if engine.path == "padded":
            say(f"{model} takes the padded path: {engine.forward.reason}.")
        return engine

    def freeze(self) -> None:
        """What suits a model that will not be tuned again."""
        if is_spread(self.model):  # accelerate's hooks bring each layer its weights, in the `forward` that it had
            return
        if hasattr(self.model, "peft_config"):
            from flan.engine.lora import speed_up

            speed_up(self.model)  # not merged: half-precision weights would round a small update away
        centre_head(self.forward.core)
        freeze_products(self.model)

    @property
    def path(self) -> str:
        return self.forward.path

    def score(self, pairs: Sequence[Pair]) -> list[Likelihood]:
        pairs = [Pair(*pair) for pair in pairs]
        if not all(pair.context and pair.continuation for pair in pairs):
            raise ValueError("A Pair needs at least one token of context and one of continuation.")
        found: dict[int, Likelihood] = {}

        def score_rest() -> None:
            rest = [index for index in range(len(pairs)) if index not in found]
            for batch in self.forward.batches([pairs[index] for index in rest], self._pack_tokens()):
                indices = [rest[member] for member in batch]
                found.update(zip(indices, self.forward.likelihoods([pairs[i] for i in indices]), strict=True))

        self._within_memory(score_rest)
        return [found[index] for index in range(len(pairs))]

    @torch.inference_mode()
    def generate(self, requests: Sequence[Request]) -> list[list[Reply]]:
        """One Reply per Turn."""
        core, layout = self.forward.core, self.forward.layout
        limit = float("inf") if core.config.is_encoder_decoder else self.max_length
        open_replies = [OpenReply(request, self.tokenizer, self.end_ids, self._unspoken, limit) for request in requests]

        def write_rest() -> None:
            rest = [open_reply for open_reply in open_replies if not open_reply.done]
            if not rest:
                return
            if layout:
                Batch(self.model, layout, rest, self._cache_tokens(), self._pack_tokens()).write()
                return
            # Only the Request's decoding settings apply, not those stored with the model.
            stored = core.generation_config
            core.generation_config = GenerationConfig(
                decoder_start_token_id=stored.decoder_start_token_id, pad_token_id=0, use_cache=True
            )
            try:
                write_padded(core, rest, 16 * self._pack_tokens(), self.tokenizer.eos_token_id)
            finally:
                core.generation_config = stored

        self._within_memory(write_rest)
        return [open_reply.replies for open_reply in open_replies]

    def _pack_tokens(self) -> int:
        return self.forward.pack_tokens >> self._halvings

    def _cache_tokens(self) -> int:
        config, device = self.forward.core.config.get_text_config(), self.forward.device
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        dtype = self.forward.core.dtype
        per_token = config.num_hidden_layers * heads * size * (key_dtype(dtype, device).itemsize + dtype.itemsize)
        room = free_bytes(device) // 2 if device.type == "cuda" else _CPU_CACHE_BYTES
        return int(room // per_token) >> self._halvings

    def _within_memory(self, work: Callable[[], None]) -> None:
        """`work` keeps what it has finished, and is called again with half the batch size."""
        while True:
            try:
                return work()
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            if self._halvings == _MOST_HALVINGS:
                raise FlanError(
                    "Out of memory even for one sequence. Lower max_length, or use a smaller dtype or model."
                )
            self._halvings += 1
            clear_device_cache(garbage_collection=True)

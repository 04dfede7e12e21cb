"""Prompts and targets to the ids that a causal, encoder-decoder or chat model reads."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from flan.config.recipe import Recipe
from flan.data.tokens import TextTokenizer
from flan.errors import FlanError
from flan.models import load_config, load_tokenizer
from flan.provenance import Provenance
from flan.storage import digest

Ids = list[int]
Message = Mapping[str, str]

DELIMITER = "\n\n"  # after each exemplar, and after each answer in a conversation without a chat template
_QUESTION, _ANSWER = "FLAN_QUESTION", "FLAN_ANSWER"
_TODAY = date(2024, 7, 26)  # some chat templates print the date, which would change every prompt overnight


class Encoder:
    """A prompt's ids never depend on its target, so evaluation sees exactly the prefix that training saw.

    Text is the same for every model. Chat and encoder-decoder models mark where the answer starts in their own way,
    so for them the whitespace that separates a prompt from its target is left out of the ids.
    """

    def __init__(
        self, tokenizer: Any, *, chat: bool = False, encoder_decoder: bool = False, max_length: int = 1024
    ) -> None:
        name = tokenizer.name_or_path
        if tokenizer.eos_token_id is None:
            raise FlanError(f"{name}: the tokenizer has no EOS token to end a target. Set eos_token in its config.")
        if chat and not tokenizer.chat_template:
            raise FlanError(f"{name}: has no chat template. Use a chat model, or leave `chat` unset.")
        self.tokenizer, self.chat, self.encoder_decoder, self.max_length = tokenizer, chat, encoder_decoder, max_length
        self._text = TextTokenizer(tokenizer)
        self._opening, self._closing = _added_around(tokenizer)
        self._header = self._footer = self._gap = ""
        self.end_id: int = tokenizer.eos_token_id  # ends every target
        if chat:
            self._read_chat_template()
        self.end_ids = tuple(sorted({self.end_id, tokenizer.eos_token_id}))

    def encode(self, prompts: Sequence[str], targets: Sequence[str]) -> list[tuple[Ids, Ids]]:
        """Each prompt's ids, and its target's ids ending in one EOS or end-of-turn token."""
        branches = (self.branch(prompt, [target]) for prompt, target in zip(prompts, targets, strict=True))
        return [(context, [*target, self.end_id]) for context, (target,) in branches]

    def branch(self, prompt: str, continuations: Iterable[str]) -> tuple[Ids, list[Ids]]:
        """One prompt and several texts that may follow it, without an end token."""
        return self._branch(self._wrap(prompt), continuations)

    def prompt_ids(self, texts: Iterable[str]) -> list[Ids]:
        return [self._context_ids(self._wrap(text)) for text in texts]

    def continuation_ids(self, texts: Iterable[str]) -> list[Ids]:
        """Ids to append to a sequence under way: no BOS, chat header or end token."""
        return [self._text.inside(self._text.literal(text)) for text in texts]

    def conversation_ids(self, messages: Sequence[Message]) -> Ids:
        """The prompt for the assistant's next turn."""
        return self._context_ids(self._conversation(messages))

    def messages(self, messages: Sequence[Message]) -> list[tuple[Ids, Ids]]:
        """Like `encode`, once for each assistant turn, with the turns before it as the prompt."""
        pairs = []
        for turn, message in enumerate(messages):
            if message["role"] == "assistant":
                context, (target,) = self._branch(self._conversation(messages[:turn]), [message["content"]])
                pairs.append((context, [*target, self.end_id]))
        return pairs

    @cached_property
    def fingerprint(self) -> str:
        """Differs between two Encoders that would give different ids."""
        rules = self.tokenizer.backend_tokenizer.to_str() if self.tokenizer.is_fast else self.tokenizer.get_vocab()
        framing = self._opening, self._closing, self._header, self._footer, self._gap, self.end_id
        return digest(rules, framing, self.encoder_decoder)

    def _wrap(self, prompt: str) -> str:
        text = self._text.literal(prompt)
        return self._header + text.rstrip() + self._footer if self.chat or self.encoder_decoder else text

    def _conversation(self, messages: Sequence[Message]) -> str:
        if self.chat:
            return self._render([{**turn, "content": self._text.literal(turn["content"])} for turn in messages], True)
        return self._wrap(
            "".join(turn["content"] + ("\n" if turn["role"] == "user" else DELIMITER) for turn in messages)
        )

    def _context_ids(self, context: str) -> Ids:
        ids = self._text.ids(context)
        if ids[: len(self._opening)] != self._opening:  # a chat template may have written the BOS already
            ids = self._opening + ids
        if self.encoder_decoder:
            ids += self._closing
        return ids or [self.tokenizer.eos_token_id]  # the first token of a target needs something to follow

    def _branch(self, context: str, continuations: Iterable[str]) -> tuple[Ids, list[Ids]]:
        texts = map(self._text.literal, continuations)
        if self.chat or self.encoder_decoder:
            texts = map(self._start_answer, texts)
        if self.encoder_decoder:
            return self._context_ids(context), [self._opening + self._text.ids(text) for text in texts]
        return self._context_ids(context), [self._text.after(context, text) for text in texts]

    def _start_answer(self, text: str) -> str:
        return self._gap + text.removeprefix(" ")

    def _read_chat_template(self) -> None:
        """Find what the template writes around a question and an answer, so it need not run for every row."""
        question = {"role": "user", "content": _QUESTION}
        prompt = self._render([question], True)
        if prompt.count(_QUESTION) != 1:
            raise FlanError(f"{self.tokenizer.name_or_path}: its chat template drops the prompt. Set `chat: false`.")
        self._header, self._footer = prompt.split(_QUESTION)
        before, _, after = self._render([question, {"role": "assistant", "content": _ANSWER}], False).partition(_ANSWER)
        if before.startswith(prompt):
            self._gap = before.removeprefix(prompt)  # Llama 2 and Mistral put a space before the answer
        if end := self._text.special.search(after):
            self.end_id = self.tokenizer.convert_tokens_to_ids(end[0])

    def _render(self, messages: Sequence[Message], prompt: bool) -> str:
        try:
            text: str = self.tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=prompt,
                enable_thinking=False,
                strftime_now=_TODAY.strftime,
            )
        except (TemplateError, ValueError) as error:
            roles = ", ".join(turn["role"] for turn in messages) or "none"
            raise FlanError(
                f"{self.tokenizer.name_or_path}: its chat template refuses a conversation (turns: {roles}): {error}"
            ) from error
        return text


def _added_around(tokenizer: Any) -> tuple[Ids, Ids]:
    """The special tokens that the tokenizer puts before and after a text."""
    bare, whole = tokenizer.encode("a", add_special_tokens=False), tokenizer.encode("a")
    start = whole.index(bare[0])
    return whole[:start], whole[start + len(bare) :]


def load_encoder(
    model: str, *, revision: str | None = None, chat: bool | None = None, max_length: int = 1024
) -> Encoder:
    """Loads no weights. `chat` defaults to how the model was tuned, else to whether it has a chat template."""
    tokenizer, config = load_tokenizer(model, revision), load_config(model, revision)
    if chat is None:
        provenance = Provenance.load(model)
        chat = provenance.chat if provenance else bool(tokenizer.chat_template)
    limit = getattr(config.get_text_config(), "max_position_embeddings", None) or max_length
    return Encoder(tokenizer, chat=chat, encoder_decoder=config.is_encoder_decoder, max_length=min(max_length, limit))


def encoder_for(recipe: Recipe, model: str | None = None) -> Encoder:
    """The Encoder of the recipe's model, or of another one such as a model tuned from it."""
    model = model or recipe.model
    revision = recipe.revision if model == recipe.model else None
    return load_encoder(model, revision=revision, chat=recipe.chat, max_length=recipe.max_length)

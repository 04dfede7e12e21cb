"""What the engine is asked and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

Tokens = Sequence[int]


class Pair(NamedTuple):
    """Asks for log P(continuation | context). Neither may be empty."""

    context: Tokens
    continuation: Tokens

    @property
    def inputs(self) -> tuple[int, ...]:
        """What a causal model reads: nothing is predicted from the last token."""
        return (*self.context, *self.continuation[:-1])


class Likelihood(NamedTuple):
    logprob: float  # summed over the continuation
    greedy: bool  # every token was the model's first choice


@dataclass(frozen=True)
class Turn:
    """Append `tokens`, then write until a stop string, an end token or the limit."""

    tokens: Tokens
    max_new_tokens: int
    stop: tuple[str, ...] = ()
    temperature: float = 0.0  # 0 is greedy
    top_k: int = 0  # 0 keeps every token


@dataclass(frozen=True)
class Request:
    """The first Turn's tokens are the prompt. A later Turn follows the text kept from the one before."""

    turns: tuple[Turn, ...]
    seed: int = 0  # for sampling; a reply does not depend on its batch


class Reply(NamedTuple):
    text: str  # without the stop string or end token
    cut_off: bool  # ran into max_new_tokens
    tokens: tuple[int, ...] = ()  # as chosen, with any stop string or end token


def before_stop(text: str, stop: Sequence[str]) -> str | None:
    """The text before its first stop string, or None. White space that opens a reply does not stop it.

    >>> before_stop("\\nyes\\nQ:", ["\\n"]), before_stop("\\nyes", ["\\n"])
    ('\\nyes', None)
    """
    opening = len(text) - len(text.lstrip())
    found = [at for string in stop if (at := text.find(string, 0 if string.strip() else opening)) >= 0]
    return text[: min(found)] if found else None

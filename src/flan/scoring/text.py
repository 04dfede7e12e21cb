"""Short free-text answers: find them in a reply, and compare them as SQuAD does, in any script."""

import re
import unicodedata
from collections import Counter

import regex

from flan.scoring.numbers import as_number
from flan.scoring.statement import CUE, own_text

# Scripts written without spaces are compared character by character.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_TOKEN = regex.compile(rf"[{UNSPACED}]\p{{M}}*|[^\s{UNSPACED}]+")
_PUNCTUATION = regex.compile(r"[\p{P}$+<=>^`|~]")
_ARTICLES = re.compile(r"\b(?:a|an|the)\b")
_WORD = regex.compile(r"\w+(?:['’-]\w+)*")
# Four small letters before the full stop keep "St. Louis" and "Prof. Xavier" whole.
_END = re.compile(r"\n|(?:(?<=[a-z]{4})|(?<=[\d\"”]))\. (?=[A-Z])")


def stated_text(reply: str) -> str:
    """What follows the last "the answer is"; without that phrase, the first paragraph.

    >>> stated_text("It lies on the Mississippi. The answer is St. Louis. I am sure.")
    'St. Louis'
    """
    before, *cued = CUE.split(own_text(reply))
    if cued:
        return _END.split(cued[-1].removeprefix("\\boxed"), maxsplit=1)[0].strip()
    return before.lstrip(": \n").split("\n\n")[0].strip()


def words(text: str) -> list[str]:
    """SQuAD's tokens: lower case, without punctuation or articles.

    An answer made of nothing else, such as "] )" or "The", keeps them; otherwise all such answers would be equal.
    """
    lower = unicodedata.normalize("NFC", text).lower()
    bare = _PUNCTUATION.sub("", lower)
    return _TOKEN.findall(_ARTICLES.sub(" ", bare)) or bare.split() or lower.strip().removesuffix(".").split()


def normalize(text: str) -> str:
    """One spelling for answers that count as the same.

    >>> [normalize(text) for text in ("The  Beatles!", '"n a e y".', "3.50")]
    ['beatles', 'naey', '3.5']
    """
    if (number := as_number(text.strip(" \"'*"))) is not None:  # dropping punctuation would make 3.5 equal 35
        return number
    letters = _PUNCTUATION.sub("", text.lower()).split()
    if letters and all(len(letter) == 1 and letter.isalpha() for letter in letters):  # a word spelled out
        return "".join(letters)
    return " ".join(words(text))


def token_f1(prediction: str, answer: str) -> float:
    """
    >>> token_f1("the red fox", "a fox")
    0.6666666666666666
    """
    ours, theirs = Counter(words(prediction)), Counter(words(answer))
    shared = (ours & theirs).total()
    return 2 * shared / (ours.total() + theirs.total()) if shared else 0.0


def first_word(text: str) -> str | None:
    match = _WORD.search(text)
    return match[0] if match else None

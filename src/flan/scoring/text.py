"""Short free-text answers: find them in a reply, and compare them much as SQuAD does, in any script."""

import re
import unicodedata
from collections import Counter

import regex

from flan.scoring.replies import own_text
from flan.scoring.statement import CUE

# Scripts written without spaces are compared character by character.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_TOKEN = regex.compile(rf"[{UNSPACED}]\p{{M}}*|[^\s{UNSPACED}]+")
_DASH = re.compile(r"(?<=\d) [-–−] (?=\d)|[–−]")
_GROUPED = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})++(?!,?\d)")
_PUNCTUATION = regex.compile(
    r"""(?P<meaningful>
        (?<=\d)[\p{P}+](?=\d)                   # 1.5, 3:45
      | (?<![\w.-])(?:-\$?\.?|\.)(?=\d)         # -5, .5
      | (?<=\w)(?:[+\#]++|[*/](?=\w))           # C++, C#, km/h
      | (?<=\d\ ?)%
      | (?<=(?<![\w-])\p{L}{1,2})-(?![\w-])     # a grade or a blood group
      | (?<=\w\ )[+*/](?=\ \w) | !(?==)         # x + y, x != y
    ) | [\p{P}$+`|~]""",
    regex.VERBOSE,
)
_DECIMAL = re.compile(r"(-?)(\d*)\.(\d+)(%?)")
_ARTICLES = ("a", "an", "the")
_WORD = regex.compile(r"\w+(?:['’-]\w+)*")
# The full stop of an initial or a title ends no sentence: "St. Louis" and "Prof. Xavier" stay whole.
_TITLES = "Mrs?|Ms|Dr|Prof|St|Ste|Mt|Ft|Gen|Col|Capt|Lt|Sgt|Rev|Sen|Rep|Gov|Pres|Jr|Sr|Bros|No|Vol|vs"
_END = regex.compile(rf"\n|。|(?<!\b(?:\p{{L}}|{_TITLES}))\. (?=\p{{Lu}})")
_LATEX_WRAPPER = re.compile(r"\\(?:boxed|text|textbf|mathrm)(?=\{)")
_ASIDE = re.compile(r",? (?:because|since) |, (?:which|who|as|but|and it) |; | \(| [-–—] ")
_VERB = re.compile(r"(?: (?:is|are|was|were)|(?<=[Ii]t)['’]s) ")
_ASKED = re.compile(r"[^.?!\n]{1,500}\?")
_FILLERS = {"it", "he", "she", "they", "that", "this", "i", "think", "believe", "of", "in"}


def stated_text(reply: str, as_list: bool = False) -> str:
    """What follows the last "the answer is"; without that phrase, the first paragraph.

    >>> stated_text("It lies on the Mississippi. The answer is St. Louis. I am sure.")
    'St. Louis'
    """
    before, *cued = CUE.split(own_text(reply))
    if cued and not as_list:
        return _first_sentence(cued[-1])
    return first_paragraph(cued[-1] if cued else before)


def first_text_span(reply: str, prompt: str) -> str:
    """The first sentence that could be the answer, less its asides and what only repeats the question.

    >>> first_text_span("The capital of Norway is Oslo, which lies on a fjord.", "What is the capital of Norway?")
    'Oslo'
    """
    before, *cued = CUE.split(own_text(reply))
    opening = _first_sentence(first_paragraph(before))
    # A few words and a blank line are an answer that the model ran on from, not the start of its reasoning.
    is_bare = 0 < len(opening.split()) <= 3 and before.lstrip(": \n").startswith(f"{opening}\n\n")
    stated = [sentence for sentence in map(_first_sentence, cued) if words(sentence)]
    sentence = _ASIDE.split(stated[0] if stated and not is_bare else opening, maxsplit=1)[0]
    sides = _VERB.split(sentence, maxsplit=1)
    known = _FILLERS.union(*map(words, _ASKED.findall(prompt[-2000:])[-1:]))
    new = [side for side in sides if not known.issuperset(words(side))]
    return new[0] if len(new) == 1 else sentence


def without_run_on(reply: str) -> str:
    """The first sentence, where a whole further one follows and none says "the answer is".

    >>> without_run_on(" St. Louis. It lies on a river"), without_run_on("Acme Inc. Headquarters")
    (' St. Louis', 'Acme Inc. Headquarters')
    """
    first, *rest = _END.split(reply, maxsplit=1)
    runs_on = rest and len(words(rest[0])) >= 3 and any(map(str.isalnum, first)) and not CUE.search(reply)
    return first if runs_on else reply


def first_paragraph(text: str) -> str:
    return text.lstrip(": \n").partition("\n\n")[0].strip()


def _first_sentence(text: str) -> str:
    return _END.split(_LATEX_WRAPPER.sub("", text), maxsplit=1)[0].strip()


def composed(text: str) -> str:
    """An accent may be stored with its letter or after it."""
    return unicodedata.normalize("NFC", text)


def words(text: str) -> list[str]:
    """SQuAD's tokens: lower case, without articles or punctuation, unless that would change a value.

    >>> words("The C++ course costs $1,200.50, or -5%.")
    ['c++', 'course', 'costs', '1200.5', 'or', '-5%']
    """
    lower = composed(text).lower()
    if not any(character.isalnum() for character in lower):  # otherwise "] )" would equal "] }"
        return lower.strip().removesuffix(".").split()
    tokens = _bare_tokens(lower)
    # The last word is no article: "vitamin A" is not "vitamin".
    return [token for token in tokens[:-1] if token not in _ARTICLES] + tokens[-1:]


def _bare_tokens(text: str) -> list[str]:
    if text.isascii() and text.replace(" ", "").isalnum():  # as most short answers are
        return text.split()
    text = _GROUPED.sub(lambda number: number[0].replace(",", ""), _DASH.sub("-", text))
    bare = _PUNCTUATION.sub(lambda mark: (mark["meaningful"] or "").replace("$", ""), text)
    return [_shortest(token) for token in _TOKEN.findall(bare.replace(" %", "%"))]


def _shortest(token: str) -> str:
    """0.5 for .50, and 7 for 7.0. Leading zeros stay, since 02134 is a code."""
    number = _DECIMAL.fullmatch(token)
    if not number:
        return token
    sign, whole, decimals, percent = number.groups()
    return f"{sign}{whole or 0}.{decimals}".rstrip("0").removesuffix(".") + percent


def normalize(text: str) -> str:
    """One spelling for answers that count as the same.

    >>> [normalize(text) for text in ("The  Beatles!", '"n a e y".', "3.50")]
    ['beatles', 'naey', '3.5']
    """
    letters = _bare_tokens(composed(text).lower())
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

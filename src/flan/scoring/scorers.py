"""One Scorer per metric. The prediction is read from the output alone, and only then compared with the answers."""

from collections.abc import Iterable, Sequence

from flan.scoring import overlap
from flan.scoring.choices import option_letters, stated_letter, stated_option, stated_yes_no
from flan.scoring.custom import load_scorer
from flan.scoring.judgement import Judgement, Scorer
from flan.scoring.numbers import stated_number
from flan.scoring.text import first_word, normalize, stated_text, token_f1, words

Texts = Sequence[str]


def accuracy(output: str, answers: Texts, options: Texts) -> Judgement:
    if not options:
        return exact_match(output, answers, options)
    return _match(stated_option(output, options), (stated_option(answer, options) for answer in answers))


def number(output: str, answers: Texts, options: Texts) -> Judgement:
    return _match(stated_number(output), map(stated_number, answers))


def letter(output: str, answers: Texts, options: Texts) -> Judgement:
    if not options:
        return _match(stated_letter(output), map(stated_letter, answers))
    picked, score, _ = accuracy(output, answers, options)
    # Two options with the same text are one answer, under the first one's letter.
    return Judgement(next((key for key, option in option_letters(options).items() if option == picked), None), score)


def yes_no(output: str, answers: Texts, options: Texts) -> Judgement:
    gold = ({"true": "yes", "false": "no"}.get(answer.strip().lower()) or stated_yes_no(answer) for answer in answers)
    return _match(stated_yes_no(output), gold)


def exact_match(output: str, answers: Texts, options: Texts) -> Judgement:
    return _match(normalize(stated_text(output)) or None, map(normalize, answers))


def f1(output: str, answers: Texts, options: Texts) -> Judgement:
    text = stated_text(output)
    return Judgement(" ".join(words(text)) or None, 100 * max(token_f1(text, answer) for answer in answers))


def last_word(output: str, answers: Texts, options: Texts) -> Judgement:
    """The output continues a passage, so its first word is the passage's last."""
    return _match(first_word(output), map(first_word, answers))


def rouge_l(output: str, answers: Texts, options: Texts) -> Judgement:
    return Judgement(output.strip() or None, overlap.rouge_l(output, answers))


def bleu(output: str, answers: Texts, options: Texts) -> Judgement:
    return Judgement(output.strip() or None, *overlap.bleu(output, answers))


def chrf(output: str, answers: Texts, options: Texts) -> Judgement:
    return Judgement(output.strip() or None, *overlap.chrf(output, answers))


def custom(name: str) -> Scorer:
    score = load_scorer(name)

    def judge(output: str, answers: Texts, options: Texts) -> Judgement:
        value = score(output, answers, options)
        return Judgement(None, 0.0) if value is None else Judgement(output.strip(), value)

    return judge


def _match(prediction: str | None, gold: Iterable[str | None]) -> Judgement:
    return Judgement(prediction, 100.0 * (prediction is not None and prediction in gold))

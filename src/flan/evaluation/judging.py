"""From what a model said to a prediction and a score."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from flan.data.prompts import Example
from flan.evaluation.records import Record
from flan.scoring.judgement import Judgement
from flan.scoring.metrics import Metric

ANOTHER_WORD = "(another word)"


def pick(rule: str, likelihoods: Sequence[tuple[float, bool]], example: Example, partial: bool) -> str | None:
    """What a rule makes of each option's log-probability. The "generate" rule's pick is left to `judged`."""
    if rule == "generate":
        return None
    if rule == "greedy":
        return example.answers[0] if likelihoods[0][1] else ANOTHER_WORD
    values = [logprob for logprob, _ in likelihoods]
    if rule == "per-char" and not partial:  # partial scoring scores the same text under every option
        values = [value / max(len(option), 1) for value, option in zip(values, example.options, strict=True)]
    return likeliest(values, example.options, example.answers)


def likeliest(values: Sequence[float], options: Sequence[str], answers: Sequence[str]) -> str:
    """The option with the highest value. A tie is no evidence for the gold, so it goes to a wrong option.

    >>> likeliest([-1.0, -1.0, -2.0], ["yes", "no", "maybe"], ["yes"])
    'no'
    """
    return max(zip(values, options, strict=True), key=lambda pair: (pair[0], pair[1] not in answers))[1]


def vote(judgements: Sequence[Judgement]) -> Judgement:
    """The most frequent prediction. Unparsed samples do not vote, and a tie goes to the one sampled first."""
    votes = Counter(each.prediction for each in judgements if each.prediction is not None)
    winner = votes.most_common(1)[0][0] if votes else None
    return next(each for each in judgements if each.prediction == winner)


def judged(record: Record, metric: str, scorer: Metric) -> Record:
    """The Record with a score for each rule in its `predictions`; the "generate" rule's is read from its outputs."""
    by_rule = {rule: _judge(record, rule, scorer) for rule in record.predictions}
    return replace(
        record,
        metric=metric,
        predictions={rule: each.prediction for rule, each in by_rule.items()},
        scores={rule: each.score for rule, each in by_rule.items()},
        stats=list(next(iter(by_rule.values())).stats),
    )


def _judge(record: Record, rule: str, scorer: Metric) -> Judgement:
    if rule == "generate":
        return vote([scorer.judge(output, record.answers, record.options) for output in record.outputs])
    picked = record.predictions[rule] or ""
    if scorer.votable:  # it looks for an answer in free text, and could misread an option that needs no reading
        return Judgement(picked, 100.0 * (picked in record.answers), ())
    _, score, stats = scorer.judge(picked, record.answers, record.options)
    return Judgement(picked, score, stats)

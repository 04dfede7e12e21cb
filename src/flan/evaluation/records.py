"""One Record per evaluated Example. Every table and report derives from these."""

from dataclasses import dataclass, field

from flan.provenance import Exposure


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    key: str  # digest of weights, adapter, prompt and decoding
    model: str  # "base", "sft" or "rlhf" in a run; otherwise the name given
    fold: str  # "" outside a run
    exposure: Exposure
    cluster: str
    task: str
    generated: bool  # the Task's rows are generated, not real data
    template: str
    kind: str  # the Template's kind
    mode: str
    split: str  # "dev" or "eval"
    seed: int  # of the exemplar set
    item: str  # the same for every model, Template and mode
    metric: str
    prompt: str
    answers: list[str]
    options: list[str] = field(default_factory=list)
    label: str = ""  # the gold option before a Template rewords it, for the majority baseline
    shots: int = 0  # exemplars that really fitted
    truncated: bool = False
    logprobs: dict[str, list[float]] = field(default_factory=dict)  # "sum" or "channel" -> one per option
    outputs: list[str] = field(default_factory=list)  # one per sample; empty when ranked
    rationales: list[str] = field(default_factory=list)
    cut_off: bool = False
    # By scoring rule ("sum", "per-char", "channel", "generate"); the first is the cell's own.
    predictions: dict[str, str | None] = field(default_factory=dict)  # None: no answer could be read
    scores: dict[str, float] = field(default_factory=dict)  # 0 to 100
    stats: list[float] = field(default_factory=list)  # counts behind a corpus metric such as BLEU

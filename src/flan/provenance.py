"""What a tuned model remembers about its training, stored beside its weights."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from flan.storage import read_json, write_json

FILE = "flan.json"
Exposure = Literal["held-out", "held-in", "unknown"]


@dataclass(frozen=True)
class Provenance:
    """Written last, so its presence also marks a training stage as finished."""

    base_model: str
    chat: bool  # whether prompts went through the chat template
    tasks: dict[str, str]  # Task -> cluster, over every stage so far
    held_out: list[str]
    stages: list[str]  # "sft", then "reward", "rloo", "grpo" or "dpo"
    outside_data: bool = False  # some stage saw rows that name no Task
    details: dict[str, Any] = field(default_factory=dict)  # settings, tokens and time, by stage
    base_revision: str | None = None

    def exposure(self, cluster: str, overlaps: Collection[str] = ()) -> Exposure:
        """A cluster is not held out if the model saw one that `overlaps` it."""
        if cluster in self.tasks.values():
            return "held-in"
        return "unknown" if self.outside_data or set(overlaps) & set(self.tasks.values()) else "held-out"

    def save(self, folder: Path) -> None:
        write_json(folder / FILE, asdict(self))

    @classmethod
    def load(cls, model: str | Path) -> Self | None:
        path = Path(model) / FILE
        return cls(**read_json(path)) if path.is_file() else None

"""What to score, and how."""

from typing import Annotated, Any, Literal, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from flan.config.section import FREE, Decides, Formerly, Section
from flan.errors import suggest

# By name, so that settings are checked without importing a mode.
MODES = {
    "zero-shot": "flan.evaluation.modes:Mode",
    "few-shot": "flan.evaluation.modes:FewShot",
    "zero-shot-cot": "flan.evaluation.modes:ZeroShotCoT",
    "few-shot-cot": "flan.evaluation.modes:FewShotCoT",
    "self-consistency": "flan.evaluation.modes:SelfConsistency",
}
Rule = Literal["sum", "per-char", "calibrated", "pmi", "channel", "generate"]
T = TypeVar("T")

# A study scores many variants of a model or a prompt, so it starts from less than an evaluation does.
PROMPTS_STUDY: dict[str, Any] = {"modes": ["zero-shot"], "limit": 200, "dev_limit": 0}
PROMPTS_STUDY |= {"rules": ["calibrated", "sum"]}  # or a wording would matter by shifting the favoured label
LAYERS_STUDY: dict[str, Any] = {"modes": ["zero-shot"], "limit": 200, "dev_limit": 48}
LAYERS_STUDY |= {"best_only": True, "instructions": 0}


class EvalConfig(Section):
    decides = Decides("eval")

    tasks: list[str] = []
    """Tasks to score. Default: those of the held-out clusters."""
    clusters: list[str] = []
    """Score every Task of these clusters."""
    held_out_only: bool = False
    """In a run, score each fold only on those of `tasks` and `clusters` that it holds out."""
    modes: list[str] = Field(
        ["zero-shot", "few-shot", "zero-shot-cot"], min_length=1, description=f"From {', '.join(MODES)}."
    )
    shots: int = Field(5, ge=0, le=1024)
    """Exemplars in a few-shot prompt."""
    seeds: int = Field(1, ge=1, le=1000)
    """How many exemplar sets to try, seeded with seed, seed + 1, ..."""
    limit: int | None = Field(None, ge=1)
    """Rows scored per Task, drawn at random. Default: all."""
    dev_limit: int = Field(200, ge=0)  # FLAN's. On 48, a poor draw cost an untuned model 12 points on SST-2
    """Dev rows on which each model's Template and rule are chosen; never more than limit."""
    templates: list[str] = []
    """Score only the Templates with these names."""
    max_templates: int | None = Field(None, ge=0)
    """Score only a Task's first N instruction Templates, and its plain ones."""
    best_only: bool = False
    """Score every Template on the dev rows, then only the best and the first `instructions` on the eval rows."""
    instructions: Annotated[int, Formerly(0)] = Field(3, ge=0)
    """With best_only, the instruction Templates that every model is scored on, for the mean over instructions."""
    rules: Annotated[list[Rule], Formerly(["sum", "per-char"])] = Field(
        ["sum", "per-char", "calibrated", "pmi"], min_length=1
    )
    """How an option is picked; channel and generate also exist. The first gives each Template's own score."""
    second_look: Annotated[bool, Formerly(False)] = True
    """End a reply after its answer, neither before nor later, and rank the options after a generated reply."""
    options: Literal["shown", "hidden", "both"] = "shown"
    """Whether prompts list the OPTIONS; both scores each Template either way."""
    trigger: str = Field("Let's think step by step.", min_length=1)
    """The sentence that starts a chain of thought."""
    max_new_tokens: int | None = Field(None, ge=1)
    """Longest answer. Default: the Task's own."""
    reasoning_tokens: int = Field(256, ge=1)
    """Longest chain of thought."""
    samples: int = Field(8, ge=1, le=1024)
    """Chains of thought that vote in self-consistency."""
    temperature: float = Field(0.7, gt=0)
    """For self-consistency; the other modes are greedy."""
    top_k: int = Field(40, ge=0)
    """For self-consistency; 0 keeps every token."""
    backend: Literal["flan", "vllm"] = "flan"
    """What writes replies. Options are always ranked by flan's own engine."""
    four_bits: bool = False
    """Score every model with its weights in 4 bits, in about a quarter of the memory. Needs the qlora extra."""
    server: str | None = None
    """An OpenAI-compatible server, as http://localhost:8000/v1; model is then its name for the model."""
    api_key_env: Annotated[str | None, FREE] = None
    """The variable that holds the server's key. Default: OPENAI_API_KEY, for OpenAI and this machine only."""
    concurrency: Annotated[int, FREE] = Field(8, ge=1, le=1024)
    """Most requests open at the server at once."""
    retries: Annotated[int, FREE] = Field(5, ge=0, le=100)
    """Further tries after a rate limit, a server error or a lost connection."""
    request_timeout: Annotated[float, FREE] = Field(300, gt=0)
    """Seconds to wait for one reply from the server."""
    # The judge changes no Record, and its marks are rebuilt on every run, so one can be added to a finished run.
    judge: Annotated[str | None, FREE] = None
    """A model that marks free-text replies, and compares the tuned model's with the base's."""
    judge_server: Annotated[str | None, FREE] = None
    """The OpenAI-compatible server that has the judge. Default: its weights are loaded here."""
    judge_key_env: Annotated[str | None, FREE] = None
    """As api_key_env, for the judge's server."""
    rubric: Annotated[str, FREE] = Field(
        "A good reply does what was asked, and is true, complete and clear.", min_length=1
    )
    """What the judge looks for."""

    @field_validator("tasks", "clusters", "modes", "templates", "rules")
    @classmethod
    def _once_each(cls, names: list[T]) -> list[T]:
        return list(dict.fromkeys(names))

    @model_validator(mode="after")
    def _judge_named(self) -> Self:
        if self.judge_server and not self.judge:
            raise ValueError("judge_server needs `judge`, the server's name for the model.")
        if self.server and (self.four_bits or self.backend != "flan"):
            raise ValueError("backend and four_bits are for weights that load here, and a server has its own.")
        return self

    @field_validator("modes")
    @classmethod
    def _registered(cls, modes: list[str]) -> list[str]:
        if unknown := [mode for mode in modes if mode not in MODES]:
            raise ValueError(f'"{unknown[0]}" is no mode. {suggest(unknown[0], MODES)}')
        return modes

    @field_validator("server", "judge_server")
    @classmethod
    def _bare_address(cls, server: str | None) -> str | None:
        """Settings are stored with the run, so the address may hold nothing secret."""
        if server is None:
            return None
        url = urlsplit(server)
        if "@" in server or url.query or url.fragment:
            raise ValueError("must hold no credentials or query; put the key in the variable that api_key_env names")
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError("must be an address such as http://localhost:8000/v1")
        return server.rstrip("/")

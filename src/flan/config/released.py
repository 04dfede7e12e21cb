"""Lets a recipe gain settings without orphaning what earlier releases stored.

A later setting's default must do what the code did before that setting existed.
"""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from flan.config.evaluation import EvalConfig
from flan.config.loading import section_of
from flan.config.mixture import MixtureConfig
from flan.config.recipe import Recipe
from flan.config.rlhf import RLHFConfig
from flan.config.train import TrainConfig

# The settings of the first release. Stored digests cover exactly these, so never add to them.
_FIRST: dict[type[BaseModel], str] = {
    Recipe: """
        model revision dtype chat max_length hold_out seed catalog hub_mirror splits output_dir mixture train eval
        rlhf
    """,
    MixtureConfig: """
        size cap rate_max formats options_share plain_share inverted shots weights tasks clusters balance_labels
        max_length workers leak_check tasks_per_cluster templates_per_task prompt
    """,
    TrainConfig: """
        learning_rate num_train_epochs tokens_per_step tokens_per_pack loss_weighting ranking_weight validation_rows
        lora_r lora_alpha lora_dropout lora_target_modules lora_modules_to_save qlora ewc_lambda ewc_data ewc_rows
    """,
    EvalConfig: """
        tasks clusters held_out_only modes shots seeds limit dev_limit templates max_templates best_only rules
        options trigger max_new_tokens reasoning_tokens samples temperature top_k server api_key_env concurrency
        retries request_timeout
    """,
    RLHFConfig: """
        method data split prompts metric limit eval_limit measure_limit max_length reward_model reward_learning_rate
        reward_epochs reward_batch_size learning_rate steps batch_size micro_batch_size beta num_generations
        temperature max_new_tokens
    """,
}


def with_later_defaults(
    stored: Mapping[str, Any], current: Mapping[str, Any], section: type[BaseModel] = Recipe
) -> dict[str, Any]:
    """For comparing key by key: `stored`, with the default of each later setting that only `current` has."""
    filled = {name: default for name, default in _later(section).items() if name in current} | dict(stored)
    for name, inner in _sections(section).items():
        if isinstance(stored.get(name), dict) and isinstance(current.get(name), dict):
            filled[name] = with_later_defaults(stored[name], current[name], inner)
    return filled


def without_later_defaults(settings: Mapping[str, Any], section: type[BaseModel] = Recipe) -> dict[str, Any]:
    """For digests: a later setting counts only where it differs from its default."""
    later, inner = _later(section), _sections(section)
    return {
        name: without_later_defaults(value, inner[name]) if name in inner and value else value
        for name, value in settings.items()
        if name not in later or to_jsonable_python(value) != later[name]
    }


def _later(section: type[BaseModel]) -> dict[str, Any]:
    """The default of each setting added since the first release, as JSON holds it."""
    first = _FIRST.get(section, "").split()
    return {
        name: to_jsonable_python(field.get_default(call_default_factory=True))
        for name, field in section.model_fields.items()
        if name not in first
    }


def _sections(section: type[BaseModel]) -> dict[str, type[BaseModel]]:
    return {name: inner for name, field in section.model_fields.items() if (inner := section_of(field.annotation))}

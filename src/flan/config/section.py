"""What all settings share: validated once, frozen, and strict about unknown keys."""

from types import UnionType
from typing import Any, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator


def kinds(annotation: Any) -> list[Any]:
    """The bare types that a field takes.

    >>> kinds(list[str] | None)
    [<class 'list'>, <class 'NoneType'>]
    """
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    return [get_origin(member) or member for member in members]


class Section(BaseModel):
    """A field's docstring is its `--help`."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _split_lists(cls, value: Any, info: ValidationInfo) -> Any:
        """`a,b` is a list wherever only a list fits, in a file as in a flag."""
        taken = kinds(cls.model_fields[str(info.field_name)].annotation)
        if isinstance(value, str | int) and (list in taken or tuple in taken) and type(value) not in taken:
            return [part.strip() for part in str(value).split(",") if part.strip()]
        return value

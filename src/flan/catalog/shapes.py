"""Reading the YAML of cluster files and front matter, where every scalar is text, and checking its shape."""

from pathlib import Path
from typing import Any

from flan.errors import FlanError, suggest
from flan.yaml_files import parse_yaml


def parse_mapping(text: str, path: Path, first_line: int = 1) -> dict[str, Any]:
    """`text`, which starts at `first_line` of `path`, without the keys that are left empty."""
    content = parse_yaml("\n" * (first_line - 1) + text, str(path), text=True) or {}
    if not isinstance(content, dict):
        raise FlanError(f"{path}: must hold `key: value` lines.")
    return {str(key): value for key, value in content.items() if value is not None}


def unknown_keys(content: dict[str, Any], known: tuple[str, ...], where: str) -> list[str]:
    return [f'{where}: unknown key "{key}". {suggest(str(key), known)}' for key in content if key not in known]


def is_texts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(entry, str) for entry in value)


def is_text_map(value: object) -> bool:
    return isinstance(value, dict) and is_texts([*value, *value.values()])

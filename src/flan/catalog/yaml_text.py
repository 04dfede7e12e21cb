"""YAML in which every scalar is text, so that options such as yes, no, 007 and 1e3 stay as they were typed."""

from pathlib import Path
from typing import Any

import yaml

from flan.errors import FlanError, suggest

_MERGE = "tag:yaml.org,2002:merge"


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers = {"<": yaml.SafeLoader.yaml_implicit_resolvers["<"]}  # noqa: RUF012  # only `<<:`


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise FlanError(f"{path}: is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error
    except OSError as error:
        raise FlanError(f"{path}: cannot be read: {error.strerror}.") from error


def parse_mapping(text: str, path: Path, first_line: int = 1) -> dict[str, Any]:
    """`text`, which starts at `first_line` of `path`, as a mapping.

    >>> parse_mapping("options: [yes, no, 007, 1e3]", Path("a.yaml"))
    {'options': ['yes', 'no', '007', '1e3']}
    """
    loader = _Loader(text)
    try:
        if (root := loader.get_single_node()) is None:
            return {}
        _check_keys(root, set())
        content = loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        raise FlanError(f"{path}, line {line}: {error.problem}. {_hint(text, line - first_line)}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise FlanError(f"{path}: is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise FlanError(f"{path}: must hold `key: value` lines.")
    return content


def _check_keys(node: yaml.Node, seen: set[int]) -> None:
    """YAML loaders let the last of two equal keys win, which would lose a Task or a label without a word."""
    if id(node) in seen or isinstance(node, yaml.ScalarNode):
        return
    seen.add(id(node))
    if isinstance(node, yaml.SequenceNode):
        for child in node.value:
            _check_keys(child, seen)
        return
    keys = set()
    for key, child in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise yaml.MarkedYAMLError(problem="a key must be text", problem_mark=key.start_mark)
        if key.value in keys and key.tag != _MERGE:
            raise yaml.MarkedYAMLError(problem=f'"{key.value}" is given twice', problem_mark=key.start_mark)
        keys.add(key.value)
        _check_keys(child, seen)


def _hint(text: str, index: int) -> str:
    line = "".join(text.split("\n")[index : index + 1])
    if "{{" in line and '"{{' not in line:
        return 'Put Jinja in quotes, as in answer: "{{ label }}".'
    return "Indent with spaces, not tabs." if "\t" in line else "Check this line's key, indentation and quotes."


def unknown_keys(content: dict[str, Any], known: tuple[str, ...], where: str) -> list[str]:
    return [f'{where}: unknown key "{key}". {suggest(key, known)}' for key in content if key not in known]


def is_texts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(entry, str) for entry in value)


def is_text_map(value: object) -> bool:
    return isinstance(value, dict) and is_texts(list(value.values()))

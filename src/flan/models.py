"""Finds a model's files, and reads all but its weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from flan.errors import FlanError
from flan.storage import digest, read_json


class Location(NamedTuple):
    base: str
    revision: str | None  # of the base
    adapter: str | None  # a local folder


def locate(model: str | Path, revision: str | None = None) -> Location:
    """Follows a PEFT adapter, in a folder or on the Hub, to the model it was trained on."""
    model = str(model)
    found = _file(model, revision, "adapter_config.json")
    if found is None:
        if _file(model, revision, "config.json") is None:
            stages = sorted(map(str, Path(model).glob("folds/*/sft")))
            hint = f"For this run's tuned model, give {stages[0]}." if stages else "Give a model's folder or Hub id."
            raise FlanError(f'Model "{model}" has neither config.json nor adapter_config.json. {hint}')
        return Location(model, revision, None)
    if not Path(model).is_dir():
        _file(model, revision, "adapter_model.safetensors")  # lands beside its config
    settings = read_json(found)
    return Location(settings["base_model_name_or_path"], settings.get("revision"), str(found.parent))


def load_config(model: str | Path, revision: str | None = None) -> Any:
    from transformers import AutoConfig

    base, revision, _ = locate(model, revision)
    with naming(base):
        return AutoConfig.from_pretrained(base, revision=revision)


def load_tokenizer(model: str | Path, revision: str | None = None) -> Any:
    """An adapter's own tokenizer where it has one, else its base's."""
    from transformers import AutoTokenizer

    base, revision, adapter = locate(model, revision)
    if adapter and (Path(adapter) / "tokenizer_config.json").is_file():
        base, revision = adapter, None
    with naming(base):
        return AutoTokenizer.from_pretrained(base, revision=revision)


def fingerprint(model: str | Path, revision: str | None = None) -> str:
    """Identifies weights without loading them: a Hub model by its commit, a folder by its content."""
    base, revision, adapter = locate(model, revision)
    if Path(base).is_dir():
        weights = _content(Path(base))
    else:  # the Hub's cache keeps a commit's files in a folder named for it
        weights = f"{base}@{Path(str(_file(base, revision, 'config.json'))).parent.name}"
    return f"{weights}+{_content(Path(adapter))}" if adapter else weights


@contextmanager
def naming(model: str) -> Iterator[None]:
    """Turns a library's failure to find or read a model into a message."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise FlanError(f'Model "{model}" cannot be loaded: {error}') from None


def _file(model: str, revision: str | None, name: str) -> Path | None:
    if Path(model).exists() or model.startswith((".", "/", "~")) or model.count("/") > 1:
        return path if (path := Path(model) / name).is_file() else None
    return _hub_file(model, revision, name)


@cache
def _hub_file(model: str, revision: str | None, name: str) -> Path | None:
    from transformers.utils import cached_file

    with naming(model):
        found = cached_file(
            model,
            name,
            revision=revision,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=name == "config.json",
            _raise_exceptions_for_gated_repo=name == "config.json",
        )
    return Path(found) if found else None


def _content(folder: Path) -> str:
    patterns = ("*.safetensors", "*model*.bin", "config.json", "adapter_config.json")
    files = sorted(path for pattern in patterns for path in folder.glob(pattern))
    return digest([_checksum(path, path.stat().st_size, path.stat().st_mtime_ns) for path in files])


@cache
def _checksum(path: Path, *_version: int) -> str:
    import hashlib

    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

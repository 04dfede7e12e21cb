"""What a run folder holds besides Records: its settings, mixtures, training logs and studies."""

import json
import math
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from flan.errors import FlanError
from flan.storage import read_json
from flan.yaml_files import read_yaml

STAGES = ("sft", "reward", "rlhf")
MIXTURE = "mixture.json"  # named here too, because flan.data is slow to import
_POINTS = 300  # a curve is averaged down to this many


class Chart(BaseModel):
    kind: Literal["bar", "line", "scatter"]
    x: str
    y: str
    series: str | None = None
    low: str | None = None
    high: str | None = None


class Heatmap(BaseModel):
    title: str = ""
    values: list[list[float | None]]


class Study(BaseModel):
    title: str
    note: str = ""
    columns: list[str]
    rows: list[dict[str, Any]]
    chart: Chart | None = None
    heatmaps: list[Heatmap] = []


def read_config(run_dir: Path) -> dict[str, Any]:
    path = run_dir / "config.yaml"
    return dict(read_yaml(path)) if path.is_file() else {}


def read_mixtures(run_dir: Path) -> dict[str, Any]:
    return {path.parts[-3]: read_json(path) for path in sorted(run_dir.glob(f"folds/*/mixture/{MIXTURE}"))}


def read_studies(run_dir: Path) -> list[dict[str, Any]]:
    studies = []
    for path in sorted(run_dir.glob("studies/*.json")):
        try:
            studies.append(Study.model_validate(read_json(path)).model_dump())
        except ValidationError as error:
            problems = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]
            raise FlanError(f"{path}: is not a study ({'; '.join(problems)}). Move it out of studies/.") from None
    return studies


def read_training(run_dir: Path) -> list[dict[str, Any]]:
    paths = [folder / stage / "log.jsonl" for folder in sorted(run_dir.glob("folds/*")) for stage in STAGES]
    return [{"fold": p.parts[-3], "stage": p.parts[-2], "curves": _curves(p)} for p in paths if p.is_file()]


def _curves(path: Path) -> dict[str, list[tuple[float, float]]]:
    """(step, value) by name. A resumed run logs some steps again, and the later line wins."""
    curves: dict[str, dict[float, float]] = {}
    # What follows the last newline is a line that a job is still writing.
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1], 1):
        try:
            entry = dict(json.loads(line))
            step = entry.pop("step")
        except (ValueError, TypeError, KeyError) as error:
            raise FlanError(f"{path}, line {number}: is not a log entry ({error!r}). Delete the line.") from None
        for name, value in entry.items():
            if isinstance(value, int | float) and math.isfinite(value):
                curves.setdefault(name, {})[step] = value
    return {name: _thin(sorted(points.items())) for name, points in curves.items()}


def _thin(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    size = math.ceil(len(points) / _POINTS)
    bins = [points[start : start + size] for start in range(0, len(points), size)]
    return [(each[-1][0], fmean(value for _, value in each)) for each in bins]

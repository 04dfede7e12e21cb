"""A wheel must carry the files that a checkout keeps outside the package."""

import os
import site
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
FIND = """
import sys
from flan.catalog.catalog import load_catalog
from flan.config.loading import load_recipe
from flan.pipeline.processes import find_launch

assert all(task.templates for task in load_catalog().tasks.values())
for name in sys.argv[1].split():
    load_recipe(name)
for name in sys.argv[2].split():
    print(find_launch(name))
"""


def python(*args, **options):
    done = subprocess.run([sys.executable, *args], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def names(folder):
    return sorted(path.stem for path in (ROOT / folder).glob("*.yaml"))


@pytest.mark.slow
def test_an_unpacked_wheel_finds_its_tasks_recipes_and_launch_configs(cli, tmp_path, monkeypatch):
    unpacked, empty = tmp_path / "unpacked", tmp_path / "empty"
    python("-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-index", "--wheel-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(unpacked)
    empty.mkdir()
    monkeypatch.chdir(empty)

    def installed(*args):
        """-S skips .pth files, so the dependencies are found and an editable checkout is not."""
        path = os.pathsep.join([str(unpacked), *site.getsitepackages()])
        return python("-S", *args, env=os.environ | {"PYTHONPATH": path})

    listed = installed("-m", "flan", "list", "--json")
    assert '"rte"' in listed and listed == cli("list", "--json")[1]
    builtin, launches = unpacked / "flan/builtin", names("train/accelerate")
    found = installed("-c", FIND, " ".join(names("recipes")), " ".join(launches)).splitlines()
    assert launches and found == [str(builtin / f"train/accelerate/{name}.yaml") for name in launches]
    assert sorted(path.stem for path in builtin.glob("recipes/sweeps/*.yaml")) == names("recipes/sweeps")

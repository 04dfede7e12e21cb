import json
from textwrap import dedent

import pytest
import yaml

from flan.catalog import catalog

ROWS = [{"text": "Charged twice", "label": "billing"}, {"text": "Parcel is late", "label": "delivery"}]


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file under an empty working directory."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        return path

    return write


@pytest.fixture
def no_builtins(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "BUILTIN", tmp_path / "nowhere")


@pytest.fixture
def make_task(write, no_builtins):
    """A Task called t with one Template called ask. Keywords are the Task's keys."""

    def make(template="{{ text }}\n\n{{ options_block }}", rows=ROWS, mirror=None, **keys):
        write("rows.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        write("templates/t/ask.jinja", template.encode())
        entry = {"source": {"train": "rows.jsonl"}, "templates": "t", "answer": "{{ label }}"} | keys
        write("clusters/c.yaml", yaml.safe_dump({"tasks": {"t": entry}}, sort_keys=False))
        return catalog.load_catalog(hub_mirror=mirror).tasks["t"]

    return make


@pytest.fixture
def render(make_task):
    """One row through one Template."""

    def render(template, row=ROWS[0], order=None, show_options=True, **keys):
        task = make_task(template, [row], **keys)
        return task.templates[0].render(task.items("train")[0], order, show_options)

    return render

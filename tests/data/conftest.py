import json
import random

import pytest
import tiny
import yaml

from flan.catalog.catalog import catalog_for
from flan.config.loading import load_recipe
from flan.data.encoding import Encoder

TEMPLATES = {
    "ask": "Read this.\n\n{{ text }}\n\nIs it good?\n\n{{ options_block }}",
    "judge": "{{ text }}\n\n{{ options_block }}\n\nVerdict:",
    "plain": "---\nkind: plain\n---\n{{ text }} It was",
    "write": '---\nkind: inverted\ntarget: "{{ text }}"\n---\nWrite something {{ answer }}.',
}


class Project:
    """A user's catalog in a temporary folder."""

    def __init__(self, folder):
        self.folder, self._clusters, self._random = folder, {}, random.Random(0)

    def sentence(self, words=6):
        return " ".join("".join(self._random.choices("abcdefghijklmnop", k=4)) for _ in range(words))

    def rows(self, count, words=6):
        labels = ["good", "bad"] * count
        return [{"text": self.sentence(words), "label": labels[i], "why": f"Reason {i}."} for i in range(count)]

    def add(self, name, train=20, eval=4, cluster=None, templates=TEMPLATES, overlaps=(), **keys):
        """Declares a Task with these rows, or this many made-up ones, and returns it."""
        source = {}
        for split, rows in {"train": train, "eval": eval}.items():
            if rows:
                rows = self.rows(rows) if isinstance(rows, int) else rows
                self._write(f"{name}_{split}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
                source[split] = f"{name}_{split}.jsonl"
        for template, body in templates.items():
            self._write(f"templates/my_{name}/{template}.jinja", body)
        entry = {"source": source, "templates": f"my_{name}", "options": ["good", "bad"], "answer": "{{ label }}"}
        cluster = cluster or f"c_{name}"
        content = self._clusters.setdefault(cluster, {"overlaps": list(overlaps), "tasks": {}})
        content["tasks"][name] = {k: v for k, v in (entry | {"metric": "accuracy"} | keys).items() if v is not None}
        self._write(f"clusters/{cluster}.yaml", yaml.safe_dump(content))
        return catalog_for(self.recipe()).tasks[name]

    def recipe(self, hold_out=(), seed=0, eval=None, **mixture):
        mixture = {"size": 100, "clusters": list(self._clusters)} | mixture
        return load_recipe(catalog=[self.folder], hold_out=list(hold_out), seed=seed, mixture=mixture, eval=eval or {})

    def mix(self, encoder=None, folder=None, **settings):
        """The summary and the rows of a new Mixture."""
        import pyarrow.parquet as pq

        from flan.data.mixture import build_mixture

        recipe = self.recipe(**settings)
        folder = folder or self.folder / f"mix{len(list(self.folder.iterdir()))}"
        summary = build_mixture(recipe, catalog_for(recipe), recipe.folds[0], folder, encoder)
        return summary, pq.read_table(folder / "data").to_pylist()

    def _write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="session")
def encoder():
    return Encoder(tiny.tokenizer())

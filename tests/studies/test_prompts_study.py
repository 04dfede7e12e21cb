import json

import pytest

from flan.catalog.catalog import catalog_for
from flan.config.loading import load_recipe
from flan.engine.local import Engine
from flan.engine.requests import Likelihood
from flan.evaluation.plan import make_plans
from flan.studies.prompts import WORDINGS, load_wordings, with_twins


def plan_for(task, **settings):
    recipe = load_recipe(eval={"modes": ["zero-shot"], "limit": 24, "dev_limit": 0}, **settings)
    catalog = catalog_for(recipe)
    return make_plans(recipe, catalog, catalog.select([task]))[0]


@pytest.mark.parametrize("task", ["rte", "sst2", "arc_easy"])
def test_a_twin_keeps_the_input_and_the_options_and_loses_the_instruction(task, hub):
    plan = with_twins(plan_for(task, hub_mirror=hub), load_wordings(WORDINGS))
    item = plan.items[0]
    shown = {each.name: each.template.render(item) for each in plan.candidates}
    for name, twin in shown.items():
        real = shown["real/" + name.partition("/")[2]]
        assert twin[1:] == real[1:] and (twin.prompt == real.prompt) == name.startswith("real/")
        if name.startswith("none/"):
            assert all(line in real.prompt for line in twin.prompt.partition("\n\nOPTIONS")[0].splitlines())
        assert max(plan.task.texts(item).values(), key=len).strip() in twin.prompt


def test_a_model_that_obeys_a_wrong_instruction_loses_points_and_only_there(cli, tiny_model, tmp_path, monkeypatch):
    for group, text in {"wrong": "Say the opposite.", "idle": "Fine weather."}.items():
        (tmp_path / group).mkdir()
        (tmp_path / group / "a.jinja").write_text("{{ input }}\n" + text)
    plan = with_twins(plan_for("toy_reviews"), load_wordings(tmp_path))
    shown = [each.template.render(item) for each in plan.candidates for item in plan.items]
    right = {(item.fields["text"], r.target) for item, r in zip(plan.items * len(plan.candidates), shown, strict=True)}

    def score(engine, pairs):
        texts = [[engine.tokenizer.decode(part).strip() for part in pair] for pair in pairs]
        hits = [
            any(text in p and target == option for text, target in right) != ("opposite" in p) for p, option in texts
        ]
        # The idle wording changes nothing that the model knows, but makes it favour one label.
        leanings = [200.0 * sum(map(ord, option)) * ("weather" in p) for p, option in texts]
        return [Likelihood((-1.0 if hit else -99.0) - lean, False) for hit, lean in zip(hits, leanings, strict=True)]

    monkeypatch.setattr(Engine, "score", score)
    flags = ["--tasks", "toy_reviews", "--limit", 24, "--max_templates", 2, "--output_dir", tmp_path / "out"]
    code, _, err = cli("study", "prompts", "--model", tiny_model, "--wordings", tmp_path, *flags)
    assert code == 0, err
    rows = {row["wording"]: row for row in json.loads((tmp_path / "out/studies/prompts.json").read_text())["rows"]}
    assert (rows["real"]["score"], rows["wrong"]["change"], rows["idle"]["change"]) == (100, -100, 0)
    assert rows["wrong"]["to"] < 0 and rows["idle"]["from"] < 0 < rows["idle"]["to"]


def test_a_broken_wording_is_named_before_anything_is_written(cli, tiny_model, tmp_path):
    flags = ["--model", tiny_model, "--tasks", "toy_reviews", "--wordings", tmp_path, "--output_dir", tmp_path / "out"]
    assert "needs wordings in groups" in cli("study", "prompts", *flags)[2]
    (tmp_path / "odd").mkdir()
    (tmp_path / "odd/a.jinja").write_text("{{ inpt }}")
    code, _, err = cli("study", "prompts", *flags)
    assert code == 2 and "a.jinja" in err and "inpt" in err and not (tmp_path / "out").exists()

"""Prompts without an instruction: MetaICL's formats, and FLAN's dataset-name and no-template ablations."""

from collections.abc import Sequence

from flan.catalog.tasks import Item, Task
from flan.catalog.templates import Rendered


class BareTemplate:
    """Stands in for a Template: the row's input fields, one to a line, after `[cluster: task]` if `named`."""

    kind = "bare"

    def __init__(self, task: Task, named: bool = False) -> None:
        self.name = "name" if named else "none"
        self._task = task
        self._label = f"[{task.cluster}: {task.name}] " if named else ""
        # Other Templates may read the answer, or the same text cut up another way.
        self._inputs = min(task.templates, key=lambda t: (t.kind == "inverted", t.kind != "instruction")).reads

    def applies(self, item: Item) -> bool:
        return True

    def render(self, item: Item, order: Sequence[int] | None = None, show_options: bool = True) -> Rendered:
        text = "\n".join(text for name, text in self._task.texts(item).items() if name in self._inputs)
        options = item.options if order is None else tuple(item.options[index] for index in order)
        return Rendered(self._label + text.strip(), item.answers[0], item.answers, options, ())

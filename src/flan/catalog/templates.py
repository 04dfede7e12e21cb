"""A Template: one wording of a Task, which turns an Item into a prompt and its target."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from flan.catalog.items import Item, label_key
from flan.catalog.yaml_text import is_text_map, parse_mapping, read_text, unknown_keys
from flan.errors import FlanError, suggest

if TYPE_CHECKING:
    from flan.catalog.sandbox import Jinja

KINDS = ("instruction", "plain", "inverted", "cot")
OPTION_NAMES = frozenset({"options", "options_block", "option"})

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_BLANK_LINES = re.compile(r"\n{3,}")


class Rendered(NamedTuple):
    prompt: str
    target: str
    answers: tuple[str, ...]
    options: tuple[str, ...]
    """In this Template's wording and the order shown."""
    option_prompts: tuple[str, ...] = ()
    """For partial scoring, one prompt per option; `target` is then the text scored after each."""


@dataclass(frozen=True)
class Template:
    name: str
    family: str
    kind: str
    path: Path
    body: str
    target: str | None = None
    wording: Mapping[str, str] = field(default_factory=dict, hash=False)
    """This Template's words for each option, by the option's `label_key`."""
    first_line: int = 1

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}

    @cached_property
    def _compiled(self) -> "tuple[Jinja, Jinja | None]":
        from flan.catalog.sandbox import JinjaError, compile_jinja  # `flan list` does without Jinja

        try:
            body = compile_jinja(self.body)
        except JinjaError as error:
            raise FlanError(f"{self.path}, line {self.first_line + error.line - 1}: {error}") from error
        try:
            return body, compile_jinja(self.target) if self.target else None
        except JinjaError as error:
            raise FlanError(f"{self.path}: `target` {error}") from error

    @property
    def reads(self) -> frozenset[str]:
        """The names in the prompt."""
        return self._compiled[0].names

    @property
    def target_reads(self) -> frozenset[str]:
        return target.names if (target := self._compiled[1]) else frozenset()

    def render(self, item: Item, order: Sequence[int] | None = None, show_options: bool = True) -> Rendered:
        options, answers = self._worded(item) if self.wording else (item.options, item.answers)
        values = dict(item.fields)
        values["options_block"] = ""
        if options:
            options = options if order is None else tuple([options[i] for i in order])
            values["options"] = list(options)
            values["options_block"] = "OPTIONS:\n- " + "\n- ".join(options) if show_options else ""
        if self.kind == "inverted":
            target = self._target(item, values, answers[0])
            return Rendered(self._prompt(item, values | {"answer": answers[0]}), target, (target,), ())
        if options and "option" in self.reads:
            prompts = tuple(self._prompt(item, values | {"option": option}) for option in options)
            target = self._target(item, values, answers[0])
            return Rendered(prompts[options.index(answers[0])], target, answers, options, prompts)
        if self.target:
            answers = tuple(dict.fromkeys(self._target(item, values, answer) for answer in answers))
            if options and answers[0] not in options:
                self._fail(item, f'the target "{answers[0]}" is not one of the options {list(options)}. {_REWORD}')
        return Rendered(self._prompt(item, values), answers[0], answers, options)

    def _worded(self, item: Item) -> tuple[tuple[str, ...], tuple[str, ...]]:
        keys = {option: label_key(option) for option in item.options}
        # A family may serve two-way and three-way Tasks, so a spare name is a slip only if an option lacks one.
        if set(keys.values()).difference(self.wording) and (spare := set(self.wording).difference(keys.values())):
            self._fail(item, f'`options` words "{min(spare)}", which is no option. {suggest(min(spare), keys)}')
        words = {option: self.wording.get(key, option) for option, key in keys.items()}
        if len(set(words.values())) < len(words):
            self._fail(item, f"two options read the same in {list(words.values())}. Give each its own wording.")
        return tuple(words.values()), tuple([words.get(answer, answer) for answer in item.answers])

    def _prompt(self, item: Item, values: dict[str, Any]) -> str:
        body = self._compiled[0]
        text = self._run(body, item, values)
        left_a_gap = not values["options_block"] and "options_block" in body.names
        return _BLANK_LINES.sub("\n\n", text) if left_a_gap else text

    def _target(self, item: Item, values: dict[str, Any], answer: str) -> str:
        if (target := self._compiled[1]) is None:
            self._fail(item, "an inverted Template, or one that reads {{ option }}, needs `target` in front matter.")
        return self._run(target, item, values | {"answer": answer})

    def _run(self, jinja: "Jinja", item: Item, values: dict[str, Any]) -> str:
        try:
            return str(jinja(values)).strip()
        except FlanError as error:
            place = f", line {self.first_line + getattr(error, 'line', 1) - 1}"
            self._fail(item, str(error), place if jinja is self._compiled[0] else ", `target`")

    def _fail(self, item: Item, problem: str, place: str = "") -> NoReturn:
        raise FlanError(f'{self.path}{place}: {problem} (Task "{item.task}", row {item.id})')


_REWORD = "To reword options, use `options` in front matter instead of `target`."


def load_template(path: Path, name: str) -> Template:
    text = read_text(path)
    front, first_line = {}, 1
    if found := _FRONT_MATTER.match(text):
        front = parse_mapping(found[1], path, first_line=text.count("\n", 0, found.start(1)) + 1)
        text, first_line = text[found.end() :], found[0].count("\n") + 1
    elif re.match(r"\s*---\s*\n\s*(kind|target|options):", text):
        raise FlanError(f"{path}: the front matter is not closed. End it with a line of ---.")
    if problems := _front_matter_problems(front, path):
        raise FlanError(*problems)
    wording = {label_key(option): words.strip() for option, words in front.get("options", {}).items()}
    kind = front.get("kind", "instruction")
    template = Template(name, path.parent.name, kind, path, text, front.get("target"), wording, first_line)
    if not template.reads:
        raise FlanError(f"{path}: reads no field, so every row would get one prompt. Write a field as {{{{ name }}}}.")
    return template


def _front_matter_problems(front: dict[str, Any], path: Path) -> list[str]:
    problems = unknown_keys(front, ("kind", "target", "options"), str(path))
    if (kind := front.get("kind", "instruction")) not in KINDS:
        problems.append(f"{path}: `kind` is not a kind of Template. {suggest(str(kind)[:40], KINDS)}")
    if not isinstance(front.get("target", ""), str):
        problems.append(f'{path}: `target` must be Jinja in quotes, as in target: "{{{{ review }}}}".')
    if not is_text_map(wording := front.get("options", {})) or not all(wording.values()):
        problems.append(f"{path}: `options` must give each option's wording by name, as in {{entailment: yes}}.")
    if kind == "inverted" and not front.get("target"):
        problems.append(f"{path}: an inverted Template needs `target` in its front matter: the text it asks for.")
    return problems

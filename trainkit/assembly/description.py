"""A component's options as commented YAML, from its signature and docstring."""

import dataclasses
import inspect
import json
import re
import textwrap
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import yaml

from trainkit.assembly.components import SHARED_OPTIONS, SUPPLIED
from trainkit.foundations import registry
from trainkit.foundations.arguments import signature_of

_WIDTH = 98
_NOT_OF_THE_DATA = ("restoring", "base_model", "meta_init", "task_head", "placement")


class Option(NamedTuple):
    name: str
    default: str
    """As YAML. It is ??? for an option that is required."""
    note: str


def headline(kind: str, name: str) -> str:
    return parse_docstring(registry.resolve(kind, name, kind))[0].partition("\n\n")[0].replace("\n", " ")


def as_yaml(kind: str, name: str) -> str:
    target = registry.resolve(kind, name, kind)
    supplied = [argument for argument in signature_of(target).parameters if argument in SUPPLIED.get(kind, ())]
    lines = [*_comment(parse_docstring(target)[0]), f"_target_: {name}", *_lines(options(kind, name))]
    if from_data := [
        argument for argument in supplied if kind in ("model", "task") and argument not in _NOT_OF_THE_DATA
    ]:
        lines += ["", *_comment(f"Taken from the data: {', '.join(from_data)}.")]
    if shared := SHARED_OPTIONS.get(kind):
        lines += [
            "",
            *_comment(parse_docstring(shared)[0]),
            *_lines(options_of(shared, signature_of(target).parameters)),
        ]
    return "\n".join(lines)


def options(kind: str, name: str) -> list[Option]:
    """Those that a config sets, without the ones that every component of the kind has."""
    return options_of(registry.resolve(kind, name, kind), SUPPLIED.get(kind, ()))


def options_of(target: Callable[..., Any], left_out: Collection[str] = ()) -> list[Option]:
    notes: dict[str, str] = {}
    for owner in reversed(getattr(target, "__mro__", [target])):
        notes |= parse_docstring(owner)[1]
    fields = dataclasses.fields(target) if dataclasses.is_dataclass(target) else ()
    made = {field.name: field.default_factory() for field in fields if callable(field.default_factory)}
    own = getattr(target, "__annotations__", {}) if fields else {}
    found = []
    for name, parameter in sorted(signature_of(target).parameters.items(), key=lambda item: item[0] not in own):
        if name not in left_out:
            default = made.get(name, parameter.default)
            found.append(Option(name, "???" if default is parameter.empty else _flow(default), notes.get(name, "")))
    return found


def _lines(listed: list[Option]) -> list[str]:
    return [line for one in listed for line in (*_comment(one.note), f"{one.name}: {one.default}")]


def _flow(value: Any) -> str:
    plain = json.loads(json.dumps(value, default=str))
    return yaml.safe_dump([plain], default_flow_style=True, width=1000).strip()[1:-1]


def _comment(text: str) -> list[str]:
    paragraphs = (" ".join(paragraph.split()) for paragraph in text.split("\n\n"))
    return [f"# {line}" for paragraph in paragraphs for line in textwrap.wrap(paragraph, _WIDTH)]


def parse_docstring(target: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """The text before `Args:`, and the note on each argument."""
    own = target.__doc__ or (target.__init__.__doc__ if "__init__" in vars(target) else "")  # type: ignore[misc]
    summary, _, rest = inspect.cleandoc(own or "").partition("Args:\n")
    block = textwrap.dedent(re.split(r"\n\s*\n", rest)[0])
    entries = re.findall(r"^(\w+)(?: \(.*?\))?:(.*(?:\n\s+.*)*)", block, re.MULTILINE)
    return summary.strip(), {name: " ".join(note.split()) for name, note in entries}

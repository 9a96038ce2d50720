"""The names that the user docs show. At each release, this stores them:

python -m tests.compatibility.surface
"""

import importlib
import inspect
import re
from contextlib import redirect_stdout, suppress
from io import StringIO
from itertools import groupby, zip_longest
from operator import itemgetter
from pathlib import Path

import yaml
from torch import nn

from tests.compatibility.stored import printed
from tests.support import ROOT, cli
from trainkit.cli.help import COMMANDS
from trainkit.foundations.sections import flatten

SURFACE = Path(__file__).with_name("surface.yaml")
MODULES = ("trainkit", "trainkit.hooks", "trainkit.metrics", "trainkit.optim", "trainkit.outputs", "trainkit.tasks")
COMPONENTS = ("data", "model", "optimizer", "schedule", "task")
GROUPS = (*COMPONENTS, "experiment", "hooks", "search")


def python_names():
    """Of each module its exports, and of each export its arguments and its own members."""
    for module in map(importlib.import_module, MODULES):
        yield module.__name__, module.__all__
        for name in module.__all__:
            found = getattr(module, name)
            with suppress(TypeError, ValueError):  # it has no signature
                arguments = inspect.signature(found).parameters.values()
                yield f"{module.__name__}.{name}()", [one.name for one in arguments if not str(one).startswith("*")]
            if name in ("Hook", "Input", "Metric", "Output", "Task", "Trainer"):
                yield f"{name}'s members", set(dir(found)) - set(dir(nn.Module) if name == "Task" else ())


def flags():
    yield "commands", COMMANDS
    for command in COMMANDS:
        with redirect_stdout(StringIO()) as usage, suppress(SystemExit):
            cli(command, "--help")
        yield f"trainkit {command}", re.findall(r"(?m)(?:^  |, )(--[a-z][\w-]+)", usage.getvalue())


def config_keys():
    """The choices of each group, and the keys that any of them has."""
    choices = {group: sorted(file.stem for file in (ROOT / "conf" / group).glob("*.yaml")) for group in GROUPS}
    yield from ((f"{group}=", names) for group, names in choices.items())
    keys = keys_of(f"hooks=[{','.join(choices['hooks'])}]")
    for chosen in zip_longest(*(choices[group] for group in COMPONENTS)):  # together, as composing is slow
        keys |= keys_of(*(f"{group}={choice}" for group, choice in zip(COMPONENTS, chosen, strict=True) if choice))
    for section, members in groupby(sorted(key.rpartition(".")[::2] for key in keys), itemgetter(0)):
        yield f"{section}.*" if section else "config", [name for _, name in members if name != "_target_"]


def keys_of(*overrides):
    return set(flatten(yaml.safe_load(printed("train", "--cfg", "job", *overrides))))


def describe():
    return {place: set(names) for part in (python_names, flags, config_keys) for place, names in part()}


def is_shown(place, name, pages):
    if place.endswith("members"):
        return name != "__init__" and re.search(rf"(?m)(`|trainer\.|· |^ *){name}\b", pages["python"])
    return place in MODULES or any(re.search(rf"(?<![\w-]){name}(?![\w-])", page) for page in pages.values())


if __name__ == "__main__":
    pages = {page.stem: page.read_text() for page in ROOT.glob("docs/**/*.md") if page.stem != "architecture"}
    shown = {
        place: [name for name in sorted(names) if is_shown(place, name, pages)] for place, names in describe().items()
    }
    shown = {place: names for place, names in shown.items() if names}
    SURFACE.write_text(yaml.safe_dump(shown, sort_keys=False, default_flow_style=None, width=120))

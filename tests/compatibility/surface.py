"""Describes the public surface of the importable trainkit. At each release, this stores it:

python -m tests.compatibility.surface
"""

import argparse
import importlib
import inspect
import json
import re

import yaml

import trainkit
from tests.compatibility.stored import HERE, printed
from tests.support import ROOT
from trainkit.cli.help import COMMANDS
from trainkit.foundations import registry
from trainkit.foundations.catalog import BUILT_IN

SURFACE = HERE / "surface.yaml"
MODULES = ("trainkit", "trainkit.hooks", "trainkit.metrics", "trainkit.optim", "trainkit.outputs", "trainkit.tasks")
BASES = ("Hook", "Input", "Metric", "Output", "Task")
TRAINER_METHODS = ("fit", "evaluate", "on", "stop", "log", "log_image", "save_weights", "gathered")
GROUPS = ("data", "experiment", "hooks", "model", "optimizer", "schedule", "search", "task")


def find(path):
    return registry.resolve("", path, path)


def arguments_of(component):
    try:
        parameters = inspect.signature(component).parameters.values()
    except (TypeError, ValueError):  # an exception without a constructor of its own
        return {}
    described = {}
    for position, parameter in enumerate(parameters):
        facts = {"kind": parameter.kind.name.lower()}
        if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD:
            facts["position"] = position
        if parameter.default is not parameter.empty:
            facts["default"] = json.dumps(parameter.default, default=repr)  # a tuple may become a list
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}  # their names are not seen by callers
        described[stars.get(parameter.kind, parameter.name)] = facts
    return described


def flags_of(command):
    parser = argparse.ArgumentParser(add_help=False)
    importlib.import_module(f"trainkit.cli.{command.replace('-', '_')}").add_arguments(parser)
    positionals = [action for action in parser._actions if not action.option_strings]
    described = {}
    for action in parser._actions:
        facts = {"values": action.nargs, "default": json.dumps(action.default, default=str)}
        facts["required"] = action.required and action.nargs != "*"
        if action.choices:
            facts["choices"] = list(action.choices)
        for name in action.option_strings or [f"argument {positionals.index(action) + 1}"]:
            described[name] = dict(facts)
    return described


def keys_of(*overrides):
    return set(_keys(yaml.safe_load(printed("train", "--cfg", "job", *overrides))))


def _keys(section, prefix=""):
    for name, value in section.items():
        yield f"{prefix}{name}"
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{name}.")


def config_keys():
    """For each choice from a group, its own section and whatever it adds elsewhere."""
    defaults = keys_of()
    described = {"": sorted(defaults)}
    for group in GROUPS:
        for file in sorted((ROOT / "conf" / group).glob("*.yaml")):
            choice = f"+hooks=[{file.stem}]" if group == "hooks" else f"{group}={file.stem}"
            described[choice] = sorted(key for key in keys_of(choice) if key.startswith(group) or key not in defaults)
    return described


def members_of(base):
    """Those that docs/extending.md names, and those that an earlier release stored."""
    page = (ROOT / "docs/extending.md").read_text()
    if base == "Input":  # it shares names with `Output` that are public only there
        page = page.partition("### Inputs")[2].partition("###")[0]
    stored = yaml.safe_load(SURFACE.read_text())["members"].get(base, [])
    names = [name for name in dir(getattr(trainkit, base)) if name in vars(getattr(trainkit, base)) or name in stored]
    return [name for name in names if name in stored or re.search(rf"`{name}[`(]", page)]


def describe():
    names = {module: list(importlib.import_module(module).__all__) for module in MODULES}
    paths = [f"{module}.{name}" for module in MODULES for name in names[module] if name != "__version__"]
    paths += [f"trainkit.Trainer.{name}" for name in TRAINER_METHODS]
    members = {base: members_of(base) for base in BASES}
    for base in BASES:
        methods = [name for name in members[base] if callable(getattr(getattr(trainkit, base), name))]
        paths += [f"trainkit.{base}.{name}" for name in methods]
    components = {}
    for kind, built_in in BUILT_IN.items():
        for name, path in built_in.items():
            components[f"{kind} {name}"] = {"path": path}
            if not path.startswith("torch."):  # those arguments are torch's to change
                components[f"{kind} {name}"]["arguments"] = arguments_of(find(path))
    return {
        "names": names,
        "members": members,
        "signatures": {path: arguments_of(find(path)) for path in paths},
        "components": components,
        "commands": {command: flags_of(command) for command in COMMANDS},
        "config": config_keys(),
    }


if __name__ == "__main__":
    plain = json.loads(json.dumps(describe()))  # or YAML would write shared lists as anchors
    SURFACE.write_text(yaml.safe_dump(plain, sort_keys=False, default_flow_style=None, width=120))

"""`trainkit train PATH`: the path becomes a `data.root`, and the experiment that suits what it holds."""

import os
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

from trainkit.config.application import Application, is_in_a_project
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError
from trainkit.foundations.paths import is_url, local_path


def paths_among(typed: Sequence[str]) -> list[str]:
    """`~key` removes a key, and `~/photos` is a path. So is anything else without `=`, and whatever exists."""

    def is_path(word: str) -> bool:
        removes_a_key = word.startswith("~") and "/" not in word
        return os.path.lexists(word) or ("=" not in word and not removes_a_key)

    return list(filter(is_path, typed))


def application_and_overrides(
    typed: Sequence[str], config_dir: str | Path | None, config_name: str | None, command: str = "train"
) -> tuple[Application, list[str]]:
    """A recipe that is chosen for a path builds on trainkit's own config, also inside a project."""
    flags = ["--config-dir", str(config_dir)] if config_dir else ["--config-name", "base"] * is_in_a_project()
    overrides = with_recipe(typed, shlex.join([command, *flags]), has_a_config=config_name is not None)
    has_a_recipe = len(overrides) > len(typed)
    return (Application if has_a_recipe else Application.for_new_runs)(config_dir, config_name), overrides


def with_recipe(typed: Sequence[str], command: str, has_a_config: bool = False) -> list[str]:
    """Overrides alone. A config, an experiment or a data source that the command names is kept."""
    if not (paths := paths_among(typed)):
        return list(typed)
    given = dict(word.lstrip("+").partition("=")[::2] for word in typed if word not in paths)
    for path in paths:
        if not is_url(path) and not local_path(path).exists():
            raise UsageError(f"There is no file or folder {path!r}. For a setting, write key=value.")
    if len(paths) > 1 or "data.root" in given:
        raise UsageError("Give one path. For several splits, name the folder that holds train, val and test.")
    (path,) = paths
    rest = [word for word in typed if word != path]
    if has_a_config or given.keys() & {"experiment", "data"}:
        return [f"data.root={path}", *rest]
    if is_url(path):
        raise UsageError(f"For data at a URL, name the recipe, as in experiment=text_classify {path}.")

    from trainkit.data.recognition import recipes_for

    settings = {key[5:]: value for key, value in given.items() if key.startswith("data.") and value != "null"}
    with tempfile.TemporaryDirectory(prefix="trainkit-") as scratch:
        recipes = recipes_for(local_path(path).absolute(), settings, Path(scratch, "table"))
    if "data.labels" in given and any(recipe.folder for recipe in recipes):  # they name it from their own root
        rest = [word for word in rest if not word.lstrip("+").startswith("data.labels=")]
    roots = (f"{path.rstrip('/')}/{recipe.folder}" if recipe.folder else path for recipe in recipes)
    in_full = [[*recipe.overrides, f"data.root={root}", *rest] for recipe, root in zip(recipes, roots, strict=True)]
    commands = [f"  {terminal.command()} {command} {shlex.join(overrides)}" for overrides in in_full]
    if len(recipes) > 1:
        choices = (f"As {recipe.found}:\n{line}" for recipe, line in zip(recipes, commands, strict=True))
        raise UsageError("\n".join([f"{path} suits several recipes. Choose one.", *choices]))
    terminal.say(f"{path} holds {recipes[0].found}. The full command is:\n{commands[0]}")
    return in_full[0]

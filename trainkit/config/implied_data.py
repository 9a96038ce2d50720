"""Chooses the data source where the command leaves it open: for experiments that take any images, and for shards."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from hydra.types import RunMode

from trainkit.assembly.trust import kept_inside
from trainkit.config.application import Application
from trainkit.config.overrides import literal, parse, quoted
from trainkit.foundations.catalog import BUILT_IN, DATA_OF_TASKS, IN_SHARDS
from trainkit.foundations.errors import UsageError
from trainkit.foundations.keys import Role, role_of
from trainkit.foundations.paths import local_path
from trainkit.runs.folder import RunFolder

_EXPERIMENTS = ("gan", "distill", "simclr")
_STUDENTS_OWN = ("_target_", "batch_size", "drop_last", "shuffle", "balance", "repeats", "sampler", "views")


def with_implied_data(overrides: Sequence[str], app: Application) -> list[str]:
    """A student gets its teacher's data, and so the same split. Otherwise a `data.root` is a folder of images."""
    if "data=shards" in overrides:
        return with_kind_of_shards(overrides, _data_without_shards(overrides, app))
    keys = {override.lstrip("+~").partition("=")[0] for override in overrides}
    if "data" in keys or not keys & {"data.root", "task.teacher"} or not _takes_any_images(overrides, app):
        return list(overrides)
    typed = {one.key_or_group: _first_value(one) for one in parse(overrides)}
    root = typed.get("data.root")
    if isinstance(teacher := typed.get("task.teacher"), str) and (section := _data_of(local_path(teacher))):
        is_the_same_kind = root is None or ("root" in section and _holds_idx_files(root) == _is_a_standard_set(section))
        if is_the_same_kind:
            return [*_as_overrides(section, typed), *overrides]
    return [*["data=folder"] * (root is not None and not _holds_idx_files(root)), *overrides]


def with_experiment_to_audit(overrides: Sequence[str]) -> list[str]:
    """Where the command names none, an audit takes the experiment whose pretrained model suits the data."""
    typed = dict(override.lstrip("+").partition("=")[::2] for override in overrides)
    if "experiment" in typed:
        return list(overrides)
    if not typed.keys() & {"data", "data.root"}:
        raise UsageError("Say what to audit, as in data.root=~/photos.")
    root = local_path(typed.get("data.root", "."), "data.root")
    if "data" not in typed and root.is_file() and _lists_images(root):
        raise UsageError(
            f"{root.name} lists images. For classes, use data=manifest data.root=FOLDER data.labels={root.name}; "
            "for numbers, add data=regression task=regression; and for its texts, experiment=text_classify."
        )
    is_text = typed["data"].startswith("labelled_text") if "data" in typed else root.is_file()
    return [f"experiment={'text_classify' if is_text else 'probe'}", *overrides]


def _lists_images(table: Path) -> bool:
    """False for a file that cannot be read, of which the data source will tell."""
    from trainkit.data.columns.image import Image
    from trainkit.data.readers.formats import open_table
    from trainkit.data.readers.rows import ReadOptions
    from trainkit.data.table import options_for

    paths = Image(table.parent)
    with suppress(UsageError), open_table(table, options_for({"image": paths}, ReadOptions())) as rows:
        found = [paths.is_data(list(map(str, row.cells.values()))) for row in islice(rows, 50)]
        return 2 * sum(found) > len(found)
    return False


def with_kind_of_shards(overrides: Sequence[str], replaced: object) -> list[str]:
    """`data=shards` holds what the source that it replaces would: images, or a kind of text."""
    kind = replaced if replaced in IN_SHARDS.values() else IN_SHARDS.get(str(replaced), "shards")
    return [f"data={kind}" if override == "data=shards" else override for override in overrides]


def _data_without_shards(overrides: Sequence[str], app: Application) -> str | None:
    chosen = [one for one in overrides if one.startswith(("experiment=", "task=")) and "," not in one]
    try:
        choices = app.compose(chosen, RunMode.MULTIRUN).hydra.runtime.choices
    except UsageError:  # the user's files need more of the command
        return None
    is_text = choices.get("data") in (*IN_SHARDS, *IN_SHARDS.values())
    return choices["data"] if is_text else DATA_OF_TASKS.get(choices.get("task"))


def _takes_any_images(overrides: Sequence[str], app: Application) -> bool:
    chosen = [override for override in overrides if override.startswith("experiment=") and "," not in override]
    if app.config_dir is None:
        return any(override.removeprefix("experiment=") in _EXPERIMENTS for override in chosen)
    try:
        config = app.compose(chosen, RunMode.MULTIRUN)  # the user's files may build on one of them
    except UsageError:  # they need more of the command
        return False
    leaves_the_data_open = config.hydra.runtime.choices.get("data") in ("fashion_mnist", "digits")
    return leaves_the_data_open and config.hydra.runtime.choices.get("task") in _EXPERIMENTS


def _first_value(override: Any) -> Any:
    value = next(iter(override.sweep_iterator())) if override.is_discrete_sweep() else override.value()
    return getattr(value, "text", value)


def _is_a_standard_set(section: Mapping[str, Any]) -> bool:
    from trainkit.data.archives import DOWNLOADABLE

    return section["_target_"] in DOWNLOADABLE


def _holds_idx_files(root: Any) -> bool:
    path = local_path(str(root), "data.root")
    places = path, path / "raw", path / "FashionMNIST" / "raw"
    return any(any(place.glob("train-images-idx3-ubyte*")) for place in places)


def _data_of(teacher: Path) -> dict[str, Any] | None:
    """None for a teacher that cannot be opened, of which the task will tell."""
    try:
        if teacher.is_file():
            from trainkit.runs import formats

            config = formats.read(teacher).get("config", {})
        else:
            config = RunFolder.existing(teacher).config()
    except UsageError:
        return None
    section = config.get("data")
    if not isinstance(section, dict) or section.get("_target_") not in BUILT_IN["data"].keys() - {"custom"}:
        raise UsageError(f"task.teacher: {teacher} was trained on data of your own. Name it, with data=….")
    return kept_inside(config, ["data"])["data"]


def _as_overrides(section: Mapping[str, Any], typed: Mapping[str, Any]) -> list[str]:
    overrides = [f"data={section['_target_']}"]
    for name, value in section.items():
        key = f"data.{name}"
        is_taken_over = name not in _STUDENTS_OWN and Role.MACHINERY not in role_of(key) and key not in typed
        if is_taken_over and str(name).isidentifier() and (text := _as_text(value)) is not None:
            overrides.append(f"++{key}={text}")
    return overrides


def _as_text(value: Any) -> str | None:
    """None for a component, which could name code."""
    if isinstance(value, list):
        items = list(map(_as_text, value))
        return None if None in items else f"[{','.join(map(str, items))}]"
    if isinstance(value, str):
        return quoted(literal(value))
    return None if isinstance(value, Mapping) else "null" if value is None else str(value)

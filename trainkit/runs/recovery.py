"""Tells a run's damaged records from whole ones, and rebuilds the config and summary from a checkpoint."""

import functools
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainkit.foundations import config_limits, files, terminal
from trainkit.foundations.errors import UsageError
from trainkit.foundations.sections import flatten
from trainkit.runs.monitor import TRAINING_LOSS

_BEST_FIELDS = {"metric", "mode", "value"}
_SUMMARY_TYPES: dict[str, Any] = {
    "step": int,
    "config": dict,
    "metrics": dict,
    "seconds": dict,
    "monitor": dict,
    "pause": dict,
    **dict.fromkeys(("result", "intervals", "baselines", "digests"), dict),
    "best": dict | None,
    "best_ema": dict | None,
}


@functools.cache
def warn_of_damage(path: Path, remedy: str) -> None:
    """Once for each file, however often it is read."""
    problem = "damaged" if path.exists() else "missing"
    terminal.warn(f"{terminal.short_path(path)} is {problem}. {remedy}")


def is_whole_summary(summary: Mapping[str, Any]) -> bool:
    if not isinstance(summary.get("status"), str) or "step" not in summary:
        return False
    if not all(isinstance(summary[name], kind) for name, kind in _SUMMARY_TYPES.items() if name in summary):
        return False
    return all(summary[name].keys() >= _BEST_FIELDS for name in ("best", "best_ema") if summary.get(name))


def is_whole_evaluation(results: Mapping[str, Any]) -> bool:
    return isinstance(results.get("step"), int) and isinstance(results.get("sections", []), list)


def is_cut_short(config: Mapping[str, Any], text: str, copy: Mapping[str, Any]) -> bool:
    """Half of a YAML file is often valid YAML. It shows in that its keys are only the first of the copy's."""
    found = flatten(json.loads(files.to_json(config)), keeps_empty=True)  # in the copy's types, which went through JSON
    whole = flatten(copy, keeps_empty=True)
    if not found:
        return bool(whole)
    if not _is_beginning_of(list(found), list(whole)):
        return False  # it was edited, which is no damage
    if list(found) != list(whole):
        return True
    last = list(found)[-1]
    return _is_value_cut(found[last], whole[last], ends_mid_line=not text.endswith("\n"))


def _is_beginning_of(keys: list[str], whole_keys: list[str]) -> bool:
    """The last key may be cut itself, or be a section that has lost its content."""
    *earlier, last = keys
    if len(keys) > len(whole_keys) or earlier != whole_keys[: len(earlier)]:
        return False
    return whole_keys[len(earlier)].startswith(last)


def _is_value_cut(value: Any, whole: Any, ends_mid_line: bool) -> bool:
    if value == whole:
        return False
    lacks_last_items = isinstance(value, list) and isinstance(whole, list) and value == whole[: len(value)]
    return lacks_last_items or ends_mid_line


def rebuilt_summary(checkpoints: Path, weights: Path) -> dict[str, Any]:
    """In the format of the file that it comes from. Empty if the run has saved nothing."""
    saved = [*sorted(checkpoints.glob("step-*.pt"), reverse=True), *checkpoints.glob("last.pt")]
    saved += sorted(weights.glob("*.pt"), reverse=True)
    if not saved:
        return {}
    # With no checkpoint to say more, these statuses keep the run from starting over its weights.
    status = "finished" if (weights / "final.pt").exists() else "interrupted"
    for path in filter(Path.is_file, saved):
        with suppress(UsageError, KeyError, TypeError, AttributeError):
            return {"status": status} | _summary_in(path, path.stat().st_mtime_ns)
    return {"status": status, "step": 0}


@functools.lru_cache(maxsize=64)
def _summary_in(path: Path, _modified: int) -> dict[str, Any]:
    from trainkit.foundations import tensor_files  # a whole folder is read without torch

    content = tensor_files.read(path)
    if not isinstance(content, dict):
        raise TypeError
    config_limits.check_config(content["config"], path)
    summary = {name: content[name] for name in ("format", "step", "epoch")}
    summary |= {"total_steps": content.get("total_steps", content["step"]), "best": None, "metrics": {}}
    summary["warnings"] = []  # only the summary kept them
    if progress := content.get("progress"):
        ended = "early_stopped" if progress["stop_reason"] else "finished"
        summary |= {"status": ended if progress["finished"] else "interrupted", "reason": progress["stop_reason"]}
        summary |= {name: progress[name] for name in ("skipped_steps", "metrics", "seconds")}
        summary |= progress["best"] | progress.get("conclusion", {})
    best = summary["best"] or {"metric": TRAINING_LOSS, "mode": "min"}
    summary["monitor"] = {"metric": best["metric"], "mode": best["mode"]}
    return summary | {"config": content["config"]}

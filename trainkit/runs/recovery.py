"""Tells a damaged config or summary from a whole one, and rebuilds them from a checkpoint."""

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


def is_cut_short(config: Mapping[str, Any], text: str, copy: Mapping[str, Any]) -> bool:
    """Half of a YAML file is often valid YAML. It shows in that its keys are only the first of the copy's."""
    found = flatten(json.loads(files.to_json(config)))
    whole = flatten(copy)
    if not found:
        return bool(whole)
    *earlier, last = found
    if len(found) > len(whole) or earlier != list(whole)[: len(earlier)]:
        return False
    expected = list(whole)[len(earlier)]
    if not expected.startswith(last):
        return False
    if len(found) < len(whole) or last != expected:
        return True
    value, whole_value = found[last], whole[last]
    if isinstance(value, list) and isinstance(whole_value, list) and value == whole_value[: len(value)]:
        return len(value) < len(whole_value)
    return value != whole_value and not text.endswith("\n")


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
    if progress := content.get("progress"):
        ended = "early_stopped" if progress["stop_reason"] else "finished"
        summary |= {"status": ended if progress["finished"] else "interrupted", "reason": progress["stop_reason"]}
        summary |= {name: progress[name] for name in ("skipped_steps", "metrics", "seconds")}
        summary |= progress["best"]
    best = summary["best"] or {"metric": TRAINING_LOSS, "mode": "min"}
    summary["monitor"] = {"metric": best["metric"], "mode": best["mode"]}
    return summary | {"config": content["config"]}

"""Sends a run that has ended to those of its trackers that lack some of it."""

from collections.abc import Mapping
from typing import Any

from trainkit.assembly.trackers import trackers_in
from trainkit.foundations import process
from trainkit.runs.folder import RunFolder


def catch_up(folder: RunFolder, config: Mapping[str, Any]) -> None:
    sections = trackers_in(config)
    if not sections or process.rank() != 0:
        return
    from trainkit.assembly.components import Component

    for name, section in sections.items():
        tracker = Component.parse("hook", section, f"hooks.{name}").build({})
        if tracker.is_behind(folder):
            with folder.lock():
                tracker.catch_up(folder)

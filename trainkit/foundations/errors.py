"""Errors that are shown as a message, without a traceback, and the exit status of each."""

import difflib
import importlib.util
import textwrap
from collections.abc import Iterable, Mapping

TIME_LIMIT_STATUS = 75


class TrainkitError(Exception):
    exit_status = 1


class UsageError(TrainkitError):
    """The command, config or data is wrong. The message names the cause and the fix."""

    exit_status = 2


class TrainingError(TrainkitError):
    """The run could not go on: a non-finite loss, a full disk, a failed rank."""


class PeerFailed(TrainingError):
    """Another process failed, and has shown the error itself."""

    def __init__(self, message: str, exit_status: int) -> None:
        super().__init__(message)
        self.exit_status = exit_status


class Interrupted(SystemExit):
    """A signal or the time limit stopped the run, which is saved and can be resumed.

    Left uncaught it ends the program quietly, with status 128+N for signal N and 75 for the limit.
    """

    def __init__(self, exit_status: int) -> None:
        super().__init__(exit_status)
        self.exit_status = exit_status


def nearest(name: str, valid: Iterable[str], cutoff: float = 0.6) -> str | None:
    matches = difflib.get_close_matches(name, list(valid), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def suggest(name: str, valid: Iterable[str], prefix: str = "") -> str:
    """The tail of a message about an unknown name: the nearest valid one, then the choices."""
    choices = sorted(valid)
    match = nearest(name, choices)
    guess = f"Did you mean {prefix}{match}? " if match else ""
    return f"{guess}Valid: {listing(choices, most=24) or 'none'}."


def listing(items: Iterable[object], most: int = 8) -> str:
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def in_brief(error: BaseException, most: int = 300) -> str:
    """Another library's message on one line, cut between words."""
    return textwrap.shorten(str(error), most, placeholder=" …")


def require_packages(purpose: str, packages_by_module: Mapping[str, str]) -> None:
    def is_present(module: str) -> bool:
        try:
            return importlib.util.find_spec(module) is not None
        except ModuleNotFoundError:
            return False

    if missing := [packages for module, packages in packages_by_module.items() if not is_present(module)]:
        raise UsageError(f"{purpose} needs more packages: pip install {' '.join(missing)}")

"""Top-level keys of the user's own are there for `${…}`. One that nothing uses is a typo."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from trainkit.assembly.plain_keys import TOP_LEVEL
from trainkit.config import references
from trainkit.config.job import Job
from trainkit.config.key_reads import is_among, mentioned, own_values
from trainkit.foundations.errors import UsageError, nearest, suggest

RESERVED = ("hydra", "defaults", "only_with")
"""These steer the composing, and could load other files and modules. No stored config has them."""


def is_own(key: str) -> bool:
    return key.partition(".")[0] not in (*TOP_LEVEL, *RESERVED)


def unused_by_all(jobs: Sequence[Job]) -> list[str]:
    """In a sweep, a key may serve only some of the trials."""
    used = _used(jobs)
    return list(dict.fromkeys(key for job in jobs for key in job.unread_keys if key not in used))


def refuse_unused(jobs: Sequence[Job], excused: set[str]) -> None:
    """`excused` keys had a use that the command has displaced. That does not cover one which the command sets."""
    typed = {override.lstrip("+").partition("=")[0] for job in jobs for override in job.overrides}
    for key in unused_by_all(jobs):
        if is_among(key, typed) or not is_among(key, excused):
            raise _typo(key, _used(jobs))


def refuse_idle_changes(
    stored: Mapping[str, Any], job: Job, expressions: references.References, in_force: references.References
) -> None:
    """For overrides on a stored run. `in_force` are those of its `expressions` that the command leaves alone."""
    before = own_values(stored)
    changed = [key for key, value in own_values(job.config).items() if key not in before or before[key] != value]
    displaced = references.still_in_force(expressions, stored, ()).keys() - in_force.keys()
    excused = mentioned({key: expressions[key] for key in displaced})
    for key in changed:
        for user, expression in in_force.items():
            if not references.is_plain(expression) and is_among(key, mentioned({user: expression})):
                raise references.stale_resolver(user, expression, key)
        if key in job.unread_keys and key not in before:
            raise _typo(key, before)
        if key in job.unread_keys and not is_among(key, excused):
            raise UsageError(f"No key of this run follows {key}, so it would have no effect. Set those keys instead.")


def _used(jobs: Sequence[Job]) -> set[str]:
    return {key for job in jobs for key in own_values(job.config) if key not in job.unread_keys}


def _typo(key: str, used: Iterable[str]) -> UsageError:
    top = key.partition(".")[0]
    used = sorted(used)
    used_tops = {other.partition(".")[0] for other in used}
    advice = f"A key of your own must be used by another, as ${{{key}}}."
    if top not in used_tops:
        return UsageError(f"Unknown key {top}. {suggest(top, TOP_LEVEL | used_tops)}\n{advice}")
    guess = nearest(key, used, cutoff=0.8)
    return UsageError(f"Nothing uses {key}.{f' Did you mean {guess}?' if guess else ''}\n{advice}")

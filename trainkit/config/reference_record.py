"""`.hydra/references.yaml`, which has a first and a last line of its own so that a cut shows."""

from collections.abc import Mapping
from pathlib import Path

from trainkit.config.references import References, found_in
from trainkit.runs.folder import COMPOSED_RECORD, REFERENCES_RECORD
from trainkit.runs.recovery import warn_of_damage
from trainkit.runs.stored_yaml import from_yaml, to_yaml

_FIRST_LINE = "# The expressions that values came from. The last line, three dots, shows that the file is whole.\n"
_LAST_LINE = "...\n"


def to_record(references: References) -> str:
    return _FIRST_LINE + to_yaml(references) + _LAST_LINE


def expressions_in(records: Mapping[str, str], folder: Path) -> References:
    """From a run's records. Where they have no whole list of these, Hydra's unresolved config has them."""
    if REFERENCES_RECORD not in records:
        return _as_composed(records, folder)
    path = folder / REFERENCES_RECORD
    text = records[REFERENCES_RECORD]
    content = from_yaml(text, path)
    if content is not None and text.endswith(_LAST_LINE if text.startswith(_FIRST_LINE) else "\n"):
        return found_in(content)
    warn_of_damage(path, "The references that the run began with are used. Repeat any that a resume has changed.")
    whole_lines = text.rpartition("\n")[0]
    return _as_composed(records, folder) | found_in(from_yaml(whole_lines, path) or {})


def _as_composed(records: Mapping[str, str], folder: Path) -> References:
    if COMPOSED_RECORD not in records:
        return {}
    path = folder / COMPOSED_RECORD
    text = records[COMPOSED_RECORD]
    content = from_yaml(text, path)
    if content is None or not text.endswith("\n"):
        warn_of_damage(path, "A value that came from ${…} may not follow its source, so set it yourself.")
    return found_in(content or {})

"""Proof that this user made a run on this machine, so that opening it needs no `--trust`.

Each proof is an empty file in the user's own state folder, named by the digest of a config or of a copy of code.
Whoever sends or edits a run cannot write there.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainkit.foundations import files


def vouch_for(subject: Any) -> None:
    with suppress(OSError):  # without the proof, commands ask for --trust
        proof = _proof_of(subject)
        proof.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        proof.touch()


def is_own(subject: Any) -> bool:
    return os.path.exists(_proof_of(subject))  # noqa: PTH110 (this never raises)


def of_config(config: Mapping[str, Any]) -> Any:
    """The same wherever the folder is, and for a sweep's trial as for a run by itself."""
    run = config.get("run")
    return {**config, "sweep": None, "run": {**run, "dir": None} if isinstance(run, Mapping) else run}


def _proof_of(subject: Any) -> Path:
    text = json.dumps(json.loads(files.to_json(subject)), sort_keys=True)
    state = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"))  # noqa: PTH111
    return state / "trainkit" / "own-runs" / hashlib.sha256(text.encode()).hexdigest()

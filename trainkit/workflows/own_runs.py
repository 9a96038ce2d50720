"""Records that the user made a run, and recognises such runs. `runs/provenance.py` keeps the proofs."""

import functools
import importlib.util
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainkit.assembly.trust import foreign_code
from trainkit.foundations import registry, workdir
from trainkit.foundations.sections import targets_in
from trainkit.runs import provenance
from trainkit.runs.own_code import locating
from trainkit.runs.own_code.copies import Copy

if TYPE_CHECKING:
    from trainkit.engine.trainer import Trainer


def is_own_run(config: Mapping[str, Any], copy: Copy | None) -> bool:
    return provenance.is_own(provenance.of_config(config)) and is_own_code(copy) and _has_its_modules(config, copy)


def is_own_code(copy: Copy | None) -> bool:
    return copy is None or provenance.is_own(copy.digests())


def are_own_weights(content: Mapping[str, Any], copy: Copy | None) -> bool:
    """Without a copy, their code would come from wherever the command is given."""
    if (content.get("code") and copy is None) or not is_own_run(content["config"], copy):
        return False
    ends = _code_in_ends(content)
    return not ends or (provenance.is_own(ends) and _has_its_modules({**content["config"], **_ends(content)}, copy))


def trust_flag(config: Mapping[str, Any], run: Path, sections: list[str] | None = None) -> str:
    """What a suggested command needs to open the run. `sections` are those that it builds; None for all."""
    return " --trust" if foreign_code(config, sections) and not is_own_run(config, Copy.latest(run)) else ""


def vouch_for_run(trainer: "Trainer", config: Mapping[str, Any], run: Path | None) -> None:
    """Before it is fitted. A new copy of the code takes over files from the earlier one, which must be the user's."""
    if run and not is_own_code(Copy.latest(run)):
        return

    def vouch_for_config_and_code(_: "Trainer") -> None:
        provenance.vouch_for(provenance.of_config(config))
        if copy := Copy.latest(trainer.run_dir):
            provenance.vouch_for(copy.digests())
        vouch_for_ends.__wrapped__(trainer)

    @functools.cache  # at the first log, when the form of the model's input is known
    def vouch_for_ends(_: "Trainer") -> None:
        if ends := _code_in_ends(trainer.session.interface.stored({})):
            provenance.vouch_for(ends)

    trainer.on("before_train", vouch_for_config_and_code)
    trainer.on("on_log", vouch_for_ends)


def _has_its_modules(config: Mapping[str, Any], copy: Copy | None) -> bool:
    """One that is neither in the copy nor installed would come from the working directory, which may be anyone's."""
    if (home := workdir.of(config)) and os.path.realpath(home) == os.path.realpath("."):
        return True
    named = {path.partition(".")[0] for path in targets_in(config) if "." in path}
    named |= {module.partition(".")[0] for module in config.get("imports") or ()}
    absent = named - {*map(locating.top_name, copy.contents if copy else ()), *sys.modules}
    return all(name and importlib.util.find_spec(name) for name in filter(registry.may_be_the_users, absent))


def _ends(content: Mapping[str, Any]) -> dict[str, Any]:
    """Weights name their input and output, besides what their config names."""
    return {name: content.get(name) for name in ("input", "output")}


def _code_in_ends(content: Mapping[str, Any]) -> list[str]:
    return foreign_code(_ends(content))

"""Records that the user made a run, and recognises such runs. `runs/provenance.py` keeps the proofs."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainkit.assembly.trust import foreign_code
from trainkit.runs import provenance
from trainkit.runs.own_code.copies import Copy

if TYPE_CHECKING:
    from trainkit.engine.trainer import Trainer


def is_own_run(config: Mapping[str, Any], copy: Copy | None) -> bool:
    return provenance.is_own(provenance.of_config(config)) and (copy is None or provenance.is_own(copy.digests()))


def are_own_weights(content: Mapping[str, Any], copy: Copy | None) -> bool:
    """Without a copy, their code would come from wherever the command is given."""
    if content.get("code") and copy is None:
        return False
    ends = _code_in_ends(content)
    return is_own_run(content["config"], copy) and (not ends or provenance.is_own(ends))


def trust_flag(config: Mapping[str, Any], run: Path, sections: list[str] | None = None) -> str:
    """What a suggested command needs to open the run. `sections` are those that it builds; None for all."""
    return " --trust" if foreign_code(config, sections) and not is_own_run(config, Copy.latest(run)) else ""


def vouch_for_run(trainer: "Trainer", config: Mapping[str, Any], run: Path | None) -> None:
    """Before it is fitted. A new copy of the code takes over files from the earlier one, which must be the user's."""
    earlier = Copy.latest(run) if run else None
    if earlier and not provenance.is_own(earlier.digests()):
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


def _code_in_ends(content: Mapping[str, Any]) -> list[str]:
    """Weights name their input and output, besides what their config names."""
    return foreign_code({name: content.get(name) for name in ("input", "output")})

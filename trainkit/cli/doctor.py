"""`trainkit doctor`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from trainkit.assembly.plain_keys import checked_settings
from trainkit.config.application import Application
from trainkit.config.overrides import normalise
from trainkit.foundations.errors import UsageError
from trainkit.foundations.lazy import importing_quickly

EXAMPLES = """\
trainkit doctor
trainkit doctor --json > doctor.json
srun --nodes 2 --ntasks-per-node 4 --gpus-per-node 4 trainkit doctor run.root=/shared/runs
"""

_KEYS = ("run.root", "trainer.device", "trainer.processes")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", default=[], help=f"any of {', '.join(_KEYS)}, as for train")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON, as for a bug report")


def run(arguments: Namespace) -> int:
    keys = [override.partition("=")[0] for override in arguments.overrides]
    if idle := [key for key in keys if key not in _KEYS]:
        raise UsageError(
            f"doctor trains its own models, so {idle[0]} would have no effect. It takes only {', '.join(_KEYS)}."
        )
    config = Application().job(normalise(arguments.overrides, multirun=False)).config
    checked_settings(config)
    with importing_quickly():
        from trainkit.workflows.doctor.examination import examine

    trainer = config["trainer"]
    processes = trainer["processes"] if "trainer.processes" in keys else None
    return examine(trainer["device"], Path(config["run"]["root"]).absolute(), processes, arguments.json)

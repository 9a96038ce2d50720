"""`trainkit audit`."""

import os
from argparse import ArgumentParser, Namespace
from itertools import count
from pathlib import Path

from trainkit.cli import options
from trainkit.foundations.lazy import importing_quickly

EXAMPLES = """\
trainkit audit ~/photos
trainkit audit experiment=text_classify data.root=tickets.csv
trainkit train experiment=probe data.root=~/photos data.exclude=audit.csv
"""


def add_arguments(parser: ArgumentParser) -> None:
    options.add_overrides(parser)
    parser.add_argument(
        "--output",
        "-o",
        type=options.path,
        metavar="CSV",
        help="where to write the findings, with an HTML page beside them (default: audit.csv)",
    )
    parser.add_argument(
        "--groups",
        type=options.path,
        metavar="CSV",
        help="also write the groups of near-duplicates, for data.group_file",
    )


def run(arguments: Namespace) -> None:
    from trainkit.config.from_path import paths_among
    from trainkit.config.implied_data import with_experiment_to_audit

    leaves_the_data_open = not any(word.startswith("data=") for word in arguments.overrides)
    chooses_by_path = leaves_the_data_open and paths_among(arguments.overrides)
    if not (arguments.config_dir or arguments.config_name or chooses_by_path):
        arguments.overrides = with_experiment_to_audit(arguments.overrides)
    job = options.job_from(arguments, "audit")
    with importing_quickly():
        from trainkit.workflows.audit.command import audit

    audit(job, arguments.output or _unused_name(), arguments.groups)


def _unused_name() -> Path:
    """An earlier audit's table may hold hours of the user's judgement."""
    names = (Path("audit.csv" if number == 1 else f"audit-{number}.csv") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))

"""`trainkit check`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from trainkit.cli import options
from trainkit.foundations.lazy import importing_quickly
from trainkit.foundations.output_files import default_output

_OUTPUT = Path("check.png")

EXAMPLES = """\
trainkit check ~/photos
trainkit check experiment=finetune data.root=~/photos
trainkit check experiment=sft data.root=chats.jsonl --sample 7
"""


def add_arguments(parser: ArgumentParser) -> None:
    options.add_overrides(parser)
    parser.add_argument(
        "--output",
        "-o",
        type=options.path,
        default=_OUTPUT,
        metavar="FILE",
        help="the picture of a batch (default: check.png)",
    )
    parser.add_argument(
        "--sample", metavar="ROW", help="only show what a row of text becomes: its number, or 'train.jsonl, line 7'"
    )
    parser.add_argument("--memory", action="store_true", help="only estimate a text model's memory; loads no weights")


def run(arguments: Namespace) -> None:
    job = options.job_from(arguments, "check")
    with importing_quickly():
        from trainkit.workflows.check import check, show_sample

    if arguments.sample:
        show_sample(job, arguments.sample)
    else:
        check(job, default_output(_OUTPUT) if arguments.output is _OUTPUT else arguments.output, arguments.memory)

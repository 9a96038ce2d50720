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
        help="where to write the picture of an augmented batch (default: check.png)",
    )
    parser.add_argument(
        "--sample",
        metavar="ROW",
        help="only show how one row of text is tokenised; give its number, or a name such as 'train.jsonl, line 7'",
    )
    parser.add_argument(
        "--memory", action="store_true", help="only estimate a text model's memory, without loading its weights"
    )


def run(arguments: Namespace) -> None:
    job = options.job_from(arguments, "check")
    with importing_quickly():
        from trainkit.workflows.check import check, show_sample

    if arguments.sample:
        show_sample(job, arguments.sample)
    else:
        check(job, default_output(_OUTPUT) if arguments.output is _OUTPUT else arguments.output, arguments.memory)

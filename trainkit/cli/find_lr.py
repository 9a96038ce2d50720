"""`trainkit find-lr`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from trainkit.cli import options
from trainkit.foundations.lazy import importing_quickly
from trainkit.foundations.output_files import default_output

_OUTPUT = Path("find-lr.png")

EXAMPLES = """\
trainkit find-lr data=fashion_mnist optimizer=adamw
"""


def add_arguments(parser: ArgumentParser) -> None:
    options.add_overrides(parser)
    parser.add_argument(
        "--min-lr", type=float, default=1e-6, metavar="RATE", help="the first learning rate (default: 1e-6)"
    )
    parser.add_argument(
        "--max-lr", type=float, default=10.0, metavar="RATE", help="the last learning rate (default: 10)"
    )
    parser.add_argument(
        "--steps",
        type=options.positive,
        default=100,
        metavar="N",
        help="how many steps to take between them (default: 100)",
    )
    parser.add_argument(
        "--output",
        "-o",
        type=options.path,
        default=_OUTPUT,
        metavar="FILE",
        help="where to write the plot of the loss (default: find-lr.png)",
    )


def run(arguments: Namespace) -> None:
    job = options.job_from(arguments, "find-lr")
    with importing_quickly():
        from trainkit.workflows.find_lr import find_lr

    output = default_output(_OUTPUT) if arguments.output is _OUTPUT else arguments.output
    find_lr(job, arguments.min_lr, arguments.max_lr, arguments.steps, output)

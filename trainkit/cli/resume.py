"""`trainkit resume`."""

from argparse import ArgumentParser, Namespace

from trainkit.cli import options
from trainkit.config.application import Application
from trainkit.workflows.resume import resume

EXAMPLES = """\
trainkit resume runs/digits-cnn
trainkit resume runs/digits-cnn trainer.epochs=40 optimizer.lr=0.01
trainkit resume runs/digits-cnn optimizer=adamw --accept optimizer
trainkit resume s3://bucket/runs/digits-cnn
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the folder of a run or a sweep, or the URL of its mirror")
    options.add_overrides(parser, with_config_name=False)
    options.add_accept(parser)
    options.add_trust(parser)


def run(arguments: Namespace) -> int:
    app = Application(arguments.config_dir)
    return resume(arguments.run, arguments.overrides, app, tuple(arguments.accept), arguments.trust)

"""`trainkit train`."""

import dataclasses
import sys
from argparse import ArgumentParser, Namespace

from trainkit.cli import options
from trainkit.cli.help import config_groups
from trainkit.config.from_path import application_and_overrides
from trainkit.config.implied_data import with_implied_data
from trainkit.config.multirun import Multirun, asks_for_multirun
from trainkit.config.overrides import normalise
from trainkit.foundations import terminal

EXAMPLES = """\
trainkit train ~/photos trainer.time_budget=10min
trainkit train data=fashion_mnist trainer.epochs=4
trainkit train run.dir=runs/mine +hooks=[ema,early_stop]     # run it again to continue it
trainkit train -m optimizer.lr=0.01,0.1 seed=0,1,2
torchrun --nproc-per-node 2 -m trainkit train
srun --ntasks 2 trainkit train
"""


def add_arguments(parser: ArgumentParser) -> None:
    options.add_overrides(parser)
    options.add_accept(parser)
    parser.add_argument("--multirun", "-m", action="store_true", help="sweep over values written as a,b or range(3)")
    parser.add_argument("--cfg", "-c", choices=["job", "hydra", "all"], help="print the config instead of training")
    parser.add_argument("--package", "-p", help="with --cfg, print only this section")
    parser.add_argument("--resolve", action="store_true", help="with --cfg, resolve interpolations")
    topics = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]
    parser.add_argument("--info", "-i", choices=topics, help="print how Hydra composes the config")
    if {"-h", "--help"} & set(sys.argv):
        parser.epilog = f"{config_groups()}\n\n{parser.epilog}"


def run(arguments: Namespace) -> int:
    with terminal.stdout_reserved(bool(arguments.cfg)):
        app, typed = application_and_overrides(arguments.overrides, arguments.config_dir, arguments.config_name)
    multirun = arguments.multirun or "hydra.mode=MULTIRUN" in arguments.overrides
    overrides = with_implied_data(normalise(typed, multirun), app)
    accepted = tuple(arguments.accept)
    if arguments.cfg:
        print(app.show(overrides, arguments.cfg, arguments.package, arguments.resolve), end="")
        return 0
    if arguments.info:
        with app.explaining(overrides):
            app.hydra.show_info(arguments.info, app.config_name, overrides)
        return 0
    config = None if multirun else app.compose(overrides)
    if config is None or asks_for_multirun(config):
        from trainkit.workflows.sweep.start import start

        return start(Multirun(app, overrides), accepted)

    from trainkit.workflows.train import train

    app.run(config, lambda job: train(dataclasses.replace(job, accepted=accepted)))
    return 0

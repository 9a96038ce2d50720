"""`trainkit eval`."""

from argparse import ArgumentParser, Namespace

from trainkit.cli import options
from trainkit.foundations import files, process
from trainkit.foundations.lazy import importing_quickly

EXAMPLES = """\
trainkit eval runs/finetune
trainkit eval runs/finetune --split test --flip --save results.csv
trainkit eval best.pt data.root=~/other_photos --json
"""


def add_arguments(parser: ArgumentParser) -> None:
    options.add_trained_model(parser)
    options.add_overrides(parser, with_config_name=False)
    parser.add_argument(
        "--split",
        choices=["val", "test", "train"],
        help="the split to evaluate (default: val, or test if there is no val)",
    )
    parser.add_argument("--flip", action="store_true", help="average the scores of each image and its mirror image")
    parser.add_argument(
        "--save", type=options.path, metavar="FILE", help="write each sample's result to a .csv, .jsonl or .npz file"
    )
    parser.add_argument(
        "--json",
        action="store_true",
        help="print only the metrics, as JSON",
    )


def run(arguments: Namespace) -> None:
    with importing_quickly():
        from trainkit.workflows.evaluate import EvalRequest

    names = ("run", "overrides", "config_dir", "weights", "split", "flip", "save", "trust", "base")
    metrics = EvalRequest(**{name: getattr(arguments, name) for name in names}, quiet_stdout=arguments.json)()
    if arguments.json and process.rank() == 0:
        print(files.to_json(metrics, indent=2))

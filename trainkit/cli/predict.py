"""`trainkit predict`."""

from argparse import ArgumentParser, Namespace

from trainkit.cli import options
from trainkit.foundations.lazy import importing_quickly

EXAMPLES = """\
trainkit predict runs/finetune photo.jpg more_photos/ 'archive/**/*.png' --output predictions.csv
trainkit predict runs/segment scans/ --output predicted_masks/ --overlays
"""


def add_arguments(parser: ArgumentParser) -> None:
    options.add_trained_model(parser)
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="image files, folders or glob patterns; for data=custom, .npy or .npz files",
    )
    parser.add_argument(
        "--output",
        "-o",
        type=options.path,
        required=True,
        help="a .csv or .jsonl file, or a folder for pictures",
    )
    parser.add_argument(
        "--top-k", type=options.positive, metavar="K", help="classes to list for each image (default: 3)"
    )
    parser.add_argument("--overlays", action="store_true", help="also draw each mask on its image, in overlays/")
    parser.add_argument("--batch-size", type=options.positive, metavar="N", help="default: as in the run's evaluations")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")


def run(arguments: Namespace) -> int:
    with importing_quickly():
        from trainkit.workflows.predict import PredictOptions, predict
        from trainkit.workflows.trained import Trained

    trained = Trained.open(arguments.run, arguments.weights, arguments.trust, sections=["model"])
    chosen = PredictOptions(
        arguments.output, arguments.top_k, arguments.overlays, arguments.batch_size, arguments.device
    )
    with trained.code.in_use():
        return predict(trained, arguments.inputs, chosen)

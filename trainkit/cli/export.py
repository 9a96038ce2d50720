"""`trainkit export`."""

from argparse import ArgumentParser, Namespace

from trainkit.cli import options
from trainkit.foundations.errors import UsageError
from trainkit.foundations.lazy import importing_quickly

_FORMATS = ("onnx", "pt2", "safetensors")

EXAMPLES = """\
trainkit export runs/finetune --format onnx --output model.onnx
trainkit export best.pt --format safetensors --output model.safetensors
"""


def shape(text: str) -> list[int]:
    return [options.positive(side) for side in text.split(",")]


def add_arguments(parser: ArgumentParser) -> None:
    options.add_trained_model(parser)
    parser.add_argument("--format", choices=_FORMATS, help="default: the output's extension")
    parser.add_argument("--output", "-o", type=options.path, required=True, metavar="FILE")
    parser.add_argument("--input-shape", type=shape, metavar="C,H,W", help="of one sample; default: as in training")


def run(arguments: Namespace) -> None:
    kind = arguments.format or arguments.output.suffix[1:].lower()
    if kind not in _FORMATS:
        raise UsageError(f"Choose a --format: {', '.join(_FORMATS)}.")
    with importing_quickly():
        from trainkit.workflows.export import export
        from trainkit.workflows.trained import Trained

    trained = Trained.open(arguments.run, arguments.weights, arguments.trust, sections=["model"])
    with trained.code.in_use():
        export(trained, kind, arguments.output, arguments.input_shape)

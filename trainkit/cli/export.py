"""`trainkit export`."""

from argparse import ArgumentParser, Namespace

from trainkit.cli import options
from trainkit.foundations.errors import UsageError, require_packages
from trainkit.foundations.lazy import importing_quickly

_FORMATS = ("onnx", "pt2", "safetensors", "hf", "gguf")
_QUANTIZED = {"int8": "onnx", "q8_0": "gguf", "q4_0": "gguf"}
_TOLERANCE = 0.01

EXAMPLES = """\
trainkit export runs/finetune --format onnx --output model.onnx
trainkit export runs/probe --with-preprocessing --output model.onnx
trainkit export runs/text_classify --quantize int8 --output small.onnx
trainkit export best.pt --format safetensors --output model.safetensors
trainkit export runs/sft --format hf --output my_model/
trainkit export runs/sft --format gguf --quantize q8_0 --output model.gguf
"""


def shape(text: str) -> list[int]:
    return [options.positive(side) for side in text.split(",")]


def add_arguments(parser: ArgumentParser) -> None:
    options.add_trained_model(parser)
    parser.add_argument("--format", choices=_FORMATS, help="the format to write (default: from the output's extension)")
    parser.add_argument(
        "--output",
        "-o",
        type=options.path,
        required=True,
        metavar="PATH",
        help="the file to write, or the folder for --format hf",
    )
    parser.add_argument(
        "--adapter", action="store_true", help="with --format hf, write only the LoRA adapters, for peft"
    )
    parser.add_argument(
        "--quantize", choices=_QUANTIZED, help="quantise the weights: int8 is for ONNX, and the others are for GGUF"
    )
    parser.add_argument(
        "--tolerance",
        type=options.share,
        metavar="FALL",
        help=f"how far int8 may lower the validation score, or the share by which it may raise an error "
        f"(default: {_TOLERANCE})",
    )
    parser.add_argument(
        "--dtype", choices=("fp32", "bf16", "fp16"), help="the precision for --format hf (default: the base model's)"
    )
    parser.add_argument(
        "--with-preprocessing",
        action="store_true",
        help="include resizing and normalisation, so that the file takes uint8 pixels of any size",
    )
    parser.add_argument(
        "--check-on",
        action="append",
        default=[],
        metavar="IMAGES",
        help="the images on which --with-preprocessing is compared with predict (default: some training images)",
    )
    parser.add_argument(
        "--input-shape", type=shape, metavar="C,H,W", help="the shape of one input sample (default: as in training)"
    )


def run(arguments: Namespace) -> None:
    kind = arguments.format or arguments.output.suffix[1:].lower()
    if kind not in _FORMATS:
        raise UsageError(f"Choose a --format: {', '.join(_FORMATS)}.")
    if arguments.adapter and kind != "hf":
        raise UsageError("--adapter is for --format hf. Add that, or drop the flag.")
    if arguments.dtype and (kind != "hf" or arguments.adapter):
        raise UsageError("--dtype is for a whole model in --format hf. Drop it.")
    if (wanted := _QUANTIZED.get(arguments.quantize, kind)) != kind:
        raise UsageError(f"--quantize {arguments.quantize} is for --format {wanted}. Add that, or drop the flag.")
    is_int8 = arguments.quantize == "int8"
    if arguments.tolerance is not None and not is_int8:
        raise UsageError("--tolerance is for --quantize int8. Add that, or drop the flag.")
    if is_int8 and (arguments.with_preprocessing or arguments.input_shape):
        raise UsageError(
            "--quantize int8 is scored on the run's own inputs. Drop --with-preprocessing and --input-shape."
        )
    if arguments.input_shape and kind in ("hf", "gguf"):
        raise UsageError(f"--input-shape has no meaning for --format {kind}. Drop it.")
    if arguments.with_preprocessing and (kind not in ("onnx", "pt2") or arguments.input_shape):
        raise UsageError("--with-preprocessing is for --format onnx or pt2, and cannot go with --input-shape.")
    if arguments.check_on and not arguments.with_preprocessing:
        raise UsageError("--check-on is for --with-preprocessing. Add that, or drop the flag.")
    with importing_quickly():
        from trainkit.workflows.export import export
        from trainkit.workflows.export_hf import export_hf
        from trainkit.workflows.trained import Trained

    trained = Trained.open(arguments.run, arguments.weights, arguments.trust, sections=["model"]).on_base(
        arguments.base
    )
    with trained.code.in_use():
        if kind == "hf":
            export_hf(trained, arguments.output, arguments.adapter, arguments.dtype)
        elif kind == "gguf":
            require_packages("--format gguf", {"gguf": "gguf"})
            from trainkit.workflows.gguf.command import export_gguf

            export_gguf(trained, arguments.output, arguments.quantize)
        else:
            tolerance = _TOLERANCE if arguments.tolerance is None else arguments.tolerance
            export(
                trained,
                kind,
                arguments.output,
                arguments.input_shape,
                arguments.with_preprocessing,
                arguments.check_on,
                int8_tolerance=tolerance if is_int8 else None,
            )

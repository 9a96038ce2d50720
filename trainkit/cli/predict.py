"""`trainkit predict`."""

import os
import re
from argparse import ArgumentParser, Namespace

from trainkit.cli import options
from trainkit.foundations.errors import UsageError
from trainkit.foundations.lazy import importing_quickly

EXAMPLES = """\
trainkit predict runs/finetune photo.jpg more_photos/ 'archive/**/*.png' --output predictions.csv
trainkit predict runs/probe photos/ --embeddings --output embeddings.npz
trainkit predict runs/segment new_scans/ --output predicted_masks/ --overlays
trainkit predict runs/detect photos/ --output boxes.jsonl --overlays
trainkit predict runs/detect clip.mp4 --output boxes.csv --threshold 0.5 --video drawn.mp4
trainkit predict runs/detect new_photos/ --prelabels coco --output to_correct/
trainkit predict runs/text_classify tickets.csv --output predictions.csv
trainkit predict runs/char_gpt --text 'ROMEO:' --max-tokens 500
trainkit predict runs/forecast --split test data.test.path=new.csv --output forecasts.csv
"""
_OVERRIDE = re.compile(r"\+*data(\.[\w.]+)?=")
_FLAGS = (
    "text",
    "encoding",
    "sheet",
    "role",
    "top_k",
    "max_tokens",
    "temperature",
    "seed",
    "overlays",
    "prelabels",
    "video",
    "embeddings",
    "batch_size",
)
"""A model's input and output each say which of these they follow."""


def add_arguments(parser: ArgumentParser) -> None:
    options.add_trained_model(parser)
    parser.add_argument(
        "inputs",
        nargs="*",
        default=[],
        metavar="INPUT",
        help="files, folders or patterns: images, videos, audio, tables of texts or paths, or .npy and .npz arrays",
    )
    parser.add_argument(
        "--split",
        choices=["train", "val", "test"],
        help="predict for this split of a custom Dataset, instead of for files",
    )
    parser.add_argument("--text", action="append", help="a text or a prompt to predict for; may be repeated")
    parser.add_argument(
        "--role",
        choices=["query", "document"],
        help="whether to embed texts as queries or as documents (default: query)",
    )
    parser.add_argument("--encoding", metavar="NAME", help="the encoding of files that are not Unicode, such as cp1252")
    parser.add_argument("--sheet", metavar="NAME", help="the sheet to read, if a workbook has several with data")
    parser.add_argument(
        "--output",
        "-o",
        type=options.path,
        help="a .csv, .jsonl or COCO .json file, or a folder, for the results; generated text is printed without it",
    )
    parser.add_argument(
        "--top-k",
        type=options.positive,
        metavar="K",
        help="how many classes to list (default: 3), or how many tokens to sample from",
    )
    parser.add_argument("--max-tokens", type=options.positive, metavar="N", help="the most tokens to generate")
    parser.add_argument("--temperature", type=float, metavar="T", help="the sampling temperature; 0 is greedy decoding")
    parser.add_argument("--seed", type=int, metavar="N", help="the random seed for sampling")
    options.add_decisions(parser)
    parser.add_argument(
        "--tile",
        action="store_true",
        help="detect or segment in overlapping tiles, for images of up to 100 million pixels",
    )
    parser.add_argument(
        "--tile-size",
        type=options.positive,
        metavar="PIXELS",
        help="the side of a tile (default: the model's input size)",
    )
    parser.add_argument(
        "--prelabels",
        choices=("coco", "yolo"),
        help="write the images and their confident boxes as a data set to correct",
    )
    parser.add_argument(
        "--video", type=options.path, metavar="MP4", help="also write the input video with the results drawn on it"
    )
    parser.add_argument("--overlays", action="store_true", help="also draw the mask or the boxes on each image")
    parser.add_argument(
        "--embeddings", action="store_true", help="write the input of the model's last linear layer to a .npz --output"
    )
    parser.add_argument(
        "--batch-size", type=options.positive, metavar="N", help="the batch size (default: as in the run's evaluations)"
    )
    options.add_device(parser)


def run(arguments: Namespace) -> int:
    overrides = [one for one in arguments.inputs if _OVERRIDE.match(one) and not os.path.lexists(one)]
    inputs = [one for one in arguments.inputs if one not in overrides]
    names_a_dataset = bool(arguments.split or overrides)
    if names_a_dataset and (inputs or arguments.text):
        raise UsageError("Give either files and texts, or --split and data.… overrides for a Dataset, but not both.")
    if not (names_a_dataset or inputs or arguments.text):
        raise UsageError("Name the files or folders to predict for, or give a --text or a --split.")
    with importing_quickly():
        from trainkit.workflows.predict import predict
        from trainkit.workflows.published import open_model

    sections = None if names_a_dataset else ["model"]
    trained = open_model(arguments.run, arguments.weights, arguments.trust, sections, arguments.base)
    given = {name: getattr(arguments, name) for name in _FLAGS}
    flags = {name: value for name, value in given.items() if value is not None and value is not False}
    flags |= options.decisions(arguments)
    flags |= {"tile": arguments.tile_size or True} if arguments.tile or arguments.tile_size else {}
    with trained.code.in_use():
        return predict(trained, inputs, arguments.output, arguments.device, flags, arguments.split, overrides)

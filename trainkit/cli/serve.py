"""`trainkit serve`."""

import os
from argparse import ArgumentParser, Namespace

from trainkit.cli import options
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, require_packages
from trainkit.foundations.lazy import importing_quickly

EXAMPLES = """\
trainkit serve runs/probe
curl -F file=@photo.jpg http://127.0.0.1:8000/predict
TRAINKIT_API_KEY=… trainkit serve runs/sft --host 0.0.0.0 --port 8080
"""
_KEY = "TRAINKIT_API_KEY"
_LIMITS = {
    "--max-body-mb": (20, "the largest request, in MB"),
    "--max-pixels": (40_000_000, "the most pixels in an image"),
    "--max-tokens": (8192, "the most tokens in a text, a chat or an answer"),
    "--max-queue": (64, "the most requests in progress at once"),
}


def add_arguments(parser: ArgumentParser) -> None:
    options.add_trained_model(parser)
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help=f"the address to listen on (default: 127.0.0.1); a public one needs a key in ${_KEY}",
    )
    parser.add_argument(
        "--port",
        type=int,
        default=8000,
        metavar="N",
        help="the port to listen on, or 0 for any free one (default: 8000)",
    )
    options.add_decisions(parser)
    parser.add_argument(
        "--batch-size", type=options.positive, metavar="N", help="the most requests in one forward pass"
    )
    options.add_device(parser)
    for flag, (default, what) in _LIMITS.items():
        parser.add_argument(
            flag, type=options.positive, default=default, metavar="N", help=f"{what} (default: {default})"
        )


def run(arguments: Namespace) -> None:
    require_packages("serve", {"fastapi": "fastapi", "uvicorn": "uvicorn", "python_multipart": "python-multipart"})
    from trainkit.workflows.serving.limits import Limits, is_loopback

    api_key = os.environ.get(_KEY) or None
    if api_key is None and not is_loopback(arguments.host):
        raise UsageError(f"On --host {arguments.host}, other machines could use the model. Set a key in {_KEY}.")
    with importing_quickly():
        from trainkit.workflows.predictor import Predictor
        from trainkit.workflows.published import open_model
        from trainkit.workflows.serving import server

    limits = Limits(arguments.max_body_mb * 10**6, arguments.max_pixels, arguments.max_tokens, arguments.max_queue)
    with server.listening(arguments.host, arguments.port) as listener:
        trained = open_model(arguments.run, arguments.weights, arguments.trust, ["model"], arguments.base)
        with trained.code.in_use():
            terminal.say(trained.describe())
            predictor = Predictor(trained, arguments.device, arguments.batch_size).adjusted(
                options.decisions(arguments)
            )
            name = str(trained.config.get("run", {}).get("name") or "model")
            server.serve(server.application(predictor, name, limits, api_key), listener)

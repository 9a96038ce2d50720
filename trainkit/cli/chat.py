"""`trainkit chat`."""

from argparse import ArgumentParser, Namespace

from trainkit.cli import options
from trainkit.foundations import terminal
from trainkit.foundations.lazy import importing_quickly

EXAMPLES = """\
trainkit chat runs/sft
trainkit chat HuggingFaceTB/SmolLM2-135M-Instruct --system 'Answer in French.' --temperature 0.7
"""


def add_arguments(parser: ArgumentParser) -> None:
    options.add_trained_model(parser)
    parser.add_argument("--system", metavar="TEXT", help="the system message (default: the one used in training)")
    parser.add_argument(
        "--max-tokens",
        type=options.positive,
        default=1024,
        metavar="N",
        help="the most tokens in an answer (default: 1024)",
    )
    parser.add_argument("--temperature", type=float, metavar="T", help="the sampling temperature; 0 is greedy decoding")
    parser.add_argument(
        "--top-k", type=options.positive, metavar="K", help="sample only from the K most probable tokens"
    )
    parser.add_argument("--seed", type=int, metavar="N", help="the random seed for sampling")
    options.add_device(parser)


def run(arguments: Namespace) -> None:
    with importing_quickly():
        from trainkit.workflows.chat import chat
        from trainkit.workflows.predictor import Predictor
        from trainkit.workflows.published import open_model

    with terminal.stdout_reserved():  # for the answers
        trained = open_model(arguments.run, arguments.weights, arguments.trust, ["model"], arguments.base)
        terminal.say(trained.describe())
        predictor = Predictor(trained, arguments.device)
    given = {name: getattr(arguments, name) for name in predictor.output.adjustable if predictor.is_chat}
    with trained.code.in_use():
        chat(predictor.adjusted({name: one for name, one in given.items() if one is not None}), arguments.system)

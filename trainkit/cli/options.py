"""Arguments that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

from trainkit.config.job import Job
from trainkit.foundations.paths import is_url, local_path


def path(text: str) -> Path:
    return local_path(text)


def path_or_url(text: str) -> str:
    return text if is_url(text) else str(local_path(text))


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be a whole number, at least 1, not {text!r}")
    return int(text)


def share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise ArgumentTypeError(f"must be from 0 to 1, not {text}")
    return float(text)


def add_overrides(parser: ArgumentParser, with_config_name: bool = True) -> None:
    forms = "config changes, as key=value, group=name, +key=value or ~key"
    forms += "; or the path of your data, from which the experiment is chosen" * with_config_name
    parser.add_argument("overrides", nargs="*", default=[], help=forms)
    parser.add_argument(
        "--config-dir", "-cd", metavar="DIR", help="a folder of your own config files, searched before trainkit's"
    )
    if with_config_name:
        parser.add_argument(
            "--config-name",
            "-cn",
            metavar="NAME",
            help="the main config file (default: conf/config.yaml, if it exists)",
        )


def add_trust(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--trust", action="store_true", help="allow a run that was not made on this machine to run its own code"
    )


def add_accept(parser: ArgumentParser) -> None:
    explanation = "continue a run with another optimizer (its state starts afresh), or with changed data"
    parser.add_argument("--accept", action="append", default=[], choices=["optimizer", "data"], help=explanation)


def add_trained_model(parser: ArgumentParser) -> None:
    parser.add_argument(
        "run", type=path_or_url, metavar="RUN", help="a run folder or a weights file, as a path or a URL"
    )
    parser.add_argument(
        "--weights",
        metavar="NAME",
        help="which weights to use: best, best_ema, final, final_ema or last (default: the best-scoring)",
    )
    parser.add_argument(
        "--base", metavar="MODEL", help="the folder or name of a LoRA run's base model, if it has moved"
    )
    add_trust(parser)


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps (default: auto)")


def add_decisions(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--threshold", type=share, metavar="P", help="keep only labels or boxes with at least this confidence"
    )
    parser.add_argument("--unknown", action="store_true", help="mark inputs that are unlike the training data")


def decisions(arguments: Namespace) -> dict[str, Any]:
    given = {"threshold": arguments.threshold, "unknown": arguments.unknown or None}
    return {name: value for name, value in given.items() if value is not None}


def job_from(arguments: Namespace, command: str) -> Job:
    from trainkit.config.from_path import application_and_overrides
    from trainkit.config.implied_data import with_implied_data
    from trainkit.config.overrides import normalise

    app, typed = application_and_overrides(arguments.overrides, arguments.config_dir, arguments.config_name, command)
    return app.job(with_implied_data(normalise(typed, multirun=False), app))

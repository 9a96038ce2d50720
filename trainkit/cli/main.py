"""The `trainkit` command."""

import argparse
import importlib
import sys
import textwrap
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from trainkit._version import __version__
from trainkit.cli.help import COMMANDS, overview
from trainkit.foundations import out_of_memory, process, streams, terminal
from trainkit.foundations.errors import UsageError, suggest
from trainkit.workflows.exits import exit_status_of
from trainkit.workflows.launch import prepare_process

_COMMANDS_WITH_RANKS = ("train", "resume", "eval", "doctor")
"""Under srun, each task runs any other command by itself."""
_IF_OUT_OF_MEMORY = {
    "predict": "Lower --batch-size, or choose another --device.",
    "export": "Export on a machine with more memory, or with a smaller --input-shape.",
}
"""The other commands take config keys."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")


def run() -> NoReturn:
    if not set(sys.argv[1:2]) & set(_COMMANDS_WITH_RANKS):
        process.decline_srun_rank()
    prepare_process()
    status = exit_status_of(lambda: dispatch(sys.argv[1:]))
    failure = streams.lost_output()
    if failure and not status and not _trains(sys.argv[1:]):
        terminal.complain(f"Could not write the output: {failure.strerror}.")
        status = 1
    sys.exit(status)


def _trains(arguments: Sequence[str]) -> bool:
    """A run's results are in its folder, while another command's may be what it prints."""
    only_prints = any(argument.partition("=")[0] in ("--cfg", "-c", "--info", "-i") for argument in arguments)
    return bool(arguments) and arguments[0] in ("train", "resume") and not only_prints


def dispatch(arguments: Sequence[str]) -> int | None:
    if "--version" in arguments:
        print(f"trainkit {__version__}")
        return 0
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        print(overview())
        return 0
    for flag in {"-sc", "--shell-completion"} & set(arguments):
        from trainkit.cli.completion import complete

        return complete(arguments[arguments.index(flag) + 1 :])
    name, *rest = arguments
    if name not in COMMANDS:
        if "=" in name or name.startswith("-"):
            raise UsageError(f"The command comes first: {terminal.command()} train {name} …")
        raise UsageError(f"There is no command {name!r}. {suggest(name, COMMANDS)}")
    command = importlib.import_module(f"trainkit.cli.{name.replace('-', '_')}")
    parser = parser_for(name, command)
    with out_of_memory.advising(_IF_OUT_OF_MEMORY.get(name)):
        return command.run(parser.parse_intermixed_args(rest))


def parser_for(name: str, command: ModuleType) -> argparse.ArgumentParser:
    parser = _Parser(
        prog=f"trainkit {name}",
        description=COMMANDS[name],
        epilog="examples:\n" + textwrap.indent(command.EXAMPLES, "  "),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    command.add_arguments(parser)
    return parser

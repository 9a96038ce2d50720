"""The `trainkit` command."""

import argparse
import importlib
import os
import sys
import textwrap
from collections.abc import Sequence
from typing import NoReturn

from trainkit._version import __version__
from trainkit.cli.help import COMMANDS, overview
from trainkit.foundations import terminal
from trainkit.foundations.errors import UsageError, suggest
from trainkit.workflows.exits import exit_status_of
from trainkit.workflows.launch import prepare_process


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")


def run() -> NoReturn:
    prepare_process()
    status = exit_status_of(lambda: dispatch(sys.argv[1:]))
    try:
        sys.stdout.flush()
    except BrokenPipeError:  # or Python would complain of it while exiting
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)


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
    parser = _Parser(
        prog=f"trainkit {name}",
        description=COMMANDS[name],
        epilog="examples:\n" + textwrap.indent(command.EXAMPLES, "  "),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    command.add_arguments(parser)
    return command.run(parser.parse_intermixed_args(rest))

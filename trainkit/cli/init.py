"""`trainkit init`."""

import shlex
import shutil
from argparse import ArgumentParser, Namespace
from pathlib import Path

from trainkit.cli import options
from trainkit.foundations import files, terminal
from trainkit.foundations.errors import UsageError, listing

EXAMPLES = "trainkit init my_project\n"
_PACKAGE = Path(__file__).parent.parent
# Inside the package once installed; among the examples in a checkout.
_STARTER = _PACKAGE / "starter" if (_PACKAGE / "starter").is_dir() else _PACKAGE.parent / "examples" / "starter"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=options.path, metavar="DIR", help="the project's folder; no existing file is replaced"
    )


def run(arguments: Namespace) -> None:
    folder = arguments.folder
    names = [path.relative_to(_STARTER) for path in sorted(_STARTER.rglob("*")) if path.suffix in (".py", ".yaml")]
    if taken := [name for name in names if (folder / name).exists()]:
        raise UsageError(f"{folder} already has {listing(taken)}. Name another folder.")
    files.check_writable(folder, "DIR")
    for name in names:
        with files.atomic_path(folder / name) as temporary:
            shutil.copyfile(_STARTER / name, temporary)
    terminal.say(f"Wrote {listing(names)} to {folder}. To train it:", "bold")
    terminal.say(f"  cd {shlex.quote(str(folder))}\n  {terminal.command()} train")

"""`trainkit sample`."""

import shlex
from argparse import ArgumentParser, Namespace

from trainkit.cli import options
from trainkit.foundations import files, registry, terminal
from trainkit.foundations.catalog import SAMPLE_DATA
from trainkit.foundations.errors import UsageError, suggest

EXAMPLES = """\
trainkit sample probe photos
trainkit sample sft chats
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK", help=f"the experiment that the data is for: {', '.join(SAMPLE_DATA)}")
    parser.add_argument("folder", type=options.path, metavar="DIR", help="a new or empty folder")


def run(arguments: Namespace) -> None:
    task, folder = arguments.task, arguments.folder
    if task not in SAMPLE_DATA:
        raise UsageError(f"There is no sample data for {task!r}. {suggest(task, SAMPLE_DATA)}")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} already holds something, which the sample would mix with. Name a new folder.")
    files.check_writable(folder, "DIR")
    folder.mkdir(parents=True, exist_ok=True)
    registry.resolve("data", SAMPLE_DATA[task], "TASK")(folder)
    count = sum(path.is_file() for path in folder.rglob("*"))
    terminal.say(f"Wrote {count} file(s) to {folder}. To train on them:", "bold")
    terminal.say(f"  {terminal.command()} train experiment={task} {shlex.quote(f'data.root={folder}')}")

"""`trainkit report`."""

from argparse import ArgumentParser, Namespace

from trainkit.cli import options
from trainkit.foundations import row_files, terminal
from trainkit.foundations.output_files import default_output
from trainkit.runs.folder import RunFolder
from trainkit.runs.ranking import Ranking
from trainkit.runs.sweep_folder import SweepFolder
from trainkit.workflows.report.run_page import write_report
from trainkit.workflows.report.sweep_page import write_comparison

EXAMPLES = """\
trainkit report runs/finetune
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=options.path, metavar="RUN", help="the folder of a run or a sweep, finished or not")
    parser.add_argument(
        "--output",
        "-o",
        type=options.path,
        metavar="FILE",
        help="where to write the report (default: report.html in that folder)",
    )


def run(arguments: Namespace) -> None:
    folder = None if SweepFolder(arguments.run).is_sweep() else RunFolder.existing(arguments.run)
    output = arguments.output or default_output(arguments.run / "report.html")
    row_files.check_destination(output, "--output", (".html",))
    write_report(folder, output) if folder else write_comparison(Ranking([arguments.run.absolute()]), output.absolute())
    terminal.say(f"Wrote {output}")

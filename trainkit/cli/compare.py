"""`trainkit compare`."""

from argparse import ArgumentParser, Namespace

from trainkit.cli import options
from trainkit.foundations import files, process, row_files, terminal
from trainkit.foundations.errors import UsageError
from trainkit.foundations.lazy import importing_quickly
from trainkit.runs.mirror import places
from trainkit.runs.mirror.downloads import results_at
from trainkit.runs.ranking import Ranking
from trainkit.workflows.compare import show
from trainkit.workflows.report.sweep_page import write_comparison

EXAMPLES = """\
trainkit compare runs/
trainkit compare runs/a runs/b --metric test/accuracy --output comparison.html
trainkit compare runs/old runs/new --on ~/photos --output changes.csv
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folders", nargs="+", metavar="DIR", help="runs, sweeps, or folders that hold them, as paths or URLs"
    )
    parser.add_argument("--metric", help="the metric to rank by (default: the runs' monitored metric)")
    parser.add_argument("--mode", choices=["min", "max"], help="whether lower or higher is better")
    parser.add_argument(
        "--top", type=options.positive, default=30, metavar="N", help="how many rows to show (default: 30)"
    )
    parser.add_argument(
        "--output", "-o", type=options.path, metavar="FILE", help="also write a .csv table or an .html page"
    )
    parser.add_argument(
        "--on",
        nargs="+",
        metavar=("DATA", "OVERRIDE"),
        help="score two runs on this data, using only samples that neither was trained on",
    )
    parser.add_argument(
        "--split", choices=["val", "test"], help="the split that --on scores (default: val, or test if there is no val)"
    )
    parser.add_argument(
        "--trust", action="store_true", help="with --on, allow runs from elsewhere to run their own code"
    )
    parser.add_argument("--json", action="store_true", help="print the runs as a JSON list, best first")


def run(arguments: Namespace) -> None:
    if arguments.on:
        _compare_on(arguments)
        return
    if arguments.split or arguments.trust:
        raise UsageError("--split and --trust are for --on. To rank by the test split, give --metric test/NAME.")
    folders = list(map(results_at, arguments.folders))
    for folder in folders:
        if not folder.is_dir():
            raise UsageError(f"There is no folder {folder}.")
    if output := arguments.output:
        row_files.check_destination(output, "--output", (".csv", ".html"))
    ranking = Ranking([folder.resolve() for folder in folders], arguments.metric, arguments.mode)
    if output:
        write_comparison(ranking, output) if output.suffix.lower() == ".html" else row_files.write_rows(
            output, ranking.records()
        )
    if not arguments.json:
        show(ranking, arguments.top)
        return
    objects = [
        {
            "dir": places.url_of(run.path) or str(run.path),
            "status": run.status,
            "metric": ranking.monitor.metric,
            "value": run.value,
            "scored_on": ranking.setting_of(run).cohort + 1,
            "seconds": run.seconds,
            "settings": {key: run.settings.get(key) for key in ranking.keys},
            "metrics": run.summary.get("metrics", {}),
        }
        for run in ranking.runs
    ]
    print("[\n" + ",\n".join(map(files.to_json, objects)) + "\n]")


def _compare_on(arguments: Namespace) -> None:
    if len(arguments.folders) != 2 or arguments.metric or arguments.mode or process.is_launched():
        raise UsageError("--on compares two runs by their task's main metric, in one process: compare A B --on DATA.")
    if arguments.output:
        row_files.check_destination(arguments.output, "--output")
    with importing_quickly():
        from trainkit.workflows.paired import compare_on

    with terminal.stdout_reserved(arguments.json):
        figures = compare_on(arguments.folders, arguments.on, arguments.split, arguments.trust, arguments.output)
    if arguments.json:
        print(files.to_json(figures, indent=2))

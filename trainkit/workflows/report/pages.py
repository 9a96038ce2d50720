import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from trainkit.foundations import output_files, terminal
from trainkit.foundations.paths import without_folders
from trainkit.runs.folder import RunFolder
from trainkit.runs.journal import read_rows
from trainkit.workflows.report import charts
from trainkit.workflows.report.charts import Point


@functools.cache
def template(name: str) -> Any:
    import jinja2

    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "number": terminal.number,
        "duration": terminal.duration,
        "without_folders": without_folders,
    }
    environment.globals["plot"] = charts
    return environment.get_template(name)


def write_page(path: Path, layout: str, **values: Any) -> Path:
    output_files.write_text(path, template(layout).render(values))
    return path


def curves(folder: RunFolder, names: Iterable[str] | None = None) -> dict[str, list[Point]]:
    """(step, value) for each logged name."""
    found: dict[str, list[Point]] = {}
    for row in read_rows(folder.metrics_file):
        for name in names or row:
            if isinstance(row.get(name), int | float):
                found.setdefault(name, []).append((row["step"], row[name]))
    return found

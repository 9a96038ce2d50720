"""From a job to the table of findings and their page."""

import copy
import dataclasses
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trainkit.assembly.blueprint import Blueprint
from trainkit.assembly.extraction import Extractor, inventory_of
from trainkit.config.job import Job
from trainkit.data.features.pool import Pool
from trainkit.engine.settings import Settings
from trainkit.foundations import env_vars, output_files, process, registry, row_files, terminal
from trainkit.foundations.catalog import SUBJECTS
from trainkit.foundations.errors import UsageError
from trainkit.metrics.sections import as_data_url
from trainkit.workflows import code_of_job
from trainkit.workflows.audit.findings import Auditor, Finding
from trainkit.workflows.audit.subjects import Subject
from trainkit.workflows.report import pages
from trainkit.workflows.saved_rows import with_cells

_COLUMNS = ("path", "issue", "score", "split", "label", "suggested_label", "duplicate_of", "note")
_TITLES = {"label": "Probably wrong labels", "duplicate": "Near-duplicates", "outlier": "Outliers"}
_MOST_ON_THE_PAGE = 300
_MOST_IN_THE_TERMINAL = 10
_FEWEST_SAMPLES = 4

Row = Mapping[str, Any]


def audit(job: Job, output: Path, groups: Path | None = None) -> None:
    if process.world_size() > 1:
        raise UsageError("This command works on one process. Run it without torchrun.")
    _refuse_to_replace(output, env_vars.filled(job.config["data"].get("exclude")))
    if groups:
        row_files.check_destination(groups, "--groups", (".csv",))
    config = copy.deepcopy(job.config)
    if "keep_copies" in config["data"]:  # they are among what it looks for
        config["data"]["keep_copies"] = True
    with code_of_job.in_use(job):
        subject, auditor = _examined(config)
    findings = auditor.findings()
    rows = [_row(finding, subject, auditor) for finding in findings]
    if rows:
        cells = subject.pool.read(np.array([finding.row for finding in findings]), lambda split, own: split.cells(own))
        row_files.write_rows(output, with_cells(rows, cells, may_repeat={name for row in rows for name in row}))
    else:
        output_files.write_text(output, ",".join(_COLUMNS) + "\r\n")
    page = _write_page(output_files.default_output(output.with_suffix(".html")), output, subject, findings, rows)
    _summarise(subject, rows, output, page)
    if groups:
        _write_groups(groups, findings, subject.pool.names)


def _write_groups(path: Path, findings: Sequence[Finding], names: Sequence[str]) -> None:
    originals = {row: one.original for one in findings if one.original is not None for row in (one.original, one.row)}
    if not originals:
        terminal.say(f"There are no near-duplicates, so {path} is not written.")
        return
    row_files.write_rows(path, ({"path": names[row], "group": names[first]} for row, first in originals.items()))
    terminal.say(f"To keep near-duplicates in one split instead, add data.group_file={shlex.quote(str(path))}")


def _examined(config: Mapping[str, Any]) -> tuple[Subject, Auditor]:
    blueprint = Blueprint(config)
    data = blueprint.data()
    for split in data.splits().values():
        inventory_of(split)
    pool = Pool({name: getattr(data, name).unaugmented() for name in data.splits()})
    if len(pool) < _FEWEST_SAMPLES:
        raise UsageError(f"There are {len(pool)} samples, and an audit compares at least {_FEWEST_SAMPLES}.")
    if not (config.get("init_from") or any(map(config["model"].get, ("pretrained", "weights")))):
        terminal.warn("The model is untrained, so its features say little. Add experiment=probe, or init_from=RUN.")
    elif config.get("init_from"):
        terminal.warn("If init_from was trained on these samples, it has learned their wrong labels, and hides them.")
    # The head never runs, but a model is not built without one.
    has_targets = data.info.classes or data.info.target_names
    model = blueprint.starting_model(data.info if has_targets else dataclasses.replace(data.info, classes=["0", "1"]))
    kind = SUBJECTS[registry.target_of("input", type(data.input))]
    subject = registry.resolve("", kind, "The audit")(pool, data)
    features = subject.features(Extractor(model, Settings(**blueprint.settings), env_vars.filled(config["data"])))
    contents = pool.joined(lambda _, split: inventory_of(split).contents)
    targets = pool.joined(lambda _, split: inventory_of(split).targets)
    return subject, Auditor(
        subject, features, contents, torch.from_numpy(targets.astype(np.int64) if targets.ndim == 1 else targets)
    )


def _refuse_to_replace(output: Path, excluded: str | None) -> None:
    if excluded and output.exists() and Path(excluded).exists() and output.samefile(excluded):
        raise UsageError(f"--output: {output} is this command's data.exclude. Name another file.")
    row_files.check_destination(output, "--output", (".csv",))


def _row(finding: Finding, subject: Subject, auditor: Auditor) -> Row:
    pool = subject.pool
    original = "" if finding.original is None else pool.names[finding.original]
    cells = pool.names[finding.row], finding.issue, round(finding.score, 4), str(pool.sides[finding.row])
    row = dict(
        zip(_COLUMNS, (*cells, auditor.label_of(finding.row), finding.suggested, original, finding.note), strict=True)
    )
    text = subject.text(finding.row)
    return row if text is None else row | {"text": text}


def _write_page(path: Path, table: Path, subject: Subject, findings: Sequence[Finding], rows: Sequence[Row]) -> Path:
    sections = []
    for issue, title in _TITLES.items():
        lines = [line for line, finding in enumerate(findings) if finding.issue == issue]
        cards = [
            {**rows[line], "line": line + 2, **_exhibits(findings[line], subject)} for line in lines[:_MOST_ON_THE_PAGE]
        ]
        sections.append({"id": issue, "title": title, "count": len(lines), "cards": cards})
    counted = f"{len(subject.pool):,} {subject.noun}s"
    return pages.write_page(path, "audit.html", name="Audit", counted=counted, table=table.name, sections=sections)


def _exhibits(finding: Finding, subject: Subject) -> dict[str, list[str]]:
    shown = [row for row in (finding.row, finding.original) if row is not None]
    return {
        "pictures": [as_data_url(picture) for picture in map(subject.picture, shown) if picture is not None],
        "texts": [text for text in map(subject.text, shown) if text is not None],
    }


def _summarise(subject: Subject, rows: Sequence[Row], output: Path, page: Path) -> None:
    counts = Counter(row["issue"] for row in rows)
    terminal.say(f"\nOf {len(subject.pool):,} {subject.noun}s:", "bold")
    terminal.say(terminal.table((title, f"{counts[issue]:,}") for issue, title in _TITLES.items()))
    if rows:
        worst = [
            (row["path"], row["issue"], row["note"], f"{row['score']:.2f}") for row in rows[:_MOST_IN_THE_TERMINAL]
        ]
        terminal.say()
        terminal.say(terminal.table(worst, ["worst first", "issue", "why", "score"], left=3))
    terminal.say(f"\nWrote {output} and {page}.")
    if rows:
        terminal.say(
            f"Delete the rows that are fine. To train without the rest, add data.exclude={shlex.quote(str(output))}"
        )

"""Runs checks within a time limit, and keeps and prints what they find."""

import dataclasses
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from trainkit.foundations import files, process, terminal
from trainkit.foundations.errors import PeerFailed, TrainkitError, UsageError
from trainkit.workflows.doctor.findings import Check, Finding, Patient

_MOST_SECONDS_FOR_A_CHECK = 60
_LET_RANK_0_SPEAK_SECONDS = 3
_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red"}


class Chart:
    """The findings so far. Rank 0 shows them, or else the rank that fails where the others cannot go on."""

    def __init__(self, as_json: bool, is_quiet: bool = False) -> None:
        self.rows: list[tuple[str, Finding]] = []
        self._as_json = as_json
        self._is_quiet = is_quiet
        self._stdout = sys.stdout  # the checks redirect it
        self._started = time.monotonic()

    @property
    def is_ok(self) -> bool:
        return all(finding.status != "failed" for _, finding in self.rows)

    def run(self, checks: Sequence[Check], patient: Patient) -> None:
        for check in checks:
            with self.guarding(check.name, check.advice):
                self.add(check.name, _worst(patient.group.gather(self._finding(check, patient))))
            if check.is_vital and self.rows[-1][1].status == "failed":
                return

    def add(self, name: str, finding: Finding) -> None:
        self.rows.append((name, finding))
        if not self._as_json and not self._is_quiet:
            terminal.say(_line(name, finding))

    def close(self) -> int:
        seconds = time.monotonic() - self._started
        if self._as_json and process.rank() == 0:
            self._print_json()
        elif not self._as_json:
            verdict = "This machine can be trusted with a run" if self.is_ok else "Mend what has failed before a run"
            terminal.say(f"\n{verdict}. The checks took {terminal.duration(seconds)}.", "bold")
        return 0 if self.is_ok else 1

    @contextmanager
    def guarding(self, name: str, advice: str) -> Iterator[None]:
        """End the process with a report if the block raises or takes too long."""
        finding = Finding(f"no end after {_MOST_SECONDS_FOR_A_CHECK} s", status="failed", advice=advice)
        timer = threading.Timer(_MOST_SECONDS_FOR_A_CHECK, self._give_up, [name, finding])
        timer.daemon = True
        timer.start()
        try:
            yield
        except (PeerFailed, UsageError):
            raise
        except Exception as error:
            self._give_up(name, _failure(error, advice))
        finally:
            timer.cancel()

    def _finding(self, check: Check, patient: Patient) -> Finding:
        try:
            return check.examine(patient)
        except PeerFailed:
            raise
        except Exception as error:
            finding = _failure(error, check.advice)
            if check.is_collective and patient.group.size > 1 and not isinstance(error, UsageError):
                self._give_up(check.name, finding)  # the others are in some other collective
            return finding

    def _give_up(self, name: str, finding: Finding) -> None:
        if process.rank() != 0:
            time.sleep(_LET_RANK_0_SPEAK_SECONDS)  # if it has met the same, its launcher ends this rank meanwhile
        self.rows.append((name, finding))
        if self._as_json:
            self._print_json()
        else:
            terminal.complain(f"On rank {process.rank()}, {name}: {finding.summary}\n{finding.advice}")
        os._exit(1)

    def _print_json(self) -> None:
        checks = [{"name": name, **dataclasses.asdict(finding)} for name, finding in self.rows]
        report: dict[str, Any] = {"ok": self.is_ok, "seconds": round(time.monotonic() - self._started, 1)}
        print(files.to_json(report | {"checks": checks}, indent=2), file=self._stdout, flush=True)


def _failure(error: Exception, advice: str) -> Finding:
    cause = str(error) if isinstance(error, TrainkitError) else f"{type(error).__name__}: {error}"
    return Finding(" ".join(cause.split())[:400], status="failed", advice=advice)


def _worst(findings: Sequence[Finding]) -> Finding:
    """Of the ranks'. It names its rank, unless all have the same status."""
    severities = [list(_STYLES).index(finding.status) for finding in findings]
    rank = severities.index(max(severities))
    if len(set(severities)) == 1:
        return findings[rank]
    return dataclasses.replace(findings[rank], summary=f"rank {rank}: {findings[rank].summary}")


def _line(name: str, finding: Finding) -> Any:
    line = terminal.text(f"{finding.status:<8}", _STYLES[finding.status])
    line.append(terminal.text(f"{name:<23}", "bold not dim default"))
    line.append(terminal.text(finding.summary, "not bold default"))
    return line.append(terminal.text(f"\n{'':<31}{finding.advice}", "not bold yellow")) if finding.advice else line

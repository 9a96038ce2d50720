import csv
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from trainkit.foundations import files, row_files, seeds, terminal
from trainkit.foundations.intervals import Interval
from trainkit.runs.folder import RunFolder


def test_seeds_never_change():
    assert seeds.derive(0) == 0xE220A8397B1DCDAF  # SplitMix64's published first output
    assert seeds.spread(0, np.arange(2)).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_draws_are_uniform_and_independent():
    each = seeds.spread(seeds.derive(1, 2), np.arange(20_000))
    draws = np.vstack([seeds.uniform(each, use, 2) for use in (1, 2)])
    assert all(stats.kstest(row, "uniform").pvalue > 0.001 for row in draws)
    assert np.abs(np.corrcoef(draws) - np.eye(4)).max() < 0.03


@pytest.mark.parametrize(
    ("text", "steps"), [("2epochs", 20), ("1 epoch", 10), ("0.25epochs", 2), ("7steps", 7), ("0steps", 0)]
)
def test_intervals(text, steps):
    assert Interval.parse(text).steps(10) == steps
    assert Interval.parse("1.5min") == Interval.parse("90s")


def test_a_failed_write_leaves_the_old_file_and_nothing_else():
    files.write_text(Path("file"), "old")
    with pytest.raises(KeyboardInterrupt), files.atomic_path(Path("file")) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("file", "old")]


def test_runs_started_together_get_different_folders():
    with ProcessPoolExecutor(4) as pool:
        names = [folder.path.name for folder in pool.map(RunFolder.numbered, [Path("runs/a").absolute()] * 40)]
    assert sorted(names) == sorted(["a", *(f"a-{number}" for number in range(2, 41))])


def test_text_stays_text(capsys):
    terminal.say(terminal.table([["[red]x", "\x1b[2J:smile:"]]))
    assert capsys.readouterr().out.split() == ["[red]x", "\\x1b[2J:smile:"]
    row_files.write_rows(Path("a.csv"), [{"label": label} for label in ("=1+1", "@x", "-1", "-a", "007")])
    assert [row["label"] for row in csv.DictReader(Path("a.csv").read_text().splitlines())] == [
        "'=1+1",
        "'@x",
        "-1",
        "'-a",
        "007",
    ]

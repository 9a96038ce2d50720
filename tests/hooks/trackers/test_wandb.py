import os
import signal
from pathlib import Path

import pytest

from tests.hooks.trackers.services import logged, offline_records, values_of
from tests.support import TRAINKIT, Process, train
from trainkit.runs.sweep_folder import SweepFolder

pytestmark = pytest.mark.timeout(240)

SMALL = ["model=mlp", "trainer.steps=12", "log.every=1steps", "eval.every=4steps", "checkpoint.every=4steps"]
TRACKED = [*SMALL, "+hooks=wandb", "hooks.wandb.wait=2min"]


def has_sent_pictures():
    return any(Path("run").glob("tracking/wandb/*/files/media"))


def test_a_killed_run_ends_as_one_offline_run_that_equals_the_log():
    Path("pause-6").touch()
    pause = "+hooks.pause._target_=tests.hooks.trackers.parts.Pause"
    first = Process(*TRAINKIT, "train", *TRACKED, pause, "run.dir=run")
    first.until(lambda: Path("pause-6").read_text() and has_sent_pictures())
    os.kill(first.pid, signal.SIGKILL)
    first.ends_with(-signal.SIGKILL)
    (before,) = Path("run/tracking/wandb").glob("offline-run-*")

    # This time W&B's own process dies, and the run goes on.
    Path("pause-6").write_text("")
    second = Process(*TRAINKIT, "resume", "run", "--trust", "optimizer.lr=0.01", "hooks.wandb.weights=true")
    second.until(lambda: Path("pause-6").read_text() and not before.exists() and has_sent_pictures())
    (core,) = [member for member in second.family() if member.name() == "wandb-core"]
    core.kill()
    Path("pause-6").unlink()
    assert "is behind" not in second.ends_with(0).output

    records = offline_records("run")
    assert before.name.endswith(records["run"][0].run_id)
    history = [values_of(row.item) for row in records["history"]]
    assert [row["_step"] for row in history] == list(range(1, 13))
    for name, points in logged("run").items():
        name = name.replace("lr.", "lr/")
        assert [(row["_step"], row[name]) for row in history if name in row] == points
    assert [row["_step"] for row in history if any(name.startswith("val/predictions") for name in row)] == [4, 8, 12]
    config = values_of(item for record in records["config"] for item in record.update)
    assert config["optimizer"]["lr"] == 0.01
    assert [entry.path for one in records["artifact"] for entry in one.manifest.contents] == ["best.pt"]
    assert records["exit"][0].exit_code == 0

    assert not any(path.is_symlink() for path in Path("run").rglob("*"))


def test_a_sweeps_trials_share_a_group():
    with SweepFolder(Path("sweep")).open():
        for seed in 0, 1:
            train(*TRACKED, f"seed={seed}", f"run.dir=sweep/00{seed}_seed-{seed}")
    one, other = (offline_records(trial)["run"][0] for trial in sorted(Path("sweep").glob("00*")))
    assert one.run_group == other.run_group and one.run_group.startswith("sweep-")
    assert (one.display_name, other.display_name) == ("000_seed-0", "001_seed-1")
    assert one.run_id != other.run_id

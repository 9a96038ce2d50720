"""Run it with `pytest`. A model that cannot learn one batch by heart has a bug."""

from pathlib import Path

import trainkit


def test_it_learns_one_batch_by_heart(tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parent)
    overrides = ["trainer.overfit_batches=1", "data.batch_size=8", "trainer.steps=200", "eval.every=100steps"]
    summary = trainkit.train([*overrides, "checkpoint.every=null", f"run.dir={tmp_path / 'run'}"])
    assert summary["metrics"]["val/mae"] < 0.02

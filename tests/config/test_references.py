"""On resume, a value that came from a plain reference follows its source."""

import pytest

from tests.support import cli, rows, summary, train
from trainkit import UsageError
from trainkit.config.reference_record import expressions_in
from trainkit.runs.folder import REFERENCES_RECORD, RunFolder

COSINE = ["model=mlp", "trainer.steps=2", "~hooks.tensorboard", "schedule=custom"]
COSINE += ["schedule._target_=torch.optim.lr_scheduler.CosineAnnealingLR"]


def period_after(run, *overrides):
    cli("resume", run, *overrides)
    return summary(run)["config"]["schedule"]["T_max"]


def test_it_follows_until_it_is_set():
    run = train(*COSINE, "+schedule.T_max=${trainer.steps}")
    (run / ".hydra/references.yaml").unlink()  # as in format 1
    assert period_after(run, "trainer.steps=4") == 4
    assert period_after(run, "trainer.steps=20") == 20
    assert rows(run)[-1]["lr"] < 0.001
    assert period_after(run, "trainer.steps=21", "schedule.T_max=21") == 21
    assert period_after(run, "trainer.steps=22") == 21
    assert period_after(run, "trainer.steps=23", "schedule.T_max=${..trainer.steps}") == 23
    assert period_after(run, "trainer.steps=24") == 24
    with pytest.raises(UsageError, match=r"schedule\.T_max .* trainer\.steps is now unset"):
        cli("resume", run, "trainer.epochs=2")


def test_resolvers_are_not_run_again(monkeypatch):
    monkeypatch.setenv("PERIOD", "7")
    run = train(*COSINE, "+schedule.T_max=${oc.decode:${oc.env:PERIOD}}", "run.name=steps-${trainer.steps}")
    monkeypatch.setenv("PERIOD", "8")
    assert period_after(run, "trainer.steps=3") == 7


def test_a_resolver_whose_source_changes_is_named():
    run = train(*COSINE, "+schedule.T_max=${oc.select:trainer.steps,5}")
    with pytest.raises(UsageError, match=r"add schedule\.T_max="):
        cli("resume", run, "trainer.steps=3")
    assert period_after(run, "trainer.steps=3", "schedule.T_max=3") == 3


def test_a_record_cannot_change_the_stored_values():
    run = train(*COSINE, "+schedule.T_max=9")
    (run / ".hydra/references.yaml").write_text("schedule.T_max: ${trainer.steps}\nimports: ${eval.save}")
    assert period_after(run, "trainer.steps=3") == 9


def test_a_record_that_is_cut_anywhere_is_named_and_recovered(capsys):
    run = train(*COSINE, "+schedule.T_max=${trainer.steps}", "eval.every=${trainer.steps}steps")
    records = RunFolder(run).records()
    whole = expressions_in(records, run)
    text = records[REFERENCES_RECORD]
    assert whole["schedule.T_max"] == "${trainer.steps}" and "damaged" not in capsys.readouterr().out
    for end in range(len(text)):
        assert expressions_in(records | {REFERENCES_RECORD: text[:end]}, run / str(end)) == whole
        assert "references.yaml is" in capsys.readouterr().out
    (run / REFERENCES_RECORD).write_text(text[:-12])
    assert period_after(run, "trainer.steps=4") == 4
    assert "references.yaml is damaged" in capsys.readouterr().out
    assert (run / REFERENCES_RECORD).read_text() == text

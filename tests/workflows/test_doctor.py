import json
import os
from pathlib import Path

import pytest
import torch

from tests.support import Process, cli, command, torchrun
from trainkit import UsageError
from trainkit.engine import passes
from trainkit.foundations.group import Group
from trainkit.workflows.doctor import training
from trainkit.workflows.doctor.findings import Patient

SABOTAGED = """
import os, sys
from trainkit.cli.main import run
from trainkit.engine import parallel

if os.environ["RANK"] == "1":  # a rank that sends too much of its gradient
    honest = parallel._Step.forward
    parallel._Step.forward = lambda *arguments: honest(*arguments) * 1.5
sys.argv[1:] = ["doctor", "--json"]
run()
"""


def statuses(process):
    return {check["name"]: check["status"] for check in json.loads(process.stdout)["checks"]}


def test_a_healthy_machine_passes_every_check_and_keeps_no_file():
    process = command("doctor", "--json")
    assert json.loads(process.stdout)["ok"] is True
    assert {"resume", "all-reduce", "all ranks against one", "resume on all ranks"} <= statuses(process).keys()
    assert sorted(Path().iterdir()) == sorted(Path(file.name) for file in process.files)


def test_a_rank_with_wrong_gradients_fails_under_torchrun():
    Path("sabotaged.py").write_text(SABOTAGED)
    process = Process(*torchrun(2), "sabotaged.py").ends_with(1)
    assert json.loads(process.stdout)["ok"] is False
    assert [name for name, status in statuses(process).items() if status == "failed"] == ["all ranks against one"]


def test_ranks_that_cannot_meet_give_advice():
    process = Process(*torchrun(2), "-m", "trainkit", "doctor", "--json", env={"GLOO_SOCKET_IFNAME": "absent"})
    report, _ = json.JSONDecoder().raw_decode(process.ends_with(1).stdout)
    assert not report["ok"] and "GLOO_SOCKET_IFNAME" in report["checks"][0]["advice"]


def test_a_failure_says_what_to_do(capsys):
    Path("file").touch()
    assert cli("doctor", "run.root=file/runs", "trainer.processes=1") == 1
    assert f"cannot write to {Path.cwd() / 'file'}" in (output := capsys.readouterr().out)
    assert "Give a run.root that can be written." in output
    with pytest.raises(UsageError, match="would have no effect"):
        cli("doctor", "model=mlp")


def test_a_resume_that_is_not_exact_is_noticed(monkeypatch):
    monkeypatch.setattr(passes, "seed_globals", lambda *_: torch.manual_seed(int.from_bytes(os.urandom(4), "big")))
    finding = training.resume(Patient("cpu", Path.cwd(), Group()))
    assert finding.status == "failed"
    assert "differ after a resume" in finding.summary

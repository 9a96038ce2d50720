import json
import posixpath
import re
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import cli, train
from trainkit import UsageError
from trainkit.foundations.credentials import redacted
from trainkit.hooks.trackers.backlog import Backlog
from trainkit.hooks.trackers.identity import Identity
from trainkit.hooks.trackers.names import SafeNames
from trainkit.runs.folder import RunFolder


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("+hooks=mlflow hooks.mlflow.tracking_uri=http://ann:hunter2@127.0.0.1:1", "MLFLOW_TRACKING_URI"),
        ("-m seed=0,1 +hooks=mlflow hooks.mlflow.tracking_uri=mysql://ann:hunter2@127.0.0.1:1/x", "password"),
        ("+hooks=mlflow hooks.mlflow.tracking_uri=127.0.0.1:1", "as in http://127.0.0.1:1"),
        ("+hooks=mlflow hooks.mlflow.weights=true ~hooks.best", r"need \+hooks=best"),
        ("+hooks=mlflow +hooks.second._target_=mlflow", "Keep one"),
        ("+hooks=wandb hooks.wandb.project=team/name", "takes no /"),
        ("+hooks=wandb hooks.wandb.wait=3steps", "written like 90s"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(overrides, message):
    with pytest.raises(UsageError, match=message) as refusal:
        cli("train", "model=mlp", *overrides.split())
    assert "hunter2" not in str(refusal.value)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(("hook", "package"), [("mlflow", "mlflow-skinny"), ("wandb", "wandb")])
def test_a_missing_package_is_named(hook, package, monkeypatch):
    monkeypatch.setitem(sys.modules, hook, None)
    with pytest.raises(UsageError, match=f"hooks.{hook} needs more packages: pip install {package}$"):
        train("model=mlp", f"+hooks={hook}")


def test_credentials_are_taken_out_of_a_config():
    harmless = {"pad_token": "<pad>", "urls": ["http://host:80/a@b", "postgresql://ann@host/db"], "token": None}
    secret = {"api_key": "x", "hf_token": "x", "urls": ["s3://id:a/b@c@host/k", "https://x@host/?a=1&token=x"]}
    hidden = {"api_key": "***", "hf_token": "***", "urls": ["s3://id:***@host/k", "https://***@host/?a=1&token=***"]}
    assert redacted({"model": harmless, "data": secret}) == {"model": harmless, "data": hidden}


@given(st.lists(st.text("a./_(é2", max_size=5), unique=True, max_size=12))
def test_names_become_distinct_paths_of_which_none_is_anothers_folder(names):
    safe = list(map(SafeNames(), names))
    assert len(set(safe)) == len(names)
    for name in safe:
        assert re.fullmatch(r"[\w./]+", name) and posixpath.normpath(name) == name and name[0] not in "./"
        assert not any(other.startswith(f"{name}/") for other in safe)


def test_a_key_follows_a_move_but_not_a_copy_or_a_new_run():
    def key(name):
        return Identity.of(Path(name), "mlflow").key

    first = key("a")
    shutil.copytree("a", "copy")
    assert key("copy") != first
    Path("a").rename("b")
    assert key("a") != first
    Path("link").symlink_to("b")
    assert key("b") == key("link") == first


def test_a_mark_is_confirmed_by_the_same_results_whatever_their_timings():
    def read(rows, mark=None):
        Path("metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        backlog = Backlog(RunFolder(Path()), with_pictures=False)
        backlog.expect(mark)
        backlog.read_through(9)
        return backlog

    first = {"step": 1, "loss": None}
    mark = read([first, {"step": 2, "loss": 0.5, "time/step": 1}]).mark
    assert read([first, {"step": 2, "loss": 0.5, "time/step": 2, "test/loss": 1}], mark).is_confirmed
    behind = read([first], mark)
    assert not behind.is_confirmed and not behind.has_diverged
    assert read([first, {"step": 2, "loss": 0.6}], mark).has_diverged

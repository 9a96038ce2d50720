import os
import uuid

import pytest

from tests.hooks.trackers.services import Gate, Server


@pytest.fixture(scope="module", autouse=True)
def nothing_leaves_the_machine(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
            patch.delenv(name)
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("MLFLOW_MODEL_CATALOG_URI", "")
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        for name in "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR":
            patch.setenv(name, str(tmp_path_factory.mktemp("wandb")))
        yield


@pytest.fixture(scope="module")
def server(tmp_path_factory, nothing_leaves_the_machine):
    server = Server(tmp_path_factory.mktemp("mlflow"))
    yield server
    server.process.kill()


@pytest.fixture
def gate(server):
    gate = Gate(server)
    yield gate
    gate.close()


@pytest.fixture
def experiment(monkeypatch):
    name = uuid.uuid4().hex
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", name)
    return name

import os

os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side, and compare results bit for bit
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["XDG_STATE_HOME"] = os.devnull  # so runs count as someone else's, unless a test has the `own_runs` fixture

import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.s3 import WEED, S3Server, forget_other_stores

for name in [name for name in os.environ if name.startswith("SLURM_")]:
    del os.environ[name]  # the tests may run in a job themselves
forget_other_stores()

LONGEST = ("clusters", "devices", "hangs", "mirror", "hooks/trackers", "engine")
# What `scripts/test --quick` runs, less the tests that start processes. All others are marked slow.
CORE = (
    "assembly",
    "cli",
    "compatibility/test_public_surface",
    "config/test_config",
    "config/test_references",
    "config/test_shipped_choices",
    "data/test_batches",
    "data/test_folder",
    "data/test_manifest",
    "data/test_masks",
    "data/test_sampler",
    "data/test_stable_split",
    "data/test_storages",
    "detection/test_scores",
    "docs/test_reference",
    "engine/test_modes",
    "engine/test_non_finite",
    "engine/test_resume",
    "engine/test_trainer",
    "engine/test_trials",
    "engine/test_updates",
    "engine/test_whole_batch",
    "foundations",
    "hooks/test_hooks",
    "metrics",
    "optim",
    "scores/test_intervals",
    "scores/test_leaks",
    "tasks",
    "workflows/test_continuation",
    "workflows/test_never_silent",
)
SLOW_IN_CORE = ("tasks/test_lightning", "config/test_config.py::test_every_shipped_config", "metrics/test_large_counts")
STARTS_PROCESSES = {"command", "Process", "torchrun", "s3"}

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["TRAINKIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def own_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if WEED is None:
        pytest.skip("needs SeaweedFS's `weed`, which .ci/run installs with micromamba")
    server = S3Server(tmp_path_factory.mktemp("s3"))
    yield server
    server.stop()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The running server. This process and those that it starts reach it as `s3://`."""
    for name, value in s3_server.env.items():
        monkeypatch.setenv(name, value)
    return s3_server.start()


def is_in(item, places):
    return item.nodeid.removeprefix("tests/").startswith(places)


def pytest_itemcollected(item):
    starts_processes = STARTS_PROCESSES & {*item.function.__code__.co_names, *item.fixturenames}
    if starts_processes or is_in(item, SLOW_IN_CORE) or not is_in(item, CORE):
        item.add_marker("slow")


def pytest_collection_modifyitems(items):
    """xdist hands out whole files in this order. A long one at the end would leave the other worker idle."""
    items.sort(key=lambda item: not is_in(item, LONGEST))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")

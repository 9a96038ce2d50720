import pytest

from tests.clusters.jobs import RUN
from tests.support import command


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """The run on two ranks, with no SLURM and no stop."""
    folder = tmp_path_factory.mktemp("unbroken")
    process = command("train", *RUN, "trainer.processes=2", "run.dir=run", cwd=folder)
    assert not process.stderr
    return folder / "run"

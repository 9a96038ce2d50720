import pytest

from tests.text import making


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    return making.make_everything(tmp_path_factory.mktemp("text"))

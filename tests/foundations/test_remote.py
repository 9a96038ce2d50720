import sys

import pytest

from trainkit.config.completing import anchor_paths
from trainkit.foundations import remote
from trainkit.foundations.errors import UsageError


def test_a_url_is_opened_with_the_credentials_of_the_environment(s3):
    url = s3.url()
    fs, path = remote.file_system(url)
    fs.pipe_file(f"{path}/one", b"1")
    assert fs.ls(path, detail=False) == [f"{path}/one"]
    s3.fs.pipe_file(f"{url}/two", b"2")
    assert len(fs.ls(path)) == 2, "a listing was cached"
    with (
        pytest.raises(remote.StoreFailed, match="s3://absent/x could not be reached"),
        remote.reaching("s3://absent/x"),
    ):
        fs.cat_file("absent/x")


def test_a_url_that_cannot_be_opened_says_why(monkeypatch):
    with pytest.raises(UsageError, match=r"data\.root: s4://a/b cannot be opened: Protocol not known"):
        remote.file_system("s4://a/b", "data.root")
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(UsageError, match=r"pip install s3fs$"):
        remote.file_system("s3://a/b")


def test_only_shards_take_a_url_and_none_with_credentials():
    config = {"data": {"_target_": "shards", "root": "s3://a/{0..3}.tar"}}
    anchor_paths(config)
    assert config["data"]["root"] == "s3://a/{0..3}.tar"
    with pytest.raises(UsageError, match="is a URL"):
        anchor_paths({"data": {"_target_": "folder", "root": "s3://a/b"}})
    with pytest.raises(UsageError, match=r"data\.root holds a password") as refusal:
        anchor_paths({"data": {"_target_": "shards", "root": "s3://me:hunter2@a/b"}})
    assert "hunter2" not in str(refusal.value)

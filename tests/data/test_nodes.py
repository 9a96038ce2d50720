"""Ranks, nodes and independent processes share the work of opening a folder of images."""

import json
import pickle
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.data import nodes
from tests.data.nodes import BLOCKS, FILES, make_set, observed, pixel_files, pixels_of
from tests.support import TRAINKIT, Process, torchrun
from trainkit.data.files.folder import Folder
from trainkit.data.image.cache import ImageCache

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a node's own copy is imitated through /proc")
PER_BLOCK = FILES // BLOCKS


def source(root="photos", **options):
    return Folder(root=str(root), **{"image_size": 8, "cache_dir": "cache"} | options)


def total(by_rank, key):
    return sum(seen[key] for seen in by_rank)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nodes")
    make_set(folder / "photos")
    make_set(folder / "deep-photos", "u2")
    for node in "node0", "node1":
        shutil.copytree(folder / "photos", folder / node / "photos")
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    return Process(*torchrun(4), "-m", nodes.__name__, cwd=folder).ends_with(0)


@pytest.fixture(scope="module")
def seen(folder, ranks):
    """By scenario and rank."""
    return json.loads((folder / "seen.json").read_text())


@pytest.fixture(scope="module")
def uncached(folder):
    return {
        name: pixels_of(source(folder / name, cache=False, cache_dir=str(folder / "none")).load())
        for name in ("photos", "deep-photos")
    }


@pytest.mark.parametrize(
    ("layout", "node_count", "decodings"),
    [
        ("one node", 1, 1),
        ("shared files, shared cache", 2, 1),
        ("shared files, own caches", 2, 2),
        ("copies, shared cache", 2, 2),
    ],
)
def test_a_node_scans_once_and_its_ranks_share_the_work(seen, uncached, layout, node_count, decodings):
    cold, warm = seen[f"{layout}, cold"], seen[f"{layout}, warm"]
    for start in cold, warm:
        assert total(start, "listed") == node_count
        assert {(rank["pixels"], rank["cached"]) for rank in start} == {(uncached["photos"], True)}
    assert total(cold, "decoded") == FILES * decodings
    assert min(rank["decoded"] for rank in cold) >= PER_BLOCK
    assert total(warm, "decoded") == 0
    assert [rank["stats"] for rank in warm] == [FILES * node_count / 4] * 4
    assert [rank["verified"] for rank in warm] == [BLOCKS * node_count / 4] * 4


def test_only_the_damaged_part_is_decoded_again(seen, uncached, ranks):
    assert total(seen["damaged"], "decoded") == PER_BLOCK
    assert {rank["pixels"] for rank in seen["damaged"]} == {uncached["photos"]}
    assert ranks.output.count("is damaged, so") == 1


def test_the_pixel_range_is_that_of_all_ranks_files(seen, uncached, folder):
    cold, warm = seen["16 bits, cold"], seen["16 bits, warm"]
    assert {(rank["pixels"], rank["cached"]) for rank in cold + warm} == {(uncached["deep-photos"], True)}
    assert (total(cold, "decoded"), total(warm, "decoded")) == (2 * FILES, 0)
    assert len(pixel_files(folder / "deep")) == BLOCKS


def test_a_set_just_above_the_limit_gives_its_space_back(seen, uncached, folder):
    cold, warm = seen["too large, cold"], seen["too large, warm"]
    assert {(rank["pixels"], rank["cached"]) for rank in cold + warm} == {(uncached["photos"], False)}
    assert (total(cold, "decoded"), total(warm, "decoded")) == (FILES, 0)
    assert not pixel_files(folder / "small")


def test_a_node_that_cannot_write_uses_a_temporary_folder_and_is_reported(seen, uncached, ranks):
    assert total(seen["one node cannot write"], "decoded") == 2 * FILES
    assert {rank["pixels"] for rank in seen["one node cannot write"]} == {uncached["photos"]}
    assert ranks.output.count("Cannot keep a cache") == 1


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ("other content", "class1/301.png has other content"),
        ("damaged file", "class0/002.png: "),
        ("missing file", "class1/007.png is missing"),
        ("missing folder", "there is no folder"),
    ],
)
def test_a_node_whose_copy_differs_is_named(seen, change, problem):
    (message,) = {rank["error"] for rank in seen[change]}
    assert "(rank 2)" in message and problem in message


def test_a_script_may_load_on_one_rank_only(seen, uncached):
    assert seen["on one rank only"][1]["pixels"] == uncached["photos"]


def test_a_trial_finishes_the_work_of_one_that_was_killed(folder, uncached):
    Path("photos").symlink_to(folder / "photos")
    killed, other = (Process(sys.executable, "-m", nodes.__name__, me, 2 * PER_BLOCK + 30) for me in (0, 1))
    try:
        killed.ends_with(-signal.SIGKILL, timeout=60)
        assert len(pixel_files()) == 2
        Path("go on").touch()
        other.ends_with(0, timeout=60)
    finally:
        other.kill()
    seen = json.loads(Path("seen.json").read_text())
    assert (seen["decoded"], seen["pixels"]) == (FILES - 2 * PER_BLOCK, uncached["photos"])
    assert not list(Path("cache").rglob("*.partial"))


def test_a_changed_file_is_decoded_alone_and_spares_a_running_job(folder, uncached):
    shutil.copytree(folder / "photos", "photos")
    running = source().load()
    shutil.copy("photos/class0/000.png", "photos/class0/002.png")
    assert observed(source().load)["decoded"] == 1
    assert len(pixel_files()) == BLOCKS + 1
    assert pixels_of(running) == uncached["photos"]
    del running
    assert observed(source().load)["decoded"] == 0
    assert len(pixel_files()) == BLOCKS


def test_a_spawned_worker_decodes_what_has_left_the_cache(folder, uncached):
    data = source(folder / "photos").load()
    data.train.store.blocks[1].path.unlink()
    data.train.store.blocks[2].path.replace(data.train.store.blocks[3].path)
    assert pixels_of(pickle.loads(pickle.dumps(data))) == uncached["photos"]


def test_a_higher_limit_adds_the_pixels(folder, uncached):
    assert not source(folder / "photos", cache_limit_gb=1e-6).load().train.store.blocks
    seen = observed(source(folder / "photos").load)
    assert (seen["cached"], seen["pixels"]) == (True, uncached["photos"])


def test_an_error_in_one_ranks_share_is_shown_once(folder):
    Path("fault.py").write_text(
        "from trainkit import UsageError\n"
        "from trainkit.data.image import scan\n"
        "def examine(files, index, real=scan._examine):\n"
        "    if index == 300:\n"
        "        raise UsageError('this file needs another package')\n"
        "    return real(files, index)\n"
        "scan._examine = examine\n"
    )
    data = ["data=folder", f"data.root={folder / 'photos'}", "data.image_size=8", "data.cache_dir=cache"]
    output = Process(*TRAINKIT, "train", *data, "imports=[fault]", "trainer.processes=2").ends_with(2).output
    assert output.count("needs another package") == 1 and "Traceback" not in output


def test_a_disk_that_fills_up_leaves_a_store_that_decodes(folder, uncached, monkeypatch, capsys):
    def write_pixels(images, name, path, real=ImageCache._write_pixels):
        return real(images, name, Path("/dev/full") if len(pixel_files()) == 3 else path)

    monkeypatch.setattr(ImageCache, "_write_pixels", write_pixels)
    seen = observed(source(folder / "photos").load)
    assert (seen["cached"], seen["pixels"]) == (False, uncached["photos"])
    assert not pixel_files() and "No space left" in "".join(capsys.readouterr())

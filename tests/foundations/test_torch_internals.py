"""Each private torch name still does what trainkit uses it for, and there are no others."""

import multiprocessing
import re
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from tests.support import ROOT
from trainkit.foundations import torch_internals


def test_no_other_file_uses_a_private_torch_name():
    private = re.compile(r"\b(torch|nn|F|dist)(\.\w+)*\._[a-zA-Z]|from torch\S* import _")
    users = [path.name for path in (ROOT / "trainkit").rglob("*.py") if private.search(path.read_text())]
    assert users == ["torch_internals.py"]


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="needs Linux")
def test_bf16_support_is_the_processors():
    assert torch_internals.cpu_has_bf16() == ("avx512_bf16" in Path("/proc/cpuinfo").read_text())


def test_a_plain_state_gets_the_modules_versions():
    layer = nn.InstanceNorm1d(2, track_running_stats=True)
    seen = []
    layer.register_load_state_dict_pre_hook(lambda _module, _state, _prefix, metadata, *_: seen.append(dict(metadata)))
    layer.load_state_dict(torch_internals.with_module_versions(dict(layer.state_dict()), layer))
    assert seen == [{"version": 2}]


class Unaware(IterableDataset):
    def __iter__(self):
        yield get_worker_info() is None
        torch_internals.hide_worker_info()
        yield get_worker_info() is None


def test_a_worker_can_be_hidden_from_its_stream_and_stopped():
    before = set(multiprocessing.active_children())
    loader = DataLoader(Unaware(), batch_size=None, num_workers=1, persistent_workers=True, generator=torch.Generator())
    assert list(loader) == [False, True]
    assert set(multiprocessing.active_children()) > before
    torch_internals.stop_workers(loader)
    assert set(multiprocessing.active_children()) == before

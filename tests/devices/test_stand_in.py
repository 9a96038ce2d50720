import sys
from pathlib import Path

import pytest
import torch

from tests.support import ROOT, Process


@pytest.mark.skipif(torch.accelerator.is_available(), reason="torch takes only one kind of accelerator")
@pytest.mark.parametrize(
    ("imitated", "chosen"), [("cuda", "test_"), ("mps", "photos or masks or floats or cpus_result")]
)
def test_the_main_paths_run_on_a_second_device(imitated, chosen):
    """In a process of its own, since a device cannot be taken out of torch again."""
    scenarios = Path(__file__).with_name("scenarios.py")
    options = ["-q", "-p", "no:cacheprovider", "--rootdir", ROOT, "--basetemp", "scratch", "-k", chosen]
    process = Process(sys.executable, "-m", "pytest", scenarios, *options, env={"STAND_IN_FOR": imitated})
    assert " passed" in process.ends_with(0, timeout=280).stdout

"""What a run ran on. Environment variables are left out: they may hold secrets."""

import os
import platform
import subprocess
import sys
from datetime import datetime, timezone
from typing import Any

import torch

from trainkit._version import __version__
from trainkit.foundations import process

_LIBRARIES = ("torch", "torchvision", "timm", "numpy", "PIL", "hydra", "omegaconf")


def describe(device: torch.device, processes: int) -> dict[str, Any]:
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    return {
        "started": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "command": sys.argv,
        "versions": {
            "trainkit": __version__,
            "python": platform.python_version(),
            **{name: str(version) for name, version in loaded.items() if version},
        },
        "platform": f"{platform.system()} {platform.release()} {platform.machine()}",
        "hardware": {
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            "cores": process.cores(),
            "threads": torch.get_num_threads(),
            "processes": processes,
        },
        "git_commit": _git_commit(),
        "slurm_job": os.environ.get("SLURM_JOB_ID"),
    }


def _git_commit() -> str | None:
    """Of the working directory. Only HEAD is read: `git status` may run a repository's own programs."""
    try:
        result = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return result.stdout.strip() if result.returncode == 0 else None

"""Stand-ins for ranks, which start quickly."""

import time
from pathlib import Path

from trainkit.foundations import process
from trainkit.foundations.errors import Interrupted, TrainingError


def answer_a_stop(habits):
    rank = process.rank()
    request = process.StopRequest()
    with process.handling_signals(request):
        Path(f"ready-{rank}").touch()
        while not request.exit_status:
            time.sleep(0.02)
        if habits[rank] == "fail":
            raise TrainingError("The disk is full.")
        time.sleep(1)
        Path(f"saved-{rank}").touch()
    raise Interrupted(request.exit_status)

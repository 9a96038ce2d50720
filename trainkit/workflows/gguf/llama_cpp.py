"""llama.cpp's server, on a socket file that only this user can reach."""

import http.client
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from trainkit.foundations.errors import TrainingError

PROGRAM = "llama-server"
_PATIENCE_SECONDS = 600


class Server:
    def __init__(self, address: Path) -> None:
        self._address = address

    def ask(self, path: str, **body: Any) -> Any:
        """Raises `OSError` until the model is loaded."""
        with closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(_PATIENCE_SECONDS)
            connection.sock.connect(str(self._address))
            connection.request("POST" if body else "GET", path, json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        if response.status != http.client.OK:
            raise OSError(f"{path} gives {text[:300]}")
        return json.loads(text)


@contextmanager
def serving(program: str, model: Path, context: int, *options: str) -> Iterator[Server]:
    # The user's settings for a server of their own could give this one another model, or an open port.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("wb") as log:
        address = Path(folder, "llama.sock")
        command = [program, "--model", str(model), "--host", str(address), "--ctx-size", str(context), *options]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment) as process:
            try:
                yield _when_ready(Server(address), process, Path(log.name))
            finally:
                process.kill()


def _when_ready(server: Server, process: subprocess.Popen[bytes], log: Path) -> Server:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError, http.client.HTTPException):
            server.ask("/health")
            return server
        time.sleep(0.05)
    ending = "\n  ".join(log.read_text(errors="replace").splitlines()[-6:])
    raise TrainingError(
        f"{PROGRAM} could not load the exported model, which was not kept. If llama.cpp is old, upgrade it.\n  {ending}"
    )

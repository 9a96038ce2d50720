"""Nodes without a shared disk: rank 0 asks for a checkpoint's shards, and each node uploads those that it has.

They talk through the ranks' key-value store, since a collective in the background could pair with one of a step.
"""

import json
import threading
import time
import uuid
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainkit.foundations.remote import StoreFailed
from trainkit.runs.mirror.snapshot import Outbox
from trainkit.runs.mirror.store import Store

if TYPE_CHECKING:
    from trainkit.foundations.group import Group

_POLL_SECONDS = 0.1


class Relay:
    def __init__(self, group: "Group", helpers: Collection[int]) -> None:
        """`helpers` are the ranks that speak for the other disks. Collective."""
        self._group = group
        self._helpers = helpers
        self._channel = f"mirror/{group.from_main(uuid.uuid4().hex)}"
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    def ask(self, names: Collection[str], on_file: Callable[[int], None]) -> set[str]:
        """On rank 0. Returns those that have arrived, once every node is done."""
        request = uuid.uuid4().hex
        self._post("request", {"request": request, "names": sorted(names)})
        heard: dict[int, dict[str, Any]] = {}
        while len(heard) < len(self._helpers) or any("under_way" in answer for answer in heard.values()):
            if self._closed.wait(_POLL_SECONDS):
                raise StoreFailed("The run has ended.")
            for rank in self._helpers:
                answer = self._read(str(rank))
                if answer.get("request") == request and answer != heard.get(rank):
                    heard[rank] = answer
                    on_file(max(one.get("under_way", 0) for one in heard.values()))
        for rank, answer in heard.items():
            if "problem" in answer:
                raise StoreFailed(f"On rank {rank}: {answer['problem']}")
        return {name for answer in heard.values() for name in answer["sent"]}

    def serve(self, folder: Path, url: str) -> None:
        """On a helper: answer in the background, until `close`."""
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, args=(folder, url), name="mirror", daemon=True)
            self._thread.start()

    def close(self) -> None:
        self._closed.set()
        if self._thread:
            self._thread.join(10 * _POLL_SECONDS)  # an upload may never end

    def _serve(self, folder: Path, url: str) -> None:
        outbox = Outbox(folder)
        outbox.clear()
        answered = None
        with suppress(RuntimeError):  # the ranks' store has gone, and the run with it
            while not self._closed.wait(_POLL_SECONDS):
                asked = self._read("request")
                if asked and asked["request"] != answered:
                    answered = asked["request"]
                    self._answer(asked, outbox, url)

    def _answer(self, asked: dict[str, Any], outbox: Outbox, url: str) -> None:
        def say(**news: Any) -> None:
            self._post(str(self._group.rank), {"request": asked["request"], **news})

        try:
            with outbox.snapshot() as snapshot:
                for name in asked["names"]:
                    snapshot.add(name)
                for name in snapshot:
                    say(under_way=snapshot.path(name).stat().st_size, since=time.time())
                    Store(url).upload(snapshot.path(name), name)
        except (StoreFailed, OSError) as error:
            say(problem=str(error))
        else:
            say(sent=list(snapshot))

    def _post(self, key: str, message: dict[str, Any]) -> None:
        self._group.remember(f"{self._channel}/{key}", json.dumps(message))

    def _read(self, key: str) -> dict[str, Any]:
        return json.loads(self._group.recall(f"{self._channel}/{key}") or "{}")

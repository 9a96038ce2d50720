"""A real MLflow server, a gate in front of it that can fail, and readers of what the trackers hold."""

import http.client
import json
import struct
import sys
import threading
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlencode

from tests.support import Process, free_port

_PARTS = ("params", "tags", "metrics")


def _request(port, method, path, body=None, headers=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(method, path, body, headers or {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


class Server:
    def __init__(self, folder):
        self.port = free_port()
        self.process = Process(sys.executable, "-m", "tests.hooks.trackers.serve", self.port, cwd=folder)
        self.process.until(self._answers)

    def _answers(self):
        with suppress(OSError):
            return _request(self.port, "GET", "/api/2.0/mlflow/experiments/get?experiment_id=0")[0] == 200
        return False

    def get(self, endpoint, **query):
        return json.loads(_request(self.port, "GET", f"/api/2.0/mlflow/{endpoint}?{urlencode(query)}")[1])

    def runs(self, experiment):
        """Oldest first, each with its `params` and `tags` as dicts."""
        found = self.get("experiments/get-by-name", experiment_name=experiment).get("experiment")
        if found is None:
            return []
        search = json.dumps({"experiment_ids": [found["experiment_id"]], "order_by": ["start_time"]})
        runs = json.loads(_request(self.port, "POST", "/api/2.0/mlflow/runs/search", search)[1]).get("runs", [])
        return [
            run["info"] | {part: {one["key"]: one["value"] for one in run["data"].get(part, [])} for part in _PARTS}
            for run in runs
        ]

    def history(self, run):
        """Every (step, value), by name."""
        found = {}
        for name in run["metrics"]:
            points = self.get("metrics/get-history", run_id=run["run_id"], metric_key=name, max_results=9999)
            found[name] = sorted((point["step"], point["value"]) for point in points["metrics"])
        return found

    def artifacts(self, run, folder=""):
        listed = self.get("artifacts/list", run_id=run["run_id"], path=folder).get("files", [])
        return sorted(file["path"] for file in listed)


class Gate:
    """Passes requests on to the server while its `state` is `open`. Otherwise it is `down` or `hung`."""

    def __init__(self, server):
        self.state = "open"
        self.requests = []
        self.hangs_after = None
        """An endpoint. The next request to it is carried out, and never answered."""
        self.refuses = None
        """Part of the paths that fail."""
        self._closed = threading.Event()
        gate = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                gate._handle(self, server.port)

            do_POST = do_PUT = do_GET

            def log_message(self, *_):
                pass

        self._listener = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._listener.handle_error = lambda *_: None  # clients are killed in mid-request
        self.uri = f"http://127.0.0.1:{self._listener.server_port}"
        threading.Thread(target=self._listener.serve_forever, args=(0.05,), daemon=True).start()

    def _handle(self, request, port):
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        self.requests.append((request.path, request.headers, body))
        status, answer = 503, b"down"
        if self.state == "open" and not (self.refuses and self.refuses in request.path):
            status, answer = _request(port, request.command, request.path, body, dict(request.headers))
            if self.hangs_after and request.path.endswith(self.hangs_after):
                self.hangs_after = None
                self.state = "hung"
        if self.state == "hung":
            self._closed.wait()
        request.send_response(status)
        request.send_header("Content-Length", str(len(answer)))
        request.end_headers()
        request.wfile.write(answer)

    def close(self):
        self._closed.set()
        self._listener.shutdown()
        self._listener.server_close()


def logged(run, through=float("inf")):
    """metrics.jsonl, timings included, in the form of `Server.history`."""
    found = defaultdict(list)
    for line in Path(run, "metrics.jsonl").read_text().splitlines():
        row = json.loads(line)
        step = row.pop("step")
        for name, value in row.items() if step <= through else ():
            found[name.replace("lr/", "lr.")].append((step, "NaN" if value is None else value))
    return dict(found)


def offline_records(run):
    """Those of a run's one offline W&B run, by kind. The file is a LevelDB log of protocol buffers."""
    from wandb.proto.wandb_internal_pb2 import Record

    (path,) = Path(run).glob("tracking/wandb/offline-run-*/*.wandb")
    content = path.read_bytes()
    block, header = 32768, 7
    records = defaultdict(list)
    position = header
    whole = b""
    while position + header <= len(content):
        if (left := block - position % block) < header:
            position += left
            continue
        _, length, kind = struct.unpack_from("<IHB", content, position)
        position += header + length
        whole += content[position - length : position]
        if kind in (1, 4):  # a whole record, or the last piece of one
            record = Record.FromString(whole)
            name = record.WhichOneof("record_type")
            records[name].append(getattr(record, name))
            whole = b""
    return records


def values_of(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

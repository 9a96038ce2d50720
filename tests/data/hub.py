"""As much of Hugging Face's hub as listing and downloading one data set needs, on loopback."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "0" * 40


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, name, folder = urlsplit(self.path), self.server.name, self.server.folder
        path = unquote(url.path)
        if path.startswith(tree := f"/api/datasets/{name}/tree/main"):
            inner = folder / path.removeprefix(tree).lstrip("/")
            is_recursive = "true" in url.query.lower().partition("recursive=")[2][:5]
            found = sorted(inner.rglob("*") if is_recursive else inner.iterdir()) if inner.is_dir() else None
            self._send(found and json.dumps(list(map(self._entry, found))).encode())
        elif path in (f"/api/datasets/{name}", f"/api/datasets/{name}/revision/main"):
            self._send(json.dumps({"id": name, "sha": COMMIT}).encode())
        elif "gated" in path:
            self.send_error(403)
        elif path.startswith(download := f"/datasets/{name}/resolve/main/"):
            self._send((folder / path.removeprefix(download)).read_bytes())
        else:
            self._send(None)

    def do_POST(self):
        asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
        paths = [self.server.folder / path for path in asked]
        self._send(json.dumps([self._entry(path) for path in paths if path.exists()]).encode())

    def _entry(self, path):
        content = path.read_bytes() if path.is_file() else b""
        return {
            "type": "file" if path.is_file() else "directory",
            "path": path.relative_to(self.server.folder).as_posix(),
            "size": len(content),
            "oid": hashlib.sha1(content).hexdigest(),
        }

    def _send(self, content):
        self.send_response(200 if content else 404)
        if not content:
            self.send_header("X-Error-Code", "EntryNotFound" if self.server.name in self.path else "RepoNotFound")
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        self.wfile.write(content or b"")

    def log_message(self, *_):
        pass


@contextmanager
def hub(name, folder, monkeypatch):
    """Serves `folder` as hf://datasets/`name`."""
    from huggingface_hub import HfFileSystem, constants

    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.name, server.folder = name, folder.absolute()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        # What HF_ENDPOINT sets when the library is imported: the first for listings, the second for downloads.
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        HfFileSystem.clear_instance_cache()
        try:
            yield
        finally:
            server.shutdown()

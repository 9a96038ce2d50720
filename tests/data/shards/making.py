"""Small sets of shards, and a web server that counts their downloads."""

import io
import json
import tarfile
import threading
from collections import Counter
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from PIL import Image

from trainkit.data.split import Request


def png(number, label=0, side=None):
    """Noise of various sizes, with a tint for each class."""
    generator = np.random.default_rng(number)
    pixels = generator.integers(0, 200, (*((side, side) if side else generator.integers(20, 40, 2)), 3))
    pixels[..., label % 3] += 50
    buffer = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()


def write_tar(path, members, mode="w"):
    """`members` are (name, content) pairs. Content is bytes, text, or anything for JSON."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as archive:
        for name, content in members:
            if not isinstance(content, bytes):
                content = (content if isinstance(content, str) else json.dumps(content)).encode()
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return Path(path)


def make_tars(root, sizes=(12, 7, 15, 3, 11, 9), classes=3, first=0, side=None):
    """A shard of each size, as 000.tar and so on. Sample `n` is of the class `n % classes`."""
    for shard, size in enumerate(sizes):
        members = []
        for number in range(first, first + size):
            label = number % classes
            members += [(f"{number:05}.png", png(number, label, side)), (f"{number:05}.cls", str(label))]
        write_tar(Path(root, f"{shard:03}.tar"), members)
        first += size
    return Path(root).absolute()


def write_parquet(path, columns, class_names=None):
    """With the metadata by which Hugging Face names the classes of the column `label`."""
    import pyarrow
    import pyarrow.parquet

    table = pyarrow.table(columns)
    if class_names:
        features = {"label": {"_type": "ClassLabel", "names": list(class_names)}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(table, path, row_group_size=4)
    return Path(path)


def everything(split):
    request = Request(np.arange(len(split)), np.arange(len(split), dtype=np.uint64))
    return split.finish(split.read(request), request)


def said(capsys):
    captured = capsys.readouterr()
    return " ".join((captured.out + captured.err).split())


class _Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path.endswith((".tar", ".parquet")):
            self.server.downloads[self.path.lstrip("/")] += 1
            if self.server.failures > 0:
                self.server.failures -= 1
                return self.send_error(503)
        return super().do_GET()

    def log_message(self, *_):
        pass


@contextmanager
def served(folder):
    """The server has a `url`, `downloads` by path, and a number of coming `failures`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=str(folder))) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.downloads = Counter()
        server.failures = 0
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
